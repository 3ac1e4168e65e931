"""A stack of graph layers, with ReLU and dropout between them."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from abreast import keys
from abreast.kernels.activation import Activation
from abreast.nn.block import Block, GraphLayer
from abreast.nn.gat import Gat
from abreast.nn.gcn import Gcn
from abreast.nn.sage import Sage
from abreast.tasks.nodes.recipe import NodeRecipe

LAYERS: dict[str, type[GraphLayer[Any]]] = {"sage": Sage, "gcn": Gcn, "gat": Gat}


@dataclass(frozen=True)
class Neighborhood:
    """All that the model reads to classify some nodes."""

    first: Any  # what the first layer collected from the features
    blocks: list[Block]  # for each later layer
    node_ids: list[Tensor]  # for each later layer, its input rows' nodes, which key dropout
    key: int


class NodeModel(nn.Module):
    """Its state dict is that of PyTorch Geometric's `GraphSAGE`, `GCN` or `GAT`."""

    def __init__(self, recipe: NodeRecipe, features: int, classes: int) -> None:
        super().__init__()
        self.dropout = recipe.dropout
        widths = [features, *[recipe.hidden] * (recipe.layers - 1), classes]
        self.convs: Any = nn.ModuleList(
            _layer(recipe, widths[i], widths[i + 1], is_last=i + 1 == recipe.layers)
            for i in range(recipe.layers)
        )

    def forward(self, nodes: Neighborhood) -> Tensor:
        """[nodes, classes] logits."""
        collected, dropout = nodes.first, self.dropout if self.training else 0.0
        for depth, (block, ids) in enumerate(zip(nodes.blocks, nodes.node_ids, strict=True), 1):
            activation = Activation(ids, True, dropout, keys.derive(nodes.key, "dropout", depth))
            x = self.convs[depth - 1](collected, activation)
            collected = self.convs[depth].collect(x, block)
        return self.convs[-1](collected)


def _layer(recipe: NodeRecipe, inputs: int, outputs: int, is_last: bool) -> GraphLayer[Any]:
    if recipe.model != "gat":
        return LAYERS[recipe.model](inputs, outputs)
    return Gat(inputs, outputs if is_last else outputs // recipe.heads, recipe.heads, is_last)
