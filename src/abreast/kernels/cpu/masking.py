"""ReLU and keyed dropout in one pass on the CPU. The mask is recomputed, never stored."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast.kernels.activation import Activation
from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.compiling import Array, compiled, masked, number
from abreast.kernels.cpu.threads import over_rows

Rule = tuple[np.uint32, Any, bool]  # the draw below which to drop, the gain, whether ReLU cuts


def unpacked(activation: Activation, dtype: torch.dtype) -> tuple[Tensor, int, Rule]:
    """An activation as a loop takes it: row ids, key, and the rule for `masked`."""
    gain = (np.float64 if dtype == torch.float64 else np.float32)(activation.gain)
    rule = np.uint32(activation.drop_below), gain, activation.relu
    return activation.row_ids, activation.key, rule


def activate(x: Tensor, activation: Activation) -> Tensor:
    return _Activate.apply(x, activation)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        out = masked_rows(x, x, activation, buffers.empty(x.dtype, *x.shape))
        ctx.save_for_backward(out)
        ctx.activation = activation
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out = buffers.empty(gradient.dtype, *gradient.shape)
        return masked_rows(gradient, ctx.saved_tensors[0], ctx.activation, out), None


def masked_rows(x: Tensor, signs: Tensor, activation: Activation, out: Tensor) -> Tensor:
    """Write to `out` the values of `x` that dropout keeps, and that ReLU keeps of `signs`."""
    over_rows(mask_rows, len(x), x.numel(), x, signs, *unpacked(activation, x.dtype), out)
    return out


@compiled
def mask_rows(
    start: int, stop: int, x: Array, signs: Array, row_ids: Array, key: int, rule: Rule, out: Array
) -> None:
    for i in range(start, stop):
        row_number = number(key, row_ids[i])
        for channel in range(x.shape[1]):
            out[i, channel] = masked(x[i, channel], signs[i, channel], row_number, channel, rule)
