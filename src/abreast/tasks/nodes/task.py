"""Node prediction as the engine and the API see it."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from abreast import keys
from abreast.data.headers import plain_name
from abreast.data.output import write_table
from abreast.data.splits import split_ids
from abreast.data.store import Facts, Store
from abreast.engine.sharing import Compute, Sharing, never_empty
from abreast.engine.site import Site
from abreast.engine.task import Loss
from abreast.engine.trainer import dtype_of
from abreast.errors import InputError
from abreast.factories import Factory
from abreast.nn.gcn import Gcn
from abreast.progress import Progress
from abreast.tasks import labelled, metrics, targets
from abreast.tasks.kind import Given, Kind
from abreast.tasks.nodes import converting, in_memory, predicting
from abreast.tasks.nodes.exporting import export_pyg
from abreast.tasks.nodes.graph import Graph
from abreast.tasks.nodes.inference import NODES_PER_CHUNK, Inference
from abreast.tasks.nodes.model import LAYERS, NodeModel
from abreast.tasks.nodes.own_model import inputs_for
from abreast.tasks.nodes.recipe import ALL_NEIGHBORS, NodePredicting, NodeReading, NodeRecipe
from abreast.tasks.nodes.residence import settled
from abreast.tasks.nodes.sources import source_files, tables_of

MOST_NODES_VALIDATED_EXACTLY = 1_000_000
VALUES_PER_PART = 2**22


class NodeTask:
    def __init__(self, store: Store, recipe: NodeRecipe, trained_on: Facts, site: Site) -> None:
        assert recipe.metric
        self.store, self.recipe, self.dtype = store, recipe, dtype_of(recipe)
        self.targets, self.metric = trained_on["targets"], metrics.metric_named(recipe.metric)
        self.labels = labelled.StoredLabels(store, self.targets)
        self.train_size = len(self.labels.train)
        if store.facts.get("ids_digest") != trained_on.get("ids_digest"):
            site.progress.warn(
                "Warning: this graph has other ids than the training graph. A model without "
                "features knows a node only by the ids near it, so it must share most of them"
            )
        self.is_foreign = isinstance(recipe.model, Factory)
        mapped = Graph.mapped(store, LAYERS.get(recipe.model, Gcn), self.dtype, site.has_gpu())
        mapped = replace(mapped, shares_neighbors=recipe.sampler == "labor")
        seeds = self.labels.train if self.train_size else torch.arange(len(mapped))
        self.graph = settled(mapped, recipe, seeds, site)
        self.inference = Inference(mapped, self.graph, site)
        self.loads_on_device = self.graph.place != "host"

    def build_model(self) -> nn.Module:
        sizes = self.graph.features.shape[1], targets.output_count(self.targets)
        if isinstance(self.recipe.model, Factory):
            names = "hidden", "layers", "dropout", "heads"
            return self.recipe.model.build(*sizes, {n: getattr(self.recipe, n) for n in names})
        return NodeModel(self.recipe, *sizes)

    def load(self, ids: Tensor, key: int, step: int = 1) -> tuple[Any, Tensor]:
        nodes = self.labels.train[ids]
        return self._inputs(nodes, self.recipe.hops, key), self.labels.to_learn(nodes).to(
            self.dtype
        )

    def _inputs(self, nodes: Tensor, fanouts: tuple[int, ...], key: int) -> Any:
        if self.is_foreign:
            return inputs_for(self.graph, nodes, fanouts, key)
        return self.graph.neighborhood(nodes, fanouts, key)

    def _outputs(self, model: nn.Module, inputs: Any) -> Tensor:
        if not self.is_foreign:
            return model(inputs)
        return targets.checked_outputs(model(*inputs), inputs[1][-1].size[1], self.targets)

    def loss(self, model: nn.Module, batch: tuple[Any, Tensor]) -> Loss:
        outputs = self._outputs(model, batch[0]).to(self.dtype)
        return targets.loss(self.targets["kind"], outputs, batch[1])

    def evaluate(self, model: Any, split: str, sharing: Sharing) -> float:
        nodes = self.labels.with_any(split_ids(self.store, split))
        samples = self.recipe.eval == "sampled" or (self.recipe.eval == "auto" and split == "valid")
        if samples or self.is_foreign:
            outputs, chunk = (
                self._by_batches(model, samples, sharing),
                sharing.as_in_training(self.recipe),
            )
        else:
            outputs, chunk = self.inference.logits(model, nodes, sharing), NODES_PER_CHUNK
        return self.labels.score(self.metric.name, outputs, nodes, chunk, sharing)

    def _by_batches(self, model: nn.Module, samples: bool, sharing: Sharing) -> Compute:
        """Outputs from the whole model at once, as in training."""
        # The key is the same every epoch, so that scores differ only by the model.
        key, hops = keys.derive(self.recipe.seed, "evaluation"), self.recipe.hops
        hops = hops if samples else (ALL_NEIGHBORS,) * len(hops)

        def compute(ids: Tensor) -> Tensor:
            distinct, places = ids.unique(return_inverse=True)
            outputs = self._outputs(model, sharing.to_device(self._inputs(distinct, hops, key)))
            return outputs[sharing.to_device(places)]

        return never_empty(compute, torch.zeros(1, dtype=torch.int64))

    def predict(self, model: Any, sharing: Sharing, options: NodePredicting) -> Iterator[pa.Table]:
        if options.embeddings and (self.recipe.layers == 1 or self.is_foreign):
            raise InputError("This model has no hidden layer to give.\nLeave out --embeddings.")
        if options.probabilities and self.targets["kind"] == "regression":
            raise InputError("Regression has no probabilities.\nLeave out --probabilities.")
        if options.ids is None:
            nodes = torch.arange(len(self.graph))
        else:
            nodes = predicting.listed_nodes(self.store, options.ids)
        if self.is_foreign:
            compute = self._by_batches(model, self.recipe.eval == "sampled", sharing)
            chunk = sharing.as_in_training(self.recipe)
        else:
            inputs, chunk = self.inference.last_inputs(model, nodes, sharing), NODES_PER_CHUNK
            compute = partial(inputs.outputs, model.convs[-1], sharing)

        def summary(ids: Tensor) -> Tensor:
            outputs = metrics.finite(compute(ids))
            return predicting.summarised(outputs, self.targets, options.probabilities)

        width = 4 + targets.output_count(self.targets) + self.recipe.hidden * options.embeddings
        for part in nodes.split(max(1, VALUES_PER_PART // width)):
            found = sharing.map_rows(summary, part, chunk)
            columns, added = predicting.columns(found, self.targets, self.dtype), dict[str, Any]()
            if options.embeddings:
                hidden = inputs.rows_of(part).cpu().T.contiguous().numpy()
                added |= {f"embedding_{i}": column for i, column in enumerate(hidden)}
            # A target can't have the name of another column.
            columns = {n + "_predicted" * (n == "id" or n in added): c for n, c in columns.items()}
            yield pa.table({"id": predicting.ids_of(self.store, part)} | columns | added)

    def write(self, out: Path, parts: Iterator[pa.Table], options: NodePredicting) -> None:
        write_table(out, parts)


def settle(recipe: NodeRecipe, facts: Facts, progress: Progress) -> NodeRecipe:
    """After this, `auto` is left only where it means sampled validation and an exact test."""
    if recipe.eval == "auto" and facts["nodes"] <= MOST_NODES_VALIDATED_EXACTLY:
        recipe = replace(recipe, eval="exact")
    elif recipe.eval == "auto" and isinstance(recipe.model, Factory):
        recipe = replace(recipe, eval="sampled")
        progress.note("Scoring and predicting by sampling (--eval changes this)")
    elif recipe.eval == "auto":
        progress.note("Validating by sampling and testing exactly (--eval changes this)")
    if recipe.hidden % recipe.heads:
        recipe = replace(recipe, hidden=math.ceil(recipe.hidden / recipe.heads) * recipe.heads)
        progress.note(f"Using --hidden {recipe.hidden}, which {recipe.heads} heads share evenly")
    return labelled.with_metric(recipe, facts, progress)


def reading_like(
    trained: dict[str, Any], trained_on: Facts, data: Path, given: Given
) -> dict[str, Any]:
    """How to read another graph for the same targets and features."""
    same = {
        name: trained[name] for name in ("directed", "feature_type", "on_bad_rows", "split_seed")
    }
    same["target_kind"] = trained_on["targets"]["kind"]
    same["positive_class"] = trained["positive_class"]
    tables = tables_of(data, NodeReading.take_from(given))
    if not tables or "feature_columns" not in trained_on:
        return same
    same |= {"label_column": trained_on["targets"]["names"]}
    same |= {"features_like": json.dumps(trained_on["feature_columns"])}
    same |= labelled.columns_present(trained, tables[0], "id_column", "split_column")
    return same | labelled.columns_present(trained, tables[1], "source_column", "target_column")


def check_fits(store: Store, trained_on: Facts) -> None:
    source, (found, trained) = store.source["location"], map(_features, (store.facts, trained_on))
    if found != trained:
        raise InputError(
            f"{source}: has {found} features, but the model was trained on {trained}.\n"
            "Give a graph with the same features."
        )
    records = [facts.get("feature_columns", {}) for facts in (store.facts, trained_on)]
    names = [[plain_name(name) for name in record["columns"]] for record in records if record]
    if (
        names[:1] != names[-1:]
        or len({json.dumps(_changes(r.get("scaling"))) for r in records}) > 1
    ):
        raise InputError(
            f"{source}: its features aren't ordered and scaled as the model's were.\n"
            "Give the graph as tables with the same columns, not as a store or as arrays."
        )
    labelled.check_same_targets(store, trained_on)


def _features(facts: Facts) -> str:
    return "structural" if facts["structural"] else f"{facts['features']:,}"


def _changes(scaling: dict[str, list[float]] | None) -> list[tuple[int, float, float]]:
    pairs = zip(scaling["shift"], scaling["scale"], strict=True) if scaling else ()
    return [(column, *pair) for column, pair in enumerate(pairs) if pair != (0, 1)]


NODES = Kind(
    name="nodes",
    recipe=NodeRecipe,
    reading=NodeReading,
    source_files=source_files,
    convert=converting.convert,
    describe=converting.describe,
    settle=settle,
    check_fits=check_fits,
    open=NodeTask,
    check_scorable=labelled.check_scorable,
    reading_like=reading_like,
    inputs=(source_files, partial(converting.convert, has_labels=False)),
    predicting=NodePredicting,
    exporters={"pyg": export_pyg},
    data_option="nodes",
    save_objects=in_memory.saved,
)
