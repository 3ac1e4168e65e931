"""Graph property prediction as the engine and the API see it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from abreast.data.output import write_table
from abreast.data.splits import split_ids
from abreast.data.store import Facts, Store
from abreast.data.tables import open_table, plain_name
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Loss
from abreast.engine.trainer import dtype_of
from abreast.errors import InputError
from abreast.options import Options
from abreast.progress import Progress
from abreast.tasks import metrics, targets
from abreast.tasks.graphs import converting
from abreast.tasks.graphs.batches import GraphBatch, GraphSet
from abreast.tasks.graphs.model import GraphModel
from abreast.tasks.graphs.recipe import GraphReading, GraphRecipe, MoleculeColumns
from abreast.tasks.kind import Kind

FEWEST_GRAPHS_PER_CHUNK = 128
PREDICTIONS_PER_PART = 2**14


class GraphTask:
    loads_on_device = False

    def __init__(self, store: Store, recipe: GraphRecipe, trained_on: Facts, site: Site) -> None:
        assert recipe.metric
        self.store, self.recipe, self.trained_on = store, recipe, trained_on
        self.targets, self.metric = trained_on["targets"], metrics.metric_named(recipe.metric)
        self.graphs, self.dtype = GraphSet(store, dtype_of(recipe)), dtype_of(recipe)
        self.mean, self.deviation = (
            np.array(self.targets["mean"]),
            np.array(self.targets["deviation"]),
        )
        self.train_size = store.facts["splits"]["train"]["size"] if "splits" in store.facts else 0

    @cached_property
    def _labels(self) -> NDArray[np.float32]:
        """A store that is only for prediction has none."""
        return self.store.array("labels")

    @cached_property
    def _train_graphs(self) -> Tensor:
        return self.store.tensor("train")

    def build_model(self) -> GraphModel:
        return GraphModel(
            self.recipe, self.trained_on["inputs"], targets.output_count(self.targets)
        )

    def load(self, ids: Tensor, key: int, step: int = 1) -> tuple[GraphBatch, Tensor]:
        graph_ids = self._train_graphs[ids]
        labels = (self._labels[graph_ids.numpy()] - self.mean) / self.deviation
        return self.graphs.batch(graph_ids, key), torch.from_numpy(labels).to(self.dtype)

    def loss(self, model: nn.Module, batch: tuple[GraphBatch, Tensor]) -> Loss:
        return targets.loss(self.targets["kind"], model(batch[0]).to(self.dtype), batch[1])

    def evaluate(self, model: nn.Module, split: str, sharing: Sharing) -> float:
        ids = split_ids(self.store, split)
        labels = self._labels[ids.numpy()]
        classes = zip(self.store.facts["targets"]["classes"], self.targets["classes"], strict=True)
        for column, (found, trained) in zip(labels.T, classes, strict=True):
            if found != trained:
                column[:] = targets.as_classes_of(column, found, trained)
        return metrics.score(self.metric.name, self._outputs(model, ids, sharing), labels)

    def _outputs(self, model: nn.Module, ids: Tensor, sharing: Sharing) -> NDArray[np.float64]:
        """Logits, or values in the labels' own units."""
        chunk = max(FEWEST_GRAPHS_PER_CHUNK, self.recipe.batch_size // self.recipe.micro_batches)
        outputs = sharing.map_rows(
            lambda some: model(sharing.to_device(self.graphs.batch(some, key=0))), ids, chunk
        )
        return metrics.finite(outputs).numpy() * self.deviation + self.mean

    def predict(self, model: nn.Module, sharing: Sharing, options: Options) -> Iterator[pa.Table]:
        # A target can't have the name of a fixed column.
        names = [f"{n}_predicted" if n in ("id", "error") else n for n in self.targets["names"]]
        for part in torch.arange(len(self.graphs)).split(PREDICTIONS_PER_PART):
            rows = slice(int(part[0]), int(part[-1]) + 1)
            ids = self.store.text("ids", rows) or part.numpy()
            errors = self.store.text("errors", rows) or [""] * len(part)
            failed = np.array([bool(error) for error in errors])
            shown = self._shown(self._outputs(model, part, sharing))
            columns = [pa.array(column, mask=failed) for column in shown]
            reasons = pa.array(errors, pa.string(), mask=~failed)
            yield pa.table([ids, *columns, reasons], ["id", *names, "error"])

    def _shown(self, outputs: NDArray[np.float64]) -> list[NDArray[Any]]:
        """For each target, the likeliest class, the probability of the positive one, or a value."""
        if self.targets["kind"] == "multiclass":
            return [np.array(self.targets["classes"][0])[outputs.argmax(1)]]
        values = torch.from_numpy(outputs)
        values = values.sigmoid() if self.targets["kind"] == "binary" else values
        return list(values.to(self.dtype).T.contiguous().numpy())

    def write(self, out: Path, parts: Iterator[pa.Table], options: Options) -> None:
        write_table(out, parts)


def settle(recipe: GraphRecipe, facts: Facts, progress: Progress) -> GraphRecipe:
    kind = facts["targets"]["kind"]
    possible = metrics.METRICS[kind]
    metric = recipe.metric or (facts["metric"] if facts["metric"] in possible else possible[0])
    if metric not in possible:
        raise InputError(
            f"--metric {metric} doesn't suit {kind} targets.\n"
            f"Choose among {', '.join(possible)}, or change --target-kind."
        )
    return replace(recipe, metric=metric)  # type: ignore[arg-type]


def check_scorable(
    store: Store, recipe: GraphRecipe, trained_on: Facts, split: str, progress: Progress
) -> None:
    assert recipe.metric
    found = store.facts["targets"]
    metrics.check_scorable(recipe.metric, found, split, store.source["location"], progress)
    if found["kind"] == "multiclass":
        metrics.note_unseen(found["classes"][0], trained_on["targets"]["classes"][0], progress)


def reading_like(trained: dict[str, Any], trained_on: Facts, data: Path) -> dict[str, Any]:
    """How to read other data for the same targets. A table and a folder share few options."""
    dropped = [*converting.OPTIONS_OF_TABLES, "split_seed", "positive_class"]
    if data.is_file():
        # A column that was named for training is used only if this table has it too.
        named = {name: trained[name] for name in ("smiles_column", "id_column", "split_column")}
        lacking = [
            name for name, it in named.items() if it and open_table(data, it).find(it) is None
        ]
        dropped = ["directed", "positive_class", *lacking]
    same_targets = {
        "label_column": trained_on["targets"]["names"],
        "target_kind": trained_on["targets"]["kind"],
    }
    return {name: value for name, value in trained.items() if name not in dropped} | same_targets


def check_fits(store: Store, trained_on: Facts) -> None:
    source, found, expected = store.source["location"], store.facts["inputs"], trained_on["inputs"]
    if found != expected:
        raise InputError(
            f"{source}: has {_in_words(found)}, but the model was trained on "
            f"{_in_words(expected)}.\nGive graphs of the same kind."
        )
    ours, theirs = trained_on["targets"], store.facts.get("targets")
    if theirs and not _mean_the_same(theirs, ours):
        raise InputError(
            f"{source}: has other targets than the model.\n  Here: {targets.describe(theirs)}\n"
            f"  Model: {targets.describe(ours)}\nGive data with the same columns and classes."
        )


def _mean_the_same(found: Facts, trained: Facts) -> bool:
    """Columns may have been named differently. Classes are matched by name."""
    names, trained_names = ([plain_name(name) for name in t["names"]] for t in (found, trained))
    is_reordered = names != trained_names and sorted(names) == sorted(trained_names)
    if found["kind"] != trained["kind"] or len(names) != len(trained_names) or is_reordered:
        return False
    pairs = zip(found["classes"], trained["classes"], strict=True)
    return found["kind"] != "binary" or all(not targets.unseen_classes(*pair) for pair in pairs)


def _in_words(inputs: Facts) -> str:
    if inputs["molecules"]:
        return "molecules"
    return f"graphs with {inputs['node']} node and {inputs['edge']} edge features"


GRAPHS = Kind(
    name="graphs",
    recipe=GraphRecipe,
    reading=GraphReading,
    source_files=converting.source_files,
    convert=converting.convert,
    describe=converting.describe,
    settle=settle,
    check_fits=check_fits,
    open=GraphTask,
    check_scorable=check_scorable,
    reading_like=reading_like,
    inputs=(converting.source_files, converting.convert_inputs),
    predicting=MoleculeColumns,
)
