"""From runs of rows to one row each and back, on the CPU. Each is the other's gradient."""

from typing import Any

import torch
from torch import Tensor

from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.compiling import Array, compiled
from abreast.kernels.cpu.threads import over_rows
from abreast.kernels.edges import destinations_of


def pool(x: Tensor, offsets: Tensor) -> Tensor:
    return _Pool.apply(x, offsets)


def add_to_runs(x: Tensor, values: Tensor, offsets: Tensor) -> Tensor:
    return _AddToRuns.apply(x, values, offsets)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(offsets)
        out = x.new_zeros(len(offsets) - 1, x.shape[1])
        over_rows(_pool, len(out), x.numel(), x, offsets, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (offsets,) = ctx.saved_tensors
        runs = destinations_of(offsets, int(offsets[-1]))
        to_x = buffers.empty(gradient.dtype, len(runs), gradient.shape[1])
        return torch.index_select(gradient, 0, runs, out=to_x), None


class _AddToRuns(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(offsets)
        out = buffers.empty(x.dtype, *x.shape)
        over_rows(_add_to_runs, len(values), x.numel(), x, values, offsets, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, pool(gradient, *ctx.saved_tensors), None


@compiled
def _pool(start: int, stop: int, x: Array, offsets: Array, out: Array) -> None:
    for run in range(start, stop):
        for row in range(offsets[run], offsets[run + 1]):
            for channel in range(x.shape[1]):
                out[run, channel] += x[row, channel]


@compiled
def _add_to_runs(
    start: int, stop: int, x: Array, values: Array, offsets: Array, out: Array
) -> None:
    for run in range(start, stop):
        for row in range(offsets[run], offsets[run + 1]):
            for channel in range(x.shape[1]):
                out[row, channel] = x[row, channel] + values[run, channel]
