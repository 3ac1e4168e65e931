"""Evaluation shared among the ranks. Every id is computed once: nothing is padded or dropped."""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from abreast import files
from abreast.engine.devices import moved
from abreast.progress import Progress
from abreast.world import World

LARGEST_PRIVATE_TABLE = 2**30  # bytes
FEWEST_CHUNKS_SHOWN = 8

Batch = TypeVar("Batch")
Compute = Callable[[Tensor], Tensor]  # some ids, perhaps none -> a row for each


class Sharing:
    """Every rank must make the same calls with the same ids."""

    def __init__(self, world: World, progress: Progress) -> None:
        self._world, self._progress = world, progress

    def to_device(self, batch: Batch) -> Batch:
        return moved(batch, self._world.device)

    def map_rows(self, compute: Compute, ids: Tensor, chunk: int) -> Tensor:
        """The rows of all `ids`, in their order, on every rank's CPU. For final outputs."""
        parts = [rows.cpu() for _, rows in self._own_rows(compute, ids, chunk)]
        return self._world.concatenate(torch.cat(parts))

    def map_table(self, compute: Compute, ids: Tensor, chunk: int) -> Tensor:
        """Like `map_rows`, but all ranks share one mapped copy, which may exceed the memory."""
        sample = compute(ids[:0])
        table = self._table((len(ids), *sample.shape[1:]), sample.dtype)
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

    def _table(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        world, values = self._world, math.prod(shape)
        if world.size == 1 and values * dtype.itemsize <= LARGEST_PRIVATE_TABLE:
            return torch.empty(shape, dtype=dtype)
        path = files.cache_folder("scratch") / world.leaders_text(secrets.token_hex(8))
        try:
            if world.leads:
                files.reserve(path, values * dtype.itemsize)
            world.barrier()
            table = torch.from_file(str(path), shared=True, size=values, dtype=dtype)
            world.barrier()
        finally:
            # The mappings outlive the name, so the space returns however the job ends.
            if world.leads:
                path.unlink(missing_ok=True)
        return table.view(shape)
