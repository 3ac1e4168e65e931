"""How loops are compiled, and the pieces that they share.

Numba notices a change to a loop's own file, but not to what it calls: after editing that, delete
the `__pycache__` folder beside it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from abreast import keys

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE = 64
EDGES_AHEAD = 8  # how far ahead of their use rows are requested from memory


def compiled(loop: Function) -> Function:
    """Compile a serial loop that releases the GIL. Sums may be reordered; NaN stays NaN."""
    settings = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **settings)(loop)
    except RuntimeError:  # neither the install nor the home folder can be written to
        return numba.njit(**settings)(loop)


def _prefetch_signature(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, int32 = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = int32(0), int32(3), int32(1)
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), read, keep_close, data])
        return context.get_dummy_value()

    return numba.void(numba.int64), generate


_prefetch = intrinsic(_prefetch_signature)


def real(value: Any) -> Any:
    """In a loop: an element of a table as a float, where uint16 holds the bits of a float16."""
    raise NotImplementedError


def _from_float16(value: Any) -> Any:
    # By shifts, because not every processor has an instruction for it.
    u32, bits = np.uint32, np.uint32(value)
    moved = u32((bits & u32(0x8000)) << u32(16)) | u32((bits & u32(0x7FFF)) << u32(13))
    is_finite = (bits & u32(0x7C00)) != u32(0x7C00)
    return u32(moved if is_finite else moved | u32(0x7F800000)).view(np.float32) * np.float32(
        2.0**112
    )


def _real_for(value: Any) -> Any:
    def unchanged(value: Any) -> Any:
        return value

    return _from_float16 if value == numba.uint16 else unchanged


overload(real)(_real_for)


@compiled
def prefetch_ahead(x: Array, sources: Array, edge: int) -> None:
    """Start fetching the row that a later edge will read: nearly every one is a cache miss."""
    if edge + EDGES_AHEAD < len(sources):
        start = np.int64(x.ctypes.data) + sources[edge + EDGES_AHEAD] * x.strides[0]
        for address in range(start & -CACHE_LINE, start + x.strides[0], CACHE_LINE):
            _prefetch(address)


@compiled
def prefetch_one(values: Array, place: int) -> None:
    _prefetch(np.int64(values.ctypes.data) + place * values.itemsize)


@compiled
def prefetch_run(values: Array, first: int, count: int) -> None:
    """Start fetching the beginning of `values[first:first + count]`."""
    start = np.int64(values.ctypes.data) + first * values.itemsize
    for address in range(
        start & -CACHE_LINE, start + min(count, 128) * values.itemsize, CACHE_LINE
    ):
        _prefetch(address)


@compiled
def number(key: Any, index: Any) -> np.uint64:
    """`keys.numbers` for one index."""
    x = (np.uint64(index) + np.uint64(1)) * np.uint64(keys.GOLDEN) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(keys.MIX_1)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(keys.MIX_2)
    return x ^ (x >> np.uint64(31))


@compiled
def _channel_draw(row_number: np.uint64, channel: int) -> np.uint32:
    """The 32-bit draw of one channel. Numba widens every result, so each is narrowed again."""
    u32 = np.uint32
    x = u32(u32(row_number) + u32(channel) * u32(keys.CHANNEL_STEP))
    x = u32(u32(x ^ (x >> u32(16))) * u32(keys.CHANNEL_MIX_1) + u32(row_number >> np.uint64(32)))
    return u32(u32(x ^ (x >> u32(15))) * u32(keys.CHANNEL_MIX_2))


@compiled
def masked(value: Any, sign: Any, row_number: np.uint64, channel: int, rule: Any) -> Any:
    """`value` times the gain, or zero if its channel is dropped or ReLU cuts `sign` off."""
    drop_below, gain, relu = rule
    zero = np.float32(0)
    is_off = (_channel_draw(row_number, channel) < drop_below) | (relu & (sign <= zero))
    return zero if is_off else value * gain
