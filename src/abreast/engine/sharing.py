"""Evaluation shared among the ranks. Every id is computed once: nothing is padded or dropped."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import TypeVar

import torch
from torch import Tensor

from abreast import files
from abreast.engine.devices import moved
from abreast.errors import RunError
from abreast.progress import Progress
from abreast.world import World

LARGEST_COPIED_TABLE, LARGEST_PRIVATE_TABLE = 2**23, 2**30  # bytes
FEWEST_CHUNKS_SHOWN = 8

Batch = TypeVar("Batch")
Compute = Callable[[Tensor], Tensor]  # some ids, perhaps none -> their rows, in order


class Sharing:
    """Every rank must make the same calls with the same ids."""

    def __init__(self, world: World, progress: Progress) -> None:
        self._world, self._progress = world, progress

    def to_device(self, batch: Batch) -> Batch:
        return moved(batch, self._world.device)

    def map_rows(self, compute: Compute, ids: Tensor, chunk: int) -> Tensor:
        """The rows of all `ids`, in their order, on every rank's CPU. For final outputs.

        An id may have any number of rows.
        """
        parts = [rows.cpu() for _, rows in self._own_rows(compute, ids, chunk)]
        return self._world.concatenate(torch.cat(parts))

    def map_table(self, compute: Compute, ids: Tensor, chunk: int) -> Tensor:
        """Like `map_rows`, but ranks map one copy of a large table, which may exceed RAM.

        Each id must have one row.
        """
        sample = compute(ids[:0])
        shape = len(ids), *sample.shape[1:]
        size, is_alone = math.prod(shape) * sample.itemsize, self._world.size == 1
        if size <= LARGEST_COPIED_TABLE:
            return self.map_rows(compute, ids, chunk)
        if is_alone and size <= LARGEST_PRIVATE_TABLE:
            table = torch.empty(shape, dtype=sample.dtype)
        else:
            table = self._mapped(math.prod(shape), sample.dtype).view(shape)
        for start, rows in self._own_rows(compute, ids, chunk):
            table[start : start + len(rows)] = rows
        self._world.barrier()
        return table

    def _own_rows(self, compute: Compute, ids: Tensor, chunk: int) -> Iterator[tuple[int, Tensor]]:
        share = self._world.share(len(ids))
        chunks = ids[share].split(chunk)  # one empty chunk if the share is empty
        for index, some_ids in enumerate(chunks):
            yield share.start + index * chunk, compute(some_ids)
            if len(chunks) >= FEWEST_CHUNKS_SHOWN:
                self._progress.advance("Evaluating", index + 1, len(chunks))

    def _mapped(self, values: int, dtype: torch.dtype) -> Tensor:
        world = self._world
        with ExitStack() as stack:
            own = stack.enter_context(_scratch_file(values * dtype.itemsize)) if world.leads else ""
            table = torch.from_file(world.leaders_text(own), shared=True, size=values, dtype=dtype)
            world.barrier()
        return table


@contextmanager
def _scratch_file(size: int) -> Iterator[str]:
    """A path that this machine's processes can map for now. The space lasts while they do."""
    folder = files.cache_folder("scratch")
    # On Linux it never has a name, so that even a killed job leaves nothing behind.
    is_nameless = sys.platform == "linux"
    with (TemporaryFile if is_nameless else NamedTemporaryFile)(dir=folder) as file:
        path = f"/proc/{os.getpid()}/fd/{file.fileno()}" if is_nameless else file.name
        try:
            files.reserve(Path(path), size)
        except OSError as error:
            raise RunError(
                f"{folder}: can't hold a layer of {size / 1e9:.1f} GB ({error.strerror}).\n"
                "Free some space, or set ABREAST_CACHE to a folder on a larger disk."
            ) from None
        yield path
