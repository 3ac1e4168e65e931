"""Running serial work on all the threads that PyTorch may use, which take pieces as they come free.

Numba's own parallel loops abort the process under its default threading layer when two threads
enter them, as the prefetcher and the training loop would.
"""

import ctypes
import functools
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from abreast.kernels.cpu.compiling import Array
from abreast.world import even_part

Result = TypeVar("Result")

SMALLEST_PIECE = 250_000  # values touched; below this, sharing costs more than it saves
PIECES_PER_THREAD = 4  # so that a hub or a busy core holds up only a small part


def as_array(tensor: torch.Tensor) -> Array:
    """Numba has no float16, so that becomes its bits, for `real` to read."""
    array = tensor.contiguous().numpy(force=True)
    return array.view("uint16") if tensor.dtype == torch.float16 else array


def over_rows(loop: Callable[..., Result], rows: int, work: int, *arguments: Any) -> list[Result]:
    """Call `loop(start, stop, *arguments)` on pieces of `range(rows)`; return results in order.

    `work` is about how many values the whole loop touches. Tensors are passed as arrays, and the
    loop must not call PyTorch.
    """
    arguments = tuple(as_array(a) if isinstance(a, torch.Tensor) else a for a in arguments)
    threads = torch.get_num_threads()
    count = min(rows, work // SMALLEST_PIECE, threads * PIECES_PER_THREAD)
    if threads == 1 or count < 2:
        return [loop(0, rows, *arguments)]

    def run(index: int) -> Result:
        piece = even_part(rows, count, index)
        return loop(piece.start, piece.stop, *arguments)

    if openmp := _openmp():
        return _on_openmp_threads(openmp, run, count, threads)
    return list(_pool(os.getpid(), threads).map(run, range(count)))


def sum_over_rows(
    loop: Callable[..., Array], rows: int, work: int, *arguments: Any
) -> torch.Tensor:
    """`over_rows` for a loop that returns a sum over its rows. Pieces are added in order."""
    return torch.from_numpy(functools.reduce(operator.add, over_rows(loop, rows, work, *arguments)))


def over_chunks(operation: Callable[[slice], Result], rows: int, chunk: int) -> list[Result]:
    """Run PyTorch operations on chunks of `range(rows)`, each on one thread, without gradients.

    PyTorch itself gives every thread an equal part and then waits for the slowest, which wastes
    much of a step while a loader is using one of the cores.
    """
    chunks = [slice(start, start + chunk) for start in range(0, rows, chunk)]
    threads, detached = torch.get_num_threads(), torch.no_grad()(operation)
    if threads == 1 or len(chunks) < 2 * threads:
        return [detached(chunk) for chunk in chunks]
    # Not on OpenMP's threads: inside a parallel region, oneDNN waits for peers that never come.
    return list(_pool(os.getpid(), threads).map(detached, chunks))


def use_one_thread() -> None:
    """Keep the calling thread's operations and kernels on that thread."""
    # PyTorch has a count for each thread, which it overwrites when the thread first asks for it.
    torch.get_num_threads()
    torch.set_num_threads(1)


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A pool for each process, because threads don't survive a fork."""
    return ThreadPoolExecutor(threads, "abreast-kernel", initializer=use_one_thread)


def _on_openmp_threads(
    openmp: ctypes.CDLL, run: Callable[[int], Result], count: int, threads: int
) -> list[Result]:
    """PyTorch's own threads spin between its operations, so others would fight them for cores."""
    results: dict[int, Result] = {}
    errors: list[Exception] = []
    waiting = iter(range(count))

    def take_pieces(_: object = None) -> None:
        try:
            for index in waiting:
                results[index] = run(index)
        except Exception as error:
            errors.append(error)

    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(take_pieces)
    try:
        openmp.GOMP_parallel_start(callback, None, threads)
        take_pieces()  # not through the callback, which would swallow a Ctrl-C
    finally:
        openmp.GOMP_parallel_end()
    if errors:
        raise errors[0]
    return [results[index] for index in range(count)]


@functools.cache
def _openmp() -> ctypes.CDLL | None:
    """The OpenMP runtime that PyTorch is linked to, if it has GNU's entry points."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if hasattr(library, "GOMP_parallel_start") else None
