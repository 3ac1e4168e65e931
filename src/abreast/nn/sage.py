"""GraphSAGE with mean aggregation (Hamilton, Ying and Leskovec 2017)."""

import torch
from torch import Tensor, nn

from abreast import kernels
from abreast.kernels.activation import Activation
from abreast.nn.block import Block, GraphLayer


class Sage(GraphLayer[Tensor]):
    """`out[i] = W_l mean_j(x[j]) + b + W_r x[i]`, where the mean of no neighbours is zero."""

    keeps_self_loops = True

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lin_l = nn.Linear(inputs, outputs)
        self.lin_r = nn.Linear(inputs, outputs, bias=False)

    @staticmethod
    def weigh(offsets: Tensor, node_ids: Tensor, degrees: Tensor, dtype: torch.dtype) -> Tensor:
        runs = offsets.diff()
        weights = (1 / (runs - 1).to(dtype)).repeat_interleave(runs, output_size=len(node_ids))
        return weights.index_fill_(0, offsets[:-1], 1)

    @staticmethod
    def collect(x: Tensor, block: Block) -> Tensor:
        """[destinations, 2 * inputs]: each one's own row, then its neighbours' mean."""
        starts = block.offsets[:-1]
        halves = torch.cat([torch.stack([starts, starts + 1], 1).flatten(), block.offsets[-1:]])
        sums = kernels.aggregate(x, halves, block.sources, block.weights)
        return sums.view(len(starts), 2 * x.shape[1])

    def forward(self, collected: Tensor, activation: Activation | None = None) -> Tensor:
        weight = torch.cat([self.lin_r.weight, self.lin_l.weight], 1)
        return kernels.linear(collected, weight, self.lin_l.bias, 1, activation)
