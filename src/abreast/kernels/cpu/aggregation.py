"""Weighted sums of rows on the CPU, read straight from where the rows lie."""

from typing import Any

import torch
from torch import Tensor

from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.compiling import Array, compiled, prefetch_ahead, real
from abreast.kernels.cpu.threads import as_array, over_rows


def aggregate(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    return _Aggregate.apply(x, offsets, sources, weights)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(offsets, sources, weights)
        ctx.rows = len(x)
        return weighted_sums(x, offsets, sources, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        offsets, sources, weights = ctx.saved_tensors
        by_source, destinations, edges = transpose(offsets, sources, ctx.rows)
        return weighted_sums(gradient, by_source, destinations, weights[edges]), None, None, None


def weighted_sums(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    """`aggregate` without a gradient."""
    out = buffers.empty(weights.dtype, len(offsets) - 1, x.shape[1])
    work = (len(sources) + len(out)) * x.shape[1]
    over_rows(_weighted_sums, len(out), work, x, offsets, sources, weights, out)
    return out


@compiled
def _weighted_sums(
    start: int, stop: int, x: Array, offsets: Array, sources: Array, weights: Array, out: Array
) -> None:
    for i in range(start, stop):
        for channel in range(x.shape[1]):
            out[i, channel] = 0
        for edge in range(offsets[i], offsets[i + 1]):
            prefetch_ahead(x, sources, edge)
            j, weight = sources[edge], weights[edge]
            for channel in range(x.shape[1]):
                out[i, channel] += weight * real(x[j, channel])


def transpose(offsets: Tensor, sources: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """Group the edges by source, so that a backward pass needs no atomics and has a fixed order.

    Returns offsets [rows + 1], and each edge's destination and former place.
    """
    grouped = offsets.new_zeros(rows + 2), torch.empty_like(sources), torch.empty_like(sources)
    _transpose(as_array(offsets), as_array(sources), *map(as_array, grouped))
    return grouped[0][:-1], grouped[1], grouped[2]


@compiled
def _transpose(
    offsets: Array, sources: Array, cursors: Array, destinations: Array, edges: Array
) -> None:
    # Source j's cursor is at j + 1, so that it ends as the offset of the source after it.
    for edge in range(len(sources)):
        cursors[sources[edge] + 2] += 1
    for j in range(2, len(cursors)):
        cursors[j] += cursors[j - 1]
    for i in range(len(offsets) - 1):
        for edge in range(offsets[i], offsets[i + 1]):
            place = cursors[sources[edge] + 1]
            cursors[sources[edge] + 1] += 1
            destinations[place], edges[place] = i, edge
