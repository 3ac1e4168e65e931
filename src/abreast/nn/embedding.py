"""Embedding rows of categories, such as an atom's element, charge and degree."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from abreast import kernels


class ColumnEmbedding(nn.Module):
    """The sum of one Xavier-uniform embedding for each column. `weight` stacks their tables."""

    starts: Tensor

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__()
        tables = [nn.init.xavier_uniform_(torch.empty(size, width)) for size in sizes]
        self.weight = nn.Parameter(torch.cat(tables))
        starts = torch.tensor([0, *itertools.accumulate(sizes[:-1])])
        self.register_buffer("starts", starts, persistent=False)

    def forward(self, categories: Tensor) -> Tensor:
        """[rows, columns] -> [rows, width]"""
        rows = (categories + self.starts).flatten()
        offsets = torch.arange(0, len(rows) + 1, len(self.starts), device=rows.device)
        return kernels.aggregate(self.weight, offsets, rows, self.weight.new_ones(len(rows)))
