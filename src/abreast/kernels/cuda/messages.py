"""GIN's message passing on a GPU. Messages are recomputed for the gradient, never stored."""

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
    own_channels,
    own_row,
)


def pass_messages(
    x: Tensor, own_weight: Tensor, table: Tensor, offsets: Tensor, sources: Tensor, kinds: Tensor
) -> Tensor:
    return _PassMessages.apply(x, own_weight, table, offsets, sources, kinds)


class _PassMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, own_weight: Tensor, *others: Tensor) -> Tensor:
        ctx.save_for_backward(x, own_weight, *others)
        out = own_weight.new_empty(x.shape)
        over_runs(_pass_messages, *out.shape, x, own_weight, *others, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, own_weight, table, *edges = ctx.saved_tensors
        gradient = gradient.contiguous()
        to_x, to_table = gradient * own_weight, gradient.new_zeros(table.shape)
        over_runs(_pass_back, *gradient.shape, x, table, *edges, gradient, to_x, to_table)
        return to_x, (gradient * x).sum()[None], to_table, None, None, None


@triton.jit
def _pass_messages(
    x,
    own_weight,
    table,
    offsets,
    sources,
    kinds,
    out,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    real = out.dtype.element_ty
    run, channels = own_row(), own_channels(CHANNELS)
    first, stop = tl.load(offsets + run), tl.load(offsets + run + 1)
    sums = tl.zeros((ROWS, CHANNELS), real)
    while first < stop:
        edges = first + tl.arange(0, ROWS)
        wanted = edges < stop
        rows, kind = tl.load(sources + edges, wanted, 0), tl.load(kinds + edges, wanted, 0)
        messages = load_rows(x, rows, wanted, channels, WIDTH, real)
        messages += load_rows(table, kind, wanted, channels, WIDTH, real)
        sums += tl.where(messages <= 0, 0.0, messages)  # so that NaN stays NaN
        first += ROWS
    own = tl.load(own_weight) * load_row(x, run, channels, WIDTH, real)
    tl.store(out + run * WIDTH + channels, own + tl.sum(sums, 0), channels < WIDTH)


@triton.jit
def _pass_back(
    x,
    table,
    offsets,
    sources,
    kinds,
    gradient,
    to_x,
    to_table,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    real = to_x.dtype.element_ty
    run, channels = own_row(), own_channels(CHANNELS)
    first, stop = tl.load(offsets + run), tl.load(offsets + run + 1)
    incoming = load_row(gradient, run, channels, WIDTH, real)[None, :]
    while first < stop:
        edges = first + tl.arange(0, ROWS)
        wanted = edges < stop
        rows, kind = tl.load(sources + edges, wanted, 0), tl.load(kinds + edges, wanted, 0)
        messages = load_rows(x, rows, wanted, channels, WIDTH, real)
        messages += load_rows(table, kind, wanted, channels, WIDTH, real)
        passed = tl.where(messages <= 0, 0.0, incoming)
        add_to_rows(to_x, rows, wanted, channels, passed, WIDTH)
        add_to_rows(to_table, kind, wanted, channels, passed, WIDTH)
        first += ROWS
