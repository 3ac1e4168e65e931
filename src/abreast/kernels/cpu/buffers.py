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

SMALLEST_KEPT = 2**22  # bytes
MOST_KEPT = 12
HEADROOM = 1.125

_idle: deque[mmap.mmap] = deque(maxlen=MOST_KEPT)  # its methods are atomic, so it needs no lock


def empty(dtype: torch.dtype, *shape: int) -> Tensor:
    """Like `torch.empty`. The memory is kept for reuse once no tensor refers to it."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_KEPT:
        return torch.empty(shape, dtype=dtype)
    block = _idle_block(size)
    lease = np.frombuffer(block, np.uint8, size)
    weakref.finalize(lease, _idle.append, block)
    return torch.from_numpy(lease).view(dtype).view(shape).detach()


def _idle_block(size: int) -> mmap.mmap:
    # The tightest fit, or larger results would find their blocks taken and get more.
    for block in sorted((b for b in _idle.copy() if size <= len(b) <= 2 * size), key=len):
        with suppress(ValueError):  # another thread has just taken it
            _idle.remove(block)
            return block
    # Mapped, so that a dropped block goes back to the system and leaves no hole in the heap.
    try:
        memory = mmap.mmap(-1, int(size * HEADROOM), mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError from None
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def release() -> None:
    """Give the idle memory back."""
    _idle.clear()
