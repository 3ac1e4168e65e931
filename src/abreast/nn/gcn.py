"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor, nn

from abreast import kernels
from abreast.kernels.activation import Activation
from abreast.nn.block import Block, GraphLayer


class Gcn(GraphLayer[Tensor]):
    """`out[i] = W sum_j(x[j] / sqrt(d[i] d[j])) + b`, over the neighbours and the node itself.

    `d` is a node's number of neighbours in the whole graph, plus one. Where `k` of `n` neighbours
    were sampled, each counts `n / k` times, which makes the sum unbiased.
    """

    keeps_self_loops = False

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lin = nn.Linear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))
        nn.init.xavier_uniform_(self.lin.weight)

    @staticmethod
    def weigh(offsets: Tensor, node_ids: Tensor, degrees: Tensor, dtype: torch.dtype) -> Tensor:
        own, runs = offsets[:-1], offsets.diff()
        neighbor_counts = degrees.index_select(0, node_ids).to(dtype)
        scales = (neighbor_counts + 1).rsqrt()
        sum_scales = scales[own] * neighbor_counts[own] / (runs - 1).clamp(min=1)
        weights = scales * sum_scales.repeat_interleave(runs, output_size=len(node_ids))
        weights[own] = scales[own].square()
        return weights

    @staticmethod
    def collect(x: Tensor, block: Block) -> Tensor:
        """[destinations, inputs]: the normalised sums."""
        return kernels.aggregate(x, block.offsets, block.sources, block.weights)

    def forward(self, collected: Tensor, activation: Activation | None = None) -> Tensor:
        return kernels.linear(collected, self.lin.weight, self.bias, 1, activation)
