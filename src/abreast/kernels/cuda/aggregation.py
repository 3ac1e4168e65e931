"""Gathering and summing rows on a GPU, straight from where they lie."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from abreast.kernels.cuda.launching import (
    add_to_rows,
    load_row,
    load_rows,
    over_runs,
    over_tiles,
    own_channels,
    own_row,
    store_rows,
    wide,
)
from abreast.kernels.edges import destinations_of
from abreast.kernels.row_cache import RowCache


def gather(x: Tensor, ids: Tensor, cache: RowCache | None) -> Tensor:
    out = torch.empty(len(ids), x.shape[1], dtype=x.dtype, device=ids.device)
    cached = (cache.rows, cache.slots) if cache else (None, None)
    over_tiles(_gather, *out.shape, x, ids, *cached, out)
    return out


@triton.jit(do_not_specialize=["count"])
def _gather(
    count,
    x,
    ids,
    cached,
    slots,
    out,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    real = out.dtype.element_ty
    rows, channels = own_row() * ROWS + tl.arange(0, ROWS), own_channels(CHANNELS)
    wanted = rows < count
    row_ids = tl.load(ids + rows, wanted, other=0)
    if cached is None:
        values = load_rows(x, row_ids, wanted, channels, WIDTH, real)
    else:
        slot = tl.load(slots + row_ids, wanted, other=-1).to(tl.int64)
        near = load_rows(cached, slot, slot >= 0, channels, WIDTH, real)
        far = load_rows(x, row_ids, wanted & (slot < 0), channels, WIDTH, real)
        values = tl.where((slot >= 0)[:, None], near, far)
    store_rows(out, rows, wanted, channels, values, WIDTH)


def aggregate(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    return _Aggregate.apply(x, offsets, sources, weights)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(offsets, sources, weights)
        ctx.shape = x.shape
        out = weights.new_empty(len(offsets) - 1, x.shape[1])
        over_runs(_sum_runs, *out.shape, x, offsets, sources, weights, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_x = gradient.new_zeros(ctx.shape)
        over_runs(_spread, *gradient.shape, gradient, *ctx.saved_tensors, to_x)
        return to_x, None, None, None


@triton.jit
def _sum_runs(
    x,
    offsets,
    sources,
    weights,
    out,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """Without `sources` and `weights`, a run is of the rows themselves."""
    real = out.dtype.element_ty
    run, channels = own_row(), own_channels(CHANNELS)
    first, stop = tl.load(offsets + run), tl.load(offsets + run + 1)
    sums = tl.zeros((ROWS, CHANNELS), real)
    while first < stop:
        edges = first + tl.arange(0, ROWS)
        wanted = edges < stop
        if sources is None:
            sums += load_rows(x, edges, wanted, channels, WIDTH, real)
        else:
            rows = tl.load(sources + edges, wanted, other=0)
            factors = tl.load(weights + edges, wanted, other=0.0)
            sums += factors[:, None] * load_rows(x, rows, wanted, channels, WIDTH, real)
        first += ROWS
    tl.store(out + run * WIDTH + channels, tl.sum(sums, 0), channels < WIDTH)


@triton.jit
def _spread(
    gradient,
    offsets,
    sources,
    weights,
    to_x,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    run, channels = own_row(), own_channels(CHANNELS)
    first, stop = tl.load(offsets + run), tl.load(offsets + run + 1)
    passed = load_row(gradient, run, channels, WIDTH, to_x.dtype.element_ty)
    while first < stop:
        edges = first + tl.arange(0, ROWS)
        wanted = edges < stop
        rows = tl.load(sources + edges, wanted, other=0)
        factors = tl.load(weights + edges, wanted, other=0.0)
        add_to_rows(to_x, rows, wanted, channels, factors[:, None] * passed[None, :], WIDTH)
        first += ROWS


def pool(x: Tensor, offsets: Tensor) -> Tensor:
    return _Pool.apply(x, offsets)


def add_to_runs(x: Tensor, values: Tensor, offsets: Tensor) -> Tensor:
    return x + _Repeat.apply(values, offsets, len(x))


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(offsets)
        ctx.rows = len(x)
        out = x.new_empty(len(offsets) - 1, x.shape[1], dtype=wide(x.dtype))
        over_runs(_sum_runs, *out.shape, x, offsets, None, None, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Repeat.apply(gradient, *ctx.saved_tensors, ctx.rows), None


class _Repeat(torch.autograd.Function):
    """Each run's value for each of its rows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, offsets: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(offsets)
        return values.index_select(0, destinations_of(offsets, rows))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return pool(gradient, *ctx.saved_tensors), None, None
