"""Starting Triton kernels, and the pieces that they share.

Loops over loaded bounds use `while`, because Triton 3.6's interpreter fails on such a `range`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from abreast import keys

WIDEST_TILE = 128  # channels that one program takes
VALUES_PER_TILE = 1024
GOLDEN, MIX_1, MIX_2 = map(tl.constexpr, (keys.GOLDEN, keys.MIX_1, keys.MIX_2))
CHANNEL_STEP = tl.constexpr(keys.CHANNEL_STEP)
CHANNEL_MIX_1, CHANNEL_MIX_2 = map(tl.constexpr, (keys.CHANNEL_MIX_1, keys.CHANNEL_MIX_2))


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the current stream. Tensors that it writes must be contiguous already."""
    if all(grid):
        kernel[grid](
            *(a.detach().contiguous() if isinstance(a, Tensor) else a for a in arguments),
            **constants,
        )


def tile(width: int) -> tuple[int, int]:
    """The rows and channels of a tile."""
    channels = min(WIDEST_TILE, max(16, triton.next_power_of_2(width)))
    return VALUES_PER_TILE // channels, channels


def over_runs(kernel: Any, runs: int, width: int, *arguments: Any, **constants: Any) -> None:
    """A program for each run of edges and each tile of channels. It takes ROWS edges at a time."""
    rows, channels = tile(width)
    grid = runs, triton.cdiv(width, channels)
    launch(kernel, grid, *arguments, WIDTH=width, ROWS=rows, CHANNELS=channels, **constants)


def over_tiles(kernel: Any, rows: int, width: int, *arguments: Any, **constants: Any) -> None:
    """A program for each tile of [rows, width]. The kernel's first argument is `rows`."""
    over_runs(kernel, triton.cdiv(rows, tile(width)[0]), width, rows, *arguments, **constants)


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type that sums of this one are kept in."""
    return torch.promote_types(dtype, torch.float32)


@triton.jit
def own_row():
    """This program's run or tile, in 64 bits, as every address that follows from it then is."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def own_channels(CHANNELS: tl.constexpr):
    return tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)


@triton.jit
def load_rows(x, rows, wanted, channels, WIDTH: tl.constexpr, REAL: tl.constexpr):
    """[rows, channels] of a table, with zeros outside it and in rows that aren't `wanted`."""
    inside = wanted[:, None] & (channels < WIDTH)[None, :]
    return tl.load(x + rows[:, None] * WIDTH + channels[None, :], inside, other=0.0).to(REAL)


@triton.jit
def store_rows(x, rows, wanted, channels, values, WIDTH: tl.constexpr):
    inside = wanted[:, None] & (channels < WIDTH)[None, :]
    tl.store(x + rows[:, None] * WIDTH + channels[None, :], values.to(x.dtype.element_ty), inside)


@triton.jit
def add_to_rows(x, rows, wanted, channels, values, WIDTH: tl.constexpr):
    inside = wanted[:, None] & (channels < WIDTH)[None, :]
    tl.atomic_add(x + rows[:, None] * WIDTH + channels[None, :], values, inside, sem="relaxed")


@triton.jit
def load_row(x, row, channels, WIDTH: tl.constexpr, REAL: tl.constexpr):
    return tl.load(x + row * WIDTH + channels, channels < WIDTH, other=0.0).to(REAL)


@triton.jit
def number(key, index):
    """`keys.numbers`. Both arguments are unsigned 64-bit tensors."""
    x = (index + 1) * tl.full((), GOLDEN, tl.uint64) + key
    x = (x ^ (x >> 30)) * tl.full((), MIX_1, tl.uint64)
    x = (x ^ (x >> 27)) * tl.full((), MIX_2, tl.uint64)
    return x ^ (x >> 31)


@triton.jit
def channel_draws(row_numbers, channels):
    """[rows, channels] draws of 32 bits."""
    low, high = row_numbers.to(tl.uint32)[:, None], (row_numbers >> 32).to(tl.uint32)[:, None]
    x = low + channels.to(tl.uint32)[None, :] * tl.full((), CHANNEL_STEP, tl.uint32)
    x = (x ^ (x >> 16)) * tl.full((), CHANNEL_MIX_1, tl.uint32) + high
    return (x ^ (x >> 15)) * tl.full((), CHANNEL_MIX_2, tl.uint32)
