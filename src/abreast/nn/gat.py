"""Graph attention (Veličković and others 2018)."""

import math

import torch
from torch import Tensor, nn

from abreast import kernels
from abreast.kernels.activation import Activation
from abreast.nn.block import Block, GraphLayer


class Gat(GraphLayer[tuple[Tensor, Block]]):
    """Each head gives `sum_j(a[i, j] W x[j])`, over the neighbours and the node itself, with
    `a[i, j] = softmax_j(leaky_relu(att_src . W x[j] + att_dst . W x[i], 0.2))`.

    Heads of `width` channels are concatenated, or averaged, and a bias is added. Scores need only
    `x . (W^T att)`, and the sum can be taken before `W`, so only destinations are ever projected.
    """

    keeps_self_loops = False

    def __init__(self, inputs: int, width: int, heads: int, average: bool) -> None:
        super().__init__()
        self.heads, self.average = heads, average
        self.lin = nn.Linear(inputs, heads * width, bias=False)
        bound = math.sqrt(6 / (heads + width))
        self.att_src = nn.Parameter(torch.empty(1, heads, width).uniform_(-bound, bound))
        self.att_dst = nn.Parameter(torch.empty(1, heads, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(width if average else heads * width))
        nn.init.xavier_uniform_(self.lin.weight)

    @staticmethod
    def weigh(offsets: Tensor, node_ids: Tensor, degrees: Tensor, dtype: torch.dtype) -> Tensor:
        return offsets.new_empty(0, dtype=dtype)

    @staticmethod
    def collect(x: Tensor, block: Block) -> tuple[Tensor, Block]:
        """Attention has parameters, so nothing can be summed ahead."""
        return x, block

    def forward(
        self, collected: tuple[Tensor, Block], activation: Activation | None = None
    ) -> Tensor:
        x, block = collected
        by_head = self.lin.weight.unflatten(0, (self.heads, -1))  # [heads, width, inputs]
        queries = [(att[0, :, :, None] * by_head).sum(1) for att in (self.att_src, self.att_dst)]
        sums = kernels.attend(x, block.offsets, block.sources, *queries).flatten(1)
        if self.average:
            weight = by_head.transpose(0, 1).flatten(1) / self.heads
            return kernels.linear(sums, weight, self.bias, 1, activation)
        return kernels.linear(sums, self.lin.weight, self.bias, self.heads, activation)
