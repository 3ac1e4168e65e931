"""Running a serial loop on all the threads that PyTorch may use.

Numba's own parallel loops abort the process under its default threading layer when two threads
enter them, as the prefetcher and the training loop would.
"""

import functools
import operator
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from abreast.kernels.cpu.compiling import Array
from abreast.world import even_part

Result = TypeVar("Result")

SMALLEST_PIECE = 200_000  # values touched; below this, waking a thread costs more than it saves
PIECES_PER_THREAD = 8  # so that a hub or a busy core holds up only a small part


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def over_rows(loop: Callable[..., Result], rows: int, work: int, *arguments: Any) -> list[Result]:
    """Call `loop(start, stop, *arguments)` on pieces of `range(rows)`; return results in order.

    `work` is about how many values the whole loop touches. Tensors are passed as arrays.
    """
    arguments = tuple(as_array(a) if isinstance(a, torch.Tensor) else a for a in arguments)
    threads = torch.get_num_threads()
    pieces = min(rows, work // SMALLEST_PIECE, threads * PIECES_PER_THREAD)
    if threads == 1 or pieces < 2:
        return [loop(0, rows, *arguments)]
    results: dict[int, Result] = {}
    waiting = iter(range(pieces))

    def take_pieces() -> None:
        for piece in waiting:
            part = even_part(rows, pieces, piece)
            results[piece] = loop(part.start, part.stop, *arguments)

    pool = _pool(os.getpid(), threads)
    helpers = [pool.submit(take_pieces) for _ in range(min(threads, pieces) - 1)]
    take_pieces()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[piece] for piece in range(pieces)]


def sum_over_rows(
    loop: Callable[..., Array], rows: int, work: int, *arguments: Any
) -> torch.Tensor:
    """`over_rows` for a loop that returns a sum over its rows. Pieces are added in order."""
    return torch.from_numpy(functools.reduce(operator.add, over_rows(loop, rows, work, *arguments)))


def over_chunks(operation: Callable[[slice], Result], rows: int, chunk: int) -> Iterator[Result]:
    """Run PyTorch operations on chunks of `range(rows)`, each on one thread, without gradients.

    PyTorch itself gives every thread an equal part and then waits for the slowest, which wastes
    much of a step while a loader is using one of the cores.
    """
    chunks = [slice(start, start + chunk) for start in range(0, rows, chunk)]
    threads, detached = torch.get_num_threads(), torch.no_grad()(operation)
    if threads == 1 or len(chunks) < 2 * threads:
        return map(detached, chunks)
    return _pool(os.getpid(), threads).map(detached, chunks)


def use_one_thread() -> None:
    """Keep the calling thread's operations and kernels on that thread."""
    # PyTorch has a count for each thread, which it overwrites when the thread first asks for it.
    torch.get_num_threads()
    torch.set_num_threads(1)


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A pool for each process, because threads don't survive a fork."""
    return ThreadPoolExecutor(threads, "abreast-kernel", initializer=use_one_thread)
