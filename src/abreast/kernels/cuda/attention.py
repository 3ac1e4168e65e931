"""Graph attention on a GPU. The softmax is taken as the edges go by, and never stored."""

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
from abreast.kernels.reference.layers import NEGATIVE_SLOPE

SLOPE = tl.constexpr(NEGATIVE_SLOPE)


def attend(
    x: Tensor, offsets: Tensor, sources: Tensor, source_query: Tensor, own_query: Tensor
) -> Tensor:
    """Every row of `x` is scored, so gather a large table's rows first."""
    queries = torch.cat([source_query, own_query])
    return _Attend.apply(x, x.to(queries.dtype) @ queries.T, offsets, sources)


class _Attend(torch.autograd.Function):
    """`terms` is [rows, 2 * heads]: what a row adds to a score as a source, then as the own row."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, terms: Tensor, offsets: Tensor, sources: Tensor) -> Tensor:
        count, heads, width = len(offsets) - 1, terms.shape[1] // 2, x.shape[1]
        out, log_totals = terms.new_empty(count, heads, width), terms.new_empty(count, heads)
        saved = x, terms, offsets, sources, out, log_totals
        over_runs(_attend, count * heads, width, *saved, HEADS=heads)
        ctx.save_for_backward(*saved)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, (count, heads, width) = ctx.saved_tensors, gradient.shape
        to_x = gradient.new_zeros(saved[0].shape) if ctx.needs_input_grad[0] else None
        to_terms = gradient.new_zeros(saved[1].shape)
        arguments = *saved, gradient, to_x, to_terms
        over_runs(_attend_backward, count * heads, width, *arguments, HEADS=heads)
        return to_x, to_terms, None, None


@triton.jit
def _scores(terms, rows, wanted, head, own_term, HEADS: tl.constexpr):
    """Some edges' scores, minus infinity where there is no edge, and LeakyReLU's slopes there."""
    real = terms.dtype.element_ty
    sums = tl.load(terms + rows * (2 * HEADS) + head, wanted, other=0.0) + own_term
    slopes = tl.where(sums > 0, tl.full((), 1, real), tl.full((), SLOPE, real))
    return tl.where(wanted, sums * slopes, tl.full((), float("-inf"), real)), slopes


@triton.jit
def _attend(
    x,
    terms,
    offsets,
    sources,
    out,
    log_totals,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    real = out.dtype.element_ty
    place, channels = own_row(), own_channels(CHANNELS)
    run, head = place // HEADS, place % HEADS
    first, stop = tl.load(offsets + run), tl.load(offsets + run + 1)
    own_term = tl.load(terms + tl.load(sources + first) * (2 * HEADS) + HEADS + head)
    highest, total = tl.full((), float("-inf"), real), tl.full((), 0, real)
    sums = tl.zeros((ROWS, CHANNELS), real)
    while first < stop:
        edges = first + tl.arange(0, ROWS)
        wanted = edges < stop
        rows = tl.load(sources + edges, wanted, other=0)
        scores, _ = _scores(terms, rows, wanted, head, own_term, HEADS)
        higher = tl.maximum(highest, tl.max(scores, 0))
        weights, fading = tl.exp(scores - higher), tl.exp(highest - higher)
        sums = sums * fading + weights[:, None] * load_rows(x, rows, wanted, channels, WIDTH, real)
        total = total * fading + tl.sum(weights, 0)
        highest = higher
        first += ROWS
    tl.store(out + place * WIDTH + channels, tl.sum(sums, 0) / total, channels < WIDTH)
    tl.store(log_totals + place, highest + tl.log(total), tl.program_id(1) == 0)


@triton.jit
def _attend_backward(
    x,
    terms,
    offsets,
    sources,
    out,
    log_totals,
    gradient,
    to_x,
    to_terms,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    """A score's gradient is a sum over channels, so each tile of them adds its own part."""
    real = out.dtype.element_ty
    place, channels = own_row(), own_channels(CHANNELS)
    run, head = place // HEADS, place % HEADS
    first, stop = tl.load(offsets + run), tl.load(offsets + run + 1)
    own = tl.load(sources + first) * (2 * HEADS) + HEADS + head
    own_term, log_total = tl.load(terms + own), tl.load(log_totals + place)
    passed = load_row(gradient, place, channels, WIDTH, real)[None, :]
    mean = load_row(out, place, channels, WIDTH, real)[None, :]
    to_own = tl.zeros((ROWS,), real)
    while first < stop:
        edges = first + tl.arange(0, ROWS)
        wanted = edges < stop
        rows = tl.load(sources + edges, wanted, other=0)
        scores, slopes = _scores(terms, rows, wanted, head, own_term, HEADS)
        weights = tl.exp(scores - log_total)
        distances = load_rows(x, rows, wanted, channels, WIDTH, real) - mean
        to_scores = tl.sum(distances * passed, 1) * weights * slopes
        tl.atomic_add(to_terms + rows * (2 * HEADS) + head, to_scores, wanted, sem="relaxed")
        to_own += to_scores
        if to_x is not None:
            add_to_rows(to_x, rows, wanted, channels, weights[:, None] * passed, WIDTH)
        first += ROWS
    tl.atomic_add(to_terms + own, tl.sum(to_own, 0), sem="relaxed")
