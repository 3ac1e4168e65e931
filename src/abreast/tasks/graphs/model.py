"""OGB's baseline: GIN with or without a virtual node, mean pooling and a linear head."""

import torch
from torch import Tensor, nn

from abreast import kernels, keys
from abreast.data.store import Facts
from abreast.kernels.activation import Activation
from abreast.nn.embedding import ColumnEmbedding
from abreast.nn.gin import Gin, Mlp
from abreast.nn.linear import Linear
from abreast.tasks.graphs.batches import GraphBatch
from abreast.tasks.graphs.molecules import ATOM_SIZES, BOND_SIZES
from abreast.tasks.graphs.recipe import GraphRecipe


class GraphModel(nn.Module):
    """With a virtual state `v` for each graph, a layer computes

    x = h + v
    h = dropout(relu(gin(x)))                 the last layer has no ReLU
    v = dropout(relu(mlp(v + sum of x)))      the last layer leaves v alone
    """

    def __init__(self, recipe: GraphRecipe, inputs: Facts, outputs: int) -> None:
        super().__init__()
        width, self.dropout = recipe.hidden, recipe.dropout
        self.has_virtual_node = recipe.model == "gin-virtual"

        def encoder(categories: tuple[int, ...], floats: int) -> nn.Module:
            return (
                ColumnEmbedding(categories, width) if inputs["molecules"] else Linear(floats, width)
            )

        self.node_encoder = encoder(ATOM_SIZES, inputs["node"])
        self.layers = nn.ModuleList(
            Gin(width, encoder(BOND_SIZES, inputs["edge"]) if inputs["edge"] else None)
            for _ in range(recipe.layers)
        )
        if self.has_virtual_node:
            self.virtual_start = nn.Parameter(torch.zeros(1, width))
            self.virtual_layers = nn.ModuleList(Mlp(width) for _ in range(recipe.layers - 1))
        self.head = Linear(width, outputs)

    def forward(self, graphs: GraphBatch) -> Tensor:
        """[graphs, outputs] logits, or standardised values."""
        dropout = self.dropout if self.training else 0.0
        h = self.node_encoder(graphs.features)
        if self.has_virtual_node:
            v = self.virtual_start.expand(len(graphs.graph_ids), -1)
        for depth, layer in enumerate(self.layers):
            goes_on, key = depth + 1 < len(self.layers), keys.derive(graphs.key, "dropout", depth)
            x = kernels.add_to_runs(h, v, graphs.offsets) if self.has_virtual_node else h
            h = layer(x, graphs.edges, Activation(graphs.node_ids, goes_on, dropout, key))
            if self.has_virtual_node and goes_on:
                activation = Activation(
                    graphs.graph_ids, True, dropout, keys.derive(key, "virtual")
                )
                v = self.virtual_layers[depth](v + kernels.pool(x, graphs.offsets), activation)
        return self.head(
            kernels.pool(h, graphs.offsets) / graphs.offsets.diff().clamp(min=1)[:, None]
        )
