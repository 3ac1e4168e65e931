"""Graph attention on the CPU. Scores, softmax and sums share one pass, while rows are in cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.aggregation import transpose, weighted_sums
from abreast.kernels.cpu.compiling import Array, compiled, prefetch_ahead, real
from abreast.kernels.cpu.threads import over_rows, sum_over_rows
from abreast.kernels.reference.layers import NEGATIVE_SLOPE


def attend(
    x: Tensor, offsets: Tensor, sources: Tensor, source_query: Tensor, own_query: Tensor
) -> Tensor:
    return _Attend.apply(x, offsets, sources, torch.cat([source_query, own_query]))


class _Attend(torch.autograd.Function):
    """`queries` is [2 * heads, width]: those for a source's row, then those for the own row."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Tensor, sources: Tensor, queries: Tensor) -> Tensor:
        count, heads = len(offsets) - 1, len(queries) // 2
        out = buffers.empty(queries.dtype, count, heads, x.shape[1])
        scores, weights = (queries.new_empty(len(sources), heads) for _ in range(2))
        saved = x, offsets, sources, queries, scores, weights
        over_rows(_attend, count, len(sources) * queries.numel(), *saved, out)
        ctx.save_for_backward(*saved)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, offsets, sources, queries, scores, weights = ctx.saved_tensors
        count, heads, width = gradient.shape
        gradient = gradient.contiguous()
        to_scores, to_own_scores = torch.empty_like(scores), scores.new_zeros(count, heads)
        arguments = x, offsets, sources, scores, weights, gradient, to_scores, to_own_scores
        work = len(sources) * queries.numel()
        to_queries = sum_over_rows(_attend_backward, count, work, *arguments)
        if not ctx.needs_input_grad[0]:
            return None, None, None, to_queries
        # A row acts through the sums that it is in, one for each edge and head...
        by_source, destinations, edges = transpose(offsets, sources, len(x))
        sums = (destinations[:, None] * heads + torch.arange(heads)).flatten()
        to_x = weighted_sums(
            gradient.view(count * heads, width), by_source * heads, sums, weights[edges].flatten()
        )
        # ...and through its products with the queries.
        as_source = weighted_sums(to_scores, by_source, edges, scores.new_ones(len(edges)))
        as_own = torch.zeros_like(as_source).index_add_(0, sources[offsets[:-1]], to_own_scores)
        return to_x.addmm_(torch.cat([as_source, as_own], 1), queries), None, None, to_queries


@compiled
def _dot(x: Array, row: int, vectors: Array, vector: int) -> Any:
    total = vectors.dtype.type(0)
    for channel in range(x.shape[1]):
        total += real(x[row, channel]) * vectors[vector, channel]
    return total


@compiled
def _add_row(x: Array, row: int, factor: Any, totals: Array, total: int) -> None:
    for channel in range(x.shape[1]):
        totals[total, channel] += factor * real(x[row, channel])


@compiled
def _attend(
    start: int,
    stop: int,
    x: Array,
    offsets: Array,
    sources: Array,
    queries: Array,
    scores: Array,
    weights: Array,
    out: Array,
) -> None:
    heads, own_type = out.shape[1], out.dtype.type
    sums = out.reshape(len(out) * heads, x.shape[1])
    for i in range(start, stop):
        edges = range(offsets[i], offsets[i + 1])
        for edge in edges:
            prefetch_ahead(x, sources, edge)
            for head in range(heads):
                scores[edge, head] = _dot(x, sources[edge], queries, head)
        for head in range(heads):
            own_score = _dot(x, sources[offsets[i]], queries, heads + head)
            highest, total = own_type(-np.inf), own_type(0)
            for edge in edges:
                score = scores[edge, head] + own_score
                scores[edge, head] = max(score, score * own_type(NEGATIVE_SLOPE))
                highest = max(highest, scores[edge, head])
            for edge in edges:
                weights[edge, head] = np.exp(scores[edge, head] - highest)
                total += weights[edge, head]
            for edge in edges:
                weights[edge, head] /= total
            for channel in range(x.shape[1]):
                sums[i * heads + head, channel] = 0
        for edge in edges:
            for head in range(heads):
                _add_row(x, sources[edge], weights[edge, head], sums, i * heads + head)


@compiled
def _attend_backward(
    start: int,
    stop: int,
    x: Array,
    offsets: Array,
    sources: Array,
    scores: Array,
    weights: Array,
    gradient: Array,
    to_scores: Array,
    to_own_scores: Array,
) -> Array:
    """Fill in the gradients of the scores before LeakyReLU; return the queries' from these rows."""
    heads, own_type = gradient.shape[1], gradient.dtype.type
    to_sums = gradient.reshape(len(gradient) * heads, x.shape[1])
    to_queries = np.zeros((2 * heads, x.shape[1]), gradient.dtype)
    for i in range(start, stop):
        edges = range(offsets[i], offsets[i + 1])
        for edge in edges:
            prefetch_ahead(x, sources, edge)
            for head in range(heads):
                to_scores[edge, head] = _dot(x, sources[edge], to_sums, i * heads + head)
        for head in range(heads):
            mean = own_type(0)
            for edge in edges:
                mean += weights[edge, head] * to_scores[edge, head]
            for edge in edges:
                slope = own_type(1 if scores[edge, head] > 0 else NEGATIVE_SLOPE)
                to_scores[edge, head] = (to_scores[edge, head] - mean) * weights[edge, head] * slope
                to_own_scores[i, head] += to_scores[edge, head]
            _add_row(x, sources[offsets[i]], to_own_scores[i, head], to_queries, heads + head)
        for edge in edges:
            for head in range(heads):
                _add_row(x, sources[edge], to_scores[edge, head], to_queries, head)
    return to_queries
