"""ReLU and keyed dropout in one pass on the CPU. The mask is recomputed, never stored."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast import keys
from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.compiling import Array, channel_draw, compiled, number
from abreast.kernels.cpu.threads import over_rows


def dropout(x: Tensor, row_ids: Tensor, key: int, probability: float, relu: bool) -> Tensor:
    return _Dropout.apply(
        x, row_ids, (key, keys.drop_below(probability), 1 / (1 - probability), relu)
    )


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, row_ids: Tensor, rule: tuple[Any, ...]) -> Tensor:
        out = buffers.empty(x.dtype, *x.shape)
        over_rows(_mask, len(x), x.numel(), x, x, row_ids, *rule, out)
        ctx.save_for_backward(out, row_ids)
        ctx.rule = rule
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out, row_ids = ctx.saved_tensors
        to_x = buffers.empty(out.dtype, *out.shape)
        over_rows(_mask, len(out), out.numel(), gradient, out, row_ids, *ctx.rule, to_x)
        return to_x, None, None


@compiled
def _mask(
    start: int,
    stop: int,
    x: Array,
    signs: Array,
    row_ids: Array,
    key: int,
    drop_below: int,
    scale: float,
    relu: bool,
    out: Array,
) -> None:
    """Scale `x`, but zero what is dropped and, with `relu`, where `signs` isn't positive."""
    factor, zero, threshold = out.dtype.type(scale), out.dtype.type(0), np.uint32(drop_below)
    for i in range(start, stop):
        row_number = number(key, row_ids[i])
        for channel in range(x.shape[1]):
            is_dropped = channel_draw(row_number, channel) < threshold
            is_cut = relu & (signs[i, channel] <= zero)
            value = x[i, channel] * factor
            out[i, channel] = zero if is_dropped | is_cut else value
