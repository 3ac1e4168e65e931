"""Graph property prediction as the engine and the API see it."""

from collections.abc import Iterator
from functools import partial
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
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Loss
from abreast.engine.trainer import dtype_of
from abreast.errors import InputError
from abreast.factories import Factory
from abreast.options import Options
from abreast.tasks import labelled, metrics, targets
from abreast.tasks.graphs import converting
from abreast.tasks.graphs.batches import GraphBatch, GraphSet, PygBatch
from abreast.tasks.graphs.exporting import export_onnx
from abreast.tasks.graphs.model import GraphModel
from abreast.tasks.graphs.recipe import GraphReading, GraphRecipe, MoleculeColumns
from abreast.tasks.kind import Given, Kind

FEWEST_GRAPHS_PER_CHUNK = 128
PREDICTIONS_PER_PART = 2**14


class GraphTask:
    loads_on_device = False

    def __init__(self, store: Store, recipe: GraphRecipe, trained_on: Facts, site: Site) -> None:
        assert recipe.metric
        self.store, self.recipe, self.trained_on = store, recipe, trained_on
        self.targets, self.metric = trained_on["targets"], metrics.metric_named(recipe.metric)
        self.graphs, self.dtype = GraphSet(store, dtype_of(recipe)), dtype_of(recipe)
        self.labels = labelled.StoredLabels(store, self.targets)
        self.is_foreign = isinstance(recipe.model, Factory)
        self.train_size = len(self.labels.train)
        self._chunk = max(FEWEST_GRAPHS_PER_CHUNK, recipe.batch_size // recipe.micro_batches)

    def build_model(self) -> nn.Module:
        inputs, outputs = self.trained_on["inputs"], targets.output_count(self.targets)
        if isinstance(self.recipe.model, Factory):
            settings = {
                name: getattr(self.recipe, name) for name in ("hidden", "layers", "dropout")
            }
            return self.recipe.model.build(
                inputs["node"], outputs, settings | {"edge_features": inputs["edge"]}
            )
        return GraphModel(self.recipe, inputs, outputs)

    def load(self, ids: Tensor, key: int, step: int = 1) -> tuple[Any, Tensor]:
        graph_ids = self.labels.train[ids]
        return self._inputs(graph_ids, key), self.labels.to_learn(graph_ids).to(self.dtype)

    def _inputs(self, ids: Tensor, key: int) -> GraphBatch | PygBatch:
        graphs = self.graphs.batch(ids, key)
        return PygBatch.of(graphs) if self.is_foreign else graphs

    def _run(self, model: nn.Module, graphs: GraphBatch | PygBatch) -> Tensor:
        if isinstance(graphs, GraphBatch):
            return model(graphs)
        return targets.checked_outputs(model(graphs), graphs.num_graphs, self.targets)

    def loss(self, model: nn.Module, batch: tuple[Any, Tensor]) -> Loss:
        return targets.loss(
            self.targets["kind"], self._run(model, batch[0]).to(self.dtype), batch[1]
        )

    def evaluate(self, model: nn.Module, split: str, sharing: Sharing) -> float:
        outputs, ids = partial(self._outputs, model, sharing), split_ids(self.store, split)
        return self.labels.score(self.metric.name, outputs, ids, self._chunk, sharing)

    def _outputs(self, model: nn.Module, sharing: Sharing, ids: Tensor) -> Tensor:
        """On the CPU. A model never sees a bad row, which has no nodes."""
        outputs = torch.zeros(len(ids), targets.output_count(self.targets), dtype=self.dtype)
        if (has_nodes := self.graphs.have_nodes(ids)).any():
            outputs[has_nodes] = self._run(
                model, sharing.to_device(self._inputs(ids[has_nodes], 0))
            ).cpu()
        return outputs

    def predict(self, model: nn.Module, sharing: Sharing, options: Options) -> Iterator[pa.Table]:
        # A target can't have the name of a fixed column.
        names = [f"{n}_predicted" if n in ("id", "error") else n for n in self.targets["names"]]
        for part in torch.arange(len(self.graphs)).split(PREDICTIONS_PER_PART):
            rows = slice(int(part[0]), int(part[-1]) + 1)
            ids = self.store.text("ids", rows) or part.numpy()
            errors = self.store.text("errors", rows) or [""] * len(part)
            failed = np.array([bool(error) for error in errors])
            outputs = sharing.map_rows(partial(self._outputs, model, sharing), part, self._chunk)
            shown = self._shown(self.labels.in_own_units(metrics.finite(outputs)))
            columns = [pa.array(column, mask=failed) for column in shown]
            reasons = pa.array(errors, pa.string(), mask=~failed)
            yield pa.table([ids, *columns, reasons], ["id", *names, "error"])

    def _shown(self, values: Tensor) -> list[NDArray[Any]]:
        """For each target, the likeliest class, the probability of the positive one, or a value."""
        if self.targets["kind"] == "multiclass":
            return [np.array(self.targets["classes"][0])[values.argmax(1).numpy()]]
        values = values.sigmoid() if self.targets["kind"] == "binary" else values
        return list(values.to(self.dtype).T.contiguous().numpy())

    def write(self, out: Path, parts: Iterator[pa.Table], options: Options) -> None:
        write_table(out, parts)


def reading_like(
    trained: dict[str, Any], trained_on: Facts, data: Path, given: Given
) -> dict[str, Any]:
    """How to read other data for the same targets. A table and a folder share few options."""
    dropped = [*converting.OPTIONS_OF_TABLES, "split_seed", "positive_class"]
    if data.is_file():
        columns = "smiles_column", "id_column", "split_column"
        present = labelled.columns_present(trained, data, *columns)
        dropped = ["directed", "positive_class", *(set(columns) - present.keys())]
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
    labelled.check_same_targets(store, trained_on)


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
    settle=labelled.with_metric,
    check_fits=check_fits,
    open=GraphTask,
    check_scorable=labelled.check_scorable,
    reading_like=reading_like,
    exporters={"onnx": export_onnx},
    inputs=(converting.source_files, converting.convert_inputs),
    predicting=MoleculeColumns,
)
