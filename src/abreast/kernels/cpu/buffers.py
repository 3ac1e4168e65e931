"""Memory for kernels' large results, reused from step to step.

Batches differ a little in size, so the system allocator either maps each result afresh and takes
a page fault for every 4 kB, or keeps freed blocks that are just too small for the next one.
"""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from abreast.kernels.cpu.compiling import Array

SMALLEST_KEPT = 2**22  # bytes
MOST_KEPT = 12
HEADROOM = 1.125

_idle: deque[Array] = deque(maxlen=MOST_KEPT)  # atomic at both ends, so it needs no lock


def empty(dtype: torch.dtype, *shape: int) -> Tensor:
    """Like `torch.empty`. The memory is kept for reuse once no tensor refers to it."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_KEPT:
        return torch.empty(shape, dtype=dtype)
    block = _idle_block(size)
    lease = block[:size]
    weakref.finalize(lease, _idle.append, block)
    return torch.from_numpy(lease).view(dtype).view(shape).detach()


def _idle_block(size: int) -> Array:
    for _ in range(len(_idle)):
        try:
            block = _idle.popleft()
        except IndexError:  # another thread took the last
            break
        if size <= len(block) <= 2 * size:
            return block
        _idle.append(block)
    # Mapped, so that a dropped block goes back to the system and leaves no hole in the heap.
    try:
        memory = mmap.mmap(-1, int(size * HEADROOM), mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def release() -> None:
    """Give the idle memory back."""
    _idle.clear()
