"""A graph model in ONNX, with the inputs of PyG's `Batch`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from abreast.data.store import Facts
from abreast.nn.embedding import ColumnEmbedding
from abreast.tasks import targets
from abreast.tasks.exporting import Trained, write_onnx
from abreast.tasks.graphs.model import GraphModel


class _Plain(nn.Module):
    """The model in evaluation, in operations that ONNX has."""

    def __init__(self, model: GraphModel, trained: Facts) -> None:
        super().__init__()
        self.model: Any = model
        self.kind = trained["kind"]
        self.mean, self.deviation = (torch.tensor(trained[name]) for name in ("mean", "deviation"))

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor, ptr: Tensor
    ) -> Tensor:
        model, sizes = self.model, ptr[1:] - ptr[:-1]
        h = _encoded(model.node_encoder, x)
        v = nothing = h.new_zeros(sizes.shape[0], h.shape[1])
        v = v + model.virtual_start if model.has_virtual_node else v
        for depth, layer in enumerate(model.layers):
            x = h + v[batch]
            bonds = 0 if layer.edge_encoder is None else _encoded(layer.edge_encoder, edge_attr)
            h = _mlp(
                layer.mlp,
                _added((1 + layer.eps) * x, edge_index[1], (x[edge_index[0]] + bonds).relu()),
            )
            if depth + 1 < len(model.layers):
                h = h.relu()
                if model.has_virtual_node:
                    v = _mlp(model.virtual_layers[depth], _added(v, batch, x)).relu()
        out = _linear(model.head, _added(nothing, batch, h) / sizes.clamp(min=1)[:, None])
        if self.kind == "regression":
            return out * self.deviation + self.mean
        return out.sigmoid() if self.kind == "binary" else out.softmax(1)


def _added(totals: Tensor, places: Tensor, rows: Tensor) -> Tensor:
    return totals.scatter_add(0, places[:, None].expand_as(rows), rows)


def _linear(layer: Any, x: Tensor) -> Tensor:
    return functional.linear(x, layer.weight, layer.bias)


def _encoded(encoder: nn.Module, features: Tensor) -> Tensor:
    if isinstance(encoder, ColumnEmbedding):
        return encoder.weight[features + encoder.starts].sum(1)
    return _linear(encoder, features)


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    def normalised(norm: Any, x: Tensor) -> Tensor:
        return (x - norm.running_mean) * (
            norm.weight / (norm.running_var + norm.eps).sqrt()
        ) + norm.bias

    x = normalised(mlp.inner_norm, _linear(mlp.widen, x)).relu()
    return normalised(mlp.outer_norm, _linear(mlp.narrow, x))


def export_onnx(trained: Trained, out: Path) -> list[Path]:
    inputs, learned = trained.facts["inputs"], trained.facts["targets"]
    model = trained.loaded(GraphModel(trained.recipe, inputs, targets.output_count(learned)))
    dtype = torch.int64 if inputs["molecules"] else torch.float32
    examples = {
        "x": (torch.zeros(5, inputs["node"], dtype=dtype), {0: "nodes"}),
        "edge_index": (torch.zeros(2, 7, dtype=torch.int64), {1: "edges"}),
        "edge_attr": (torch.zeros(7, inputs["edge"], dtype=dtype), {0: "edges"}),
        "batch": (torch.tensor([0, 0, 1, 1, 2]), {0: "nodes"}),
        "ptr": (torch.tensor([0, 2, 4, 5]), {0: "bounds"}),
    }
    metadata = {
        "kind": learned["kind"],
        "targets": learned["names"],
        "classes": learned["spellings"],
    }
    return write_onnx(_Plain(model, learned), examples, ["prediction"], metadata, out)
