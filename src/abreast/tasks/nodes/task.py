"""Node prediction as the engine and the API see it."""

import json
import math
from collections.abc import Callable, Iterator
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
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Loss
from abreast.engine.trainer import dtype_of
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks import labelled, metrics, targets
from abreast.tasks.kind import Given, Kind
from abreast.tasks.nodes import converting, in_memory, predicting
from abreast.tasks.nodes.graph import Graph
from abreast.tasks.nodes.inference import NODES_PER_CHUNK, Inference
from abreast.tasks.nodes.model import LAYERS, Neighborhood, NodeModel
from abreast.tasks.nodes.recipe import NodePredicting, NodeReading, NodeRecipe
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
        mapped = Graph.mapped(store, LAYERS[recipe.model], self.dtype, site.has_gpu())
        mapped = replace(mapped, shares_neighbors=recipe.sampler == "labor")
        seeds = self.labels.train if self.train_size else torch.arange(len(mapped))
        self.graph = settled(mapped, recipe, seeds, site)
        self.inference = Inference(mapped, self.graph, site)
        self.loads_on_device = self.graph.place != "host"

    def build_model(self) -> NodeModel:
        outputs = targets.output_count(self.targets)
        return NodeModel(self.recipe, self.graph.features.shape[1], outputs)

    def load(self, ids: Tensor, key: int, step: int = 1) -> tuple[Neighborhood, Tensor]:
        nodes = self.labels.train[ids]
        around = self.graph.neighborhood(nodes, self.recipe.hops, key)
        return around, self.labels.to_learn(nodes).to(self.dtype)

    def loss(self, model: nn.Module, batch: tuple[Neighborhood, Tensor]) -> Loss:
        return targets.loss(self.targets["kind"], model(batch[0]).to(self.dtype), batch[1])

    def evaluate(self, model: Any, split: str, sharing: Sharing) -> float:
        nodes = self.labels.with_any(split_ids(self.store, split))
        if self.recipe.eval == "sampled" or (self.recipe.eval == "auto" and split == "valid"):
            outputs, chunk = (
                self._sampled_outputs(model, sharing),
                sharing.as_in_training(self.recipe),
            )
        else:
            outputs, chunk = self.inference.logits(model, nodes, sharing), NODES_PER_CHUNK
        return self.labels.score(self.metric.name, outputs, nodes, chunk, sharing)

    def _sampled_outputs(self, model: nn.Module, sharing: Sharing) -> Callable[[Tensor], Tensor]:
        # The key is the same every epoch, so that scores differ only by the model.
        key, hops = keys.derive(self.recipe.seed, "evaluation"), self.recipe.hops
        return lambda ids: model(sharing.to_device(self.graph.neighborhood(ids, hops, key)))

    def predict(self, model: Any, sharing: Sharing, options: NodePredicting) -> Iterator[pa.Table]:
        if options.embeddings and self.recipe.layers == 1:
            raise InputError("A model of one layer has no embeddings.\nLeave out --embeddings.")
        if options.probabilities and self.targets["kind"] == "regression":
            raise InputError("Regression has no probabilities.\nLeave out --probabilities.")
        if options.ids is None:
            nodes = torch.arange(len(self.graph))
        else:
            nodes = predicting.listed_nodes(self.store, options.ids)
        inputs = self.inference.last_inputs(model, nodes, sharing)

        def summary(ids: Tensor) -> Tensor:
            outputs = metrics.finite(inputs.outputs(model.convs[-1], sharing, ids))
            return predicting.summarised(outputs, self.targets, options.probabilities)

        width = 4 + targets.output_count(self.targets) + self.recipe.hidden * options.embeddings
        for part in nodes.split(max(1, VALUES_PER_PART // width)):
            found = sharing.map_rows(summary, part, NODES_PER_CHUNK)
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
    source, (found, trained) = store.source["location"], map(_inputs, (store.facts, trained_on))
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


def _inputs(facts: Facts) -> str:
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
    data_option="nodes",
    save_objects=in_memory.saved,
)
