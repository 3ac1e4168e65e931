"""GIN's message passing on the CPU. Messages are recomputed for the gradient, never stored."""

from typing import Any

import torch
from torch import Tensor

from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.aggregation import transpose
from abreast.kernels.cpu.compiling import Array, compiled
from abreast.kernels.cpu.threads import over_rows


def pass_messages(
    x: Tensor, own_weight: Tensor, table: Tensor, offsets: Tensor, sources: Tensor, kinds: Tensor
) -> Tensor:
    return _PassMessages.apply(x, own_weight, table, offsets, sources, kinds)


class _PassMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *others: Tensor) -> Tensor:
        ctx.save_for_backward(x, *others)
        out, edges = buffers.empty(x.dtype, *x.shape), len(others[-1])
        over_rows(_pass_messages, len(x), (len(x) + edges) * x.shape[1], x, *others, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, own_weight, table, offsets, sources, kinds = ctx.saved_tensors
        gradient, work = gradient.contiguous(), len(sources) * x.shape[1]
        to_x = torch.mul(gradient, own_weight, out=buffers.empty(x.dtype, *x.shape))
        to_table = torch.zeros_like(table)
        # A message is symmetric in its two terms, so one loop gives the gradient of each.
        for term, rows, other, other_rows, out in (
            (x, sources, table, kinds, to_x),
            (table, kinds, x, sources, to_table),
        ):
            grouped = transpose(offsets, rows, len(term))
            over_rows(
                _add_passed, len(term), work, term, other, other_rows, *grouped, gradient, out
            )
        to_own_weight = torch.dot(gradient.flatten(), x.flatten())[None]
        return to_x, to_own_weight, to_table, None, None, None


@compiled
def _pass_messages(
    start: int,
    stop: int,
    x: Array,
    own_weight: Array,
    table: Array,
    offsets: Array,
    sources: Array,
    kinds: Array,
    out: Array,
) -> None:
    own, zero = own_weight[0], out.dtype.type(0)
    for i in range(start, stop):
        for channel in range(x.shape[1]):
            out[i, channel] = own * x[i, channel]
        for edge in range(offsets[i], offsets[i + 1]):
            j, kind = sources[edge], kinds[edge]
            for channel in range(x.shape[1]):
                message = x[j, channel] + table[kind, channel]
                out[i, channel] += zero if message <= zero else message


@compiled
def _add_passed(
    start: int,
    stop: int,
    term: Array,
    other: Array,
    other_rows: Array,
    offsets: Array,
    destinations: Array,
    edges: Array,
    gradient: Array,
    out: Array,
) -> None:
    """Add to each row of `out` the gradients of those of its messages that ReLU let through."""
    zero = out.dtype.type(0)
    for row in range(start, stop):
        for place in range(offsets[row], offsets[row + 1]):
            i, other_row = destinations[place], other_rows[edges[place]]
            for channel in range(term.shape[1]):
                message, passed = (
                    term[row, channel] + other[other_row, channel],
                    gradient[i, channel],
                )
                out[row, channel] += zero if message <= zero else passed
