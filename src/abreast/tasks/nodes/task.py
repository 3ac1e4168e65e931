"""Node classification as the engine and the API see it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from abreast import keys
from abreast.data.output import write_table
from abreast.data.splits import split_ids
from abreast.data.store import Facts, Store
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Loss, Metric
from abreast.engine.trainer import dtype_of
from abreast.errors import InputError
from abreast.options import Options
from abreast.progress import Progress
from abreast.tasks.kind import Kind
from abreast.tasks.metrics import finite, note_unseen
from abreast.tasks.nodes.converting import UNLABELLED, convert, describe
from abreast.tasks.nodes.graph import Graph
from abreast.tasks.nodes.inference import NODES_PER_CHUNK, Inference
from abreast.tasks.nodes.model import LAYERS, Neighborhood, NodeModel
from abreast.tasks.nodes.recipe import NodeReading, NodeRecipe
from abreast.tasks.nodes.residence import settled
from abreast.tasks.nodes.sources import source_files

MOST_NODES_VALIDATED_EXACTLY = 1_000_000
PREDICTIONS_PER_PART = 2**20


@dataclass(frozen=True)
class NodeBatch:
    nodes: Neighborhood
    targets: Tensor  # [nodes] outputs of the model, or UNLABELLED


class NodeTask:
    metric = Metric("accuracy", higher_is_better=True)

    def __init__(self, store: Store, recipe: NodeRecipe, trained_on: Facts, site: Site) -> None:
        self.store, self.recipe = store, recipe
        self.classes = torch.tensor(trained_on["classes"])  # the label that each output stands for
        self.labels, self.train_nodes = store.tensor("labels"), store.tensor("train")
        self.train_size = len(self.train_nodes)
        mapped = Graph.mapped(store, LAYERS[recipe.model], dtype_of(recipe), site.has_gpu())
        self.graph = settled(mapped, recipe, self.train_nodes, site)
        self.inference = Inference(mapped, self.graph, site)
        self.loads_on_device = self.graph.place != "host"

    def build_model(self) -> NodeModel:
        return NodeModel(self.recipe, self.graph.features.shape[1], len(self.classes))

    def load(self, ids: Tensor, key: int, step: int = 1) -> NodeBatch:
        nodes = self.train_nodes[ids]
        labels = self.labels[nodes]
        targets = torch.searchsorted(self.classes, labels).where(labels != UNLABELLED, UNLABELLED)
        return NodeBatch(self.graph.neighborhood(nodes, self.recipe.hops, key), targets)

    def loss(self, model: nn.Module, batch: NodeBatch) -> Loss:
        logits, targets = model(batch.nodes).to(self.graph.dtype), batch.targets
        total = functional.cross_entropy(logits, targets, ignore_index=UNLABELLED, reduction="sum")
        return Loss(total, (targets != UNLABELLED).sum())

    def evaluate(self, model: Any, split: str, sharing: Sharing) -> float:
        nodes = split_ids(self.store, split)
        nodes = nodes[self.labels[nodes] != UNLABELLED]
        if self.recipe.eval == "sampled" or (self.recipe.eval == "auto" and split == "valid"):
            logits, chunk = self._sampled_logits(model, sharing), self.recipe.batch_size
        else:
            logits, chunk = self.inference.logits(model, nodes, sharing), NODES_PER_CHUNK
        outputs = sharing.map_rows(lambda ids: finite(logits(ids)).argmax(1), nodes, chunk)
        return int((self.classes[outputs] == self.labels[nodes]).sum()) / len(nodes)

    def _sampled_logits(self, model: nn.Module, sharing: Sharing) -> Callable[[Tensor], Tensor]:
        # The key is the same every epoch, so that scores differ only by the model.
        key, hops = keys.derive(self.recipe.seed, "evaluation"), self.recipe.hops
        return lambda ids: model(sharing.to_device(self.graph.neighborhood(ids, hops, key)))

    def predict(self, model: Any, sharing: Sharing, options: Options) -> Iterator[pa.Table]:
        nodes = torch.arange(len(self.graph))
        logits = self.inference.logits(model, nodes, sharing)

        def likeliest(ids: Tensor) -> Tensor:
            confidence, output = finite(logits(ids)).softmax(1).max(1)
            return torch.stack([output.double(), confidence.double()], 1)

        for part in nodes.split(PREDICTIONS_PER_PART):
            outputs, confidences = sharing.map_rows(likeliest, part, NODES_PER_CHUNK).T
            prediction = self.classes[outputs.long()].numpy()
            confidence = confidences.to(dtype_of(self.recipe)).numpy()
            yield pa.table({"id": part.numpy(), "prediction": prediction, "confidence": confidence})

    def write(self, out: Path, parts: Iterator[pa.Table], options: Options) -> None:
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
    return recipe


def check_fits(store: Store, trained_on: Facts) -> None:
    if store.facts["features"] != trained_on["features"]:
        raise InputError(
            f"{store.source['location']}: has {store.facts['features']:,} features, but the model "
            f"was trained on {trained_on['features']:,}.\nGive a graph with the same features."
        )


def check_scorable(
    store: Store, recipe: NodeRecipe, trained_on: Facts, split: str, progress: Progress
) -> None:
    note_unseen(store.facts["classes"], trained_on["classes"], progress)


NODES = Kind(
    name="nodes",
    recipe=NodeRecipe,
    reading=NodeReading,
    source_files=source_files,
    convert=convert,
    describe=describe,
    settle=settle,
    check_fits=check_fits,
    open=NodeTask,
    check_scorable=check_scorable,
)
