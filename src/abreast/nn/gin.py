"""The graph isomorphism layer with edge features (Xu and others 2019; Hu and others 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from abreast import kernels
from abreast.kernels.activation import Activation
from abreast.nn.linear import Linear
from abreast.nn.norm import BatchNorm


@dataclass(frozen=True)
class Edges:
    """Edges by destination. Those with equal features share a row of `features`."""

    offsets: Tensor  # [nodes + 1] where each node's incoming edges start
    sources: Tensor  # [edges] nodes
    kinds: Tensor  # [edges] rows of `features`
    features: Tensor  # [kinds, edge features]


class Mlp(nn.Module):
    """Linear(d, 2d), batch norm, ReLU, Linear(2d, d), batch norm, and the given activation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen, self.inner_norm = Linear(width, 2 * width), BatchNorm(2 * width)
        self.narrow, self.outer_norm = Linear(2 * width, width), BatchNorm(width)

    def forward(self, x: Tensor, activation: Activation) -> Tensor:
        x = self.inner_norm(self.widen(x), Activation(activation.row_ids, relu=True))
        return self.outer_norm(self.narrow(x), activation)


class Gin(nn.Module):
    """`out[i] = mlp((1 + eps) x[i] + sum_j(relu(x[j] + e[j, i])))`, with `eps` learned.

    `e` is the `edge_encoder`'s embedding of the edge's features, or zero without one.
    """

    def __init__(self, width: int, edge_encoder: nn.Module | None) -> None:
        super().__init__()
        self.edge_encoder, self.mlp = edge_encoder, Mlp(width)
        self.eps = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor, edges: Edges, activation: Activation) -> Tensor:
        if self.edge_encoder is None:
            table = x.new_zeros(len(edges.features), x.shape[1])
        else:
            table = self.edge_encoder(edges.features)
        x = kernels.pass_messages(x, 1 + self.eps, table, edges.offsets, edges.sources, edges.kinds)
        return self.mlp(x, activation)
