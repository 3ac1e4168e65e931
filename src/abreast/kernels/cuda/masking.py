"""ReLU and keyed dropout in one pass on a GPU, alone or fused with batch norm's passes."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from abreast.kernels import reference
from abreast.kernels.activation import Activation
from abreast.kernels.cuda.launching import (
    channel_draws,
    load_row,
    load_rows,
    number,
    over_tiles,
    own_channels,
    own_row,
    store_rows,
    wide,
)


def activate(x: Tensor, activation: Activation) -> Tensor:
    return _Activate.apply(x, activation)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        out = _masked(x, None, activation)
        ctx.save_for_backward(out)
        ctx.activation = activation
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _masked(gradient, ctx.saved_tensors[0], ctx.activation), None


def moments(x: Tensor) -> Tensor:
    if len(x) == 0:
        return reference.moments(x)
    variance, mean = torch.var_mean(x.to(wide(x.dtype)), 0, correction=0)
    return torch.stack([mean, variance * len(x)]).double()


def normalize(
    x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, activation: Activation
) -> Tensor:
    return _masked(x, None, activation, (mean, scale, bias))


def normalize_sums(
    gradient: Tensor, out: Tensor, x: Tensor, mean: Tensor, activation: Activation
) -> tuple[Tensor, Tensor]:
    g = _masked(gradient, out, activation)
    return g, torch.stack([g.sum(0, dtype=mean.dtype), (g * (x - mean)).sum(0)])


def _masked(
    x: Tensor,
    signs: Tensor | None,
    activation: Activation,
    affine: tuple[Tensor | None, ...] = (None, None, None),
) -> Tensor:
    out = x.new_empty(x.shape)
    over_tiles(
        _mask,
        *out.shape,
        *(x, signs, *affine, activation.row_ids, activation.key, out),
        RELU=activation.relu,
        DROP_BELOW=activation.drop_below,
        GAIN=activation.gain,  # an argument would be rounded to float32
        REAL=tl.float64 if x.dtype == torch.float64 else tl.float32,
    )
    return out


@triton.jit(do_not_specialize=["count", "key"])
def _mask(
    count,
    x,
    signs,
    mean,
    scale,
    bias,
    row_ids,
    key: tl.int64,
    out,
    RELU: tl.constexpr,
    DROP_BELOW: tl.constexpr,
    GAIN: tl.constexpr,
    REAL: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """ReLU cuts by `signs`, or without them by the values themselves."""
    rows, channels = own_row() * ROWS + tl.arange(0, ROWS), own_channels(CHANNELS)
    wanted = rows < count
    values = load_rows(x, rows, wanted, channels, WIDTH, REAL)
    if mean is not None:
        values -= load_row(mean, 0, channels, WIDTH, REAL)[None, :]
        values *= load_row(scale, 0, channels, WIDTH, REAL)[None, :]
        values += load_row(bias, 0, channels, WIDTH, REAL)[None, :]
    if RELU:
        if signs is None:
            values = tl.where(values <= 0, 0.0, values)
        else:
            is_cut = load_rows(signs, rows, wanted, channels, WIDTH, REAL) <= 0
            values = tl.where(is_cut, 0.0, values)
    if DROP_BELOW > 0:
        ids = tl.load(row_ids + rows, wanted, other=0).to(tl.uint64)
        draws = channel_draws(number(key.to(tl.uint64), ids), channels)
        is_dropped = draws < tl.full((), DROP_BELOW, tl.uint32)
        values = tl.where(is_dropped, 0.0, values * tl.full((), GAIN, REAL))
    store_rows(out, rows, wanted, channels, values, WIDTH)
