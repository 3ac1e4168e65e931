"""Evaluation shared among the ranks. Every id is computed once: nothing is padded or dropped."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from abreast.engine.recipe import Recipe
from abreast.engine.shared_memory import on_disk
from abreast.engine.transfer import moved
from abreast.progress import Progress
from abreast.world import BYTES_PER_MESSAGE, World, even_part

LARGEST_COPIED_TABLE, LARGEST_PRIVATE_TABLE = 2**23, 2**30  # bytes
FEWEST_CHUNKS_SHOWN = 8

Batch = TypeVar("Batch")
Compute = Callable[[Tensor], Tensor]  # some ids, perhaps none -> their rows, in order


def never_empty(compute: Compute, some_id: Tensor) -> Compute:
    """For a user's function, which may fail on no ids. `some_id` [1] shows it the rows' shape."""
    return lambda ids: compute(ids) if len(ids) else compute(some_id)[:0]


class Sharing:
    """Every rank must make the same calls with the same ids."""

    def __init__(self, world: World, progress: Progress) -> None:
        self._world, self._progress = world, progress

    def to_device(self, batch: Batch) -> Batch:
        return moved(batch, self._world.device)

    def as_in_training(self, recipe: Recipe) -> int:
        """How many examples a rank holds at once in a step, which is known to fit in memory."""
        return math.ceil(recipe.batch_size / max(recipe.micro_batches, self._world.size))

    def map_rows(self, compute: Compute, ids: Tensor, chunk: int) -> Tensor:
        """The rows of all `ids`, in their order, on every rank's CPU. For final outputs.

        An id may have any number of rows.
        """
        parts = [rows.cpu() for _, rows in self._own_rows(compute, ids, chunk)]
        return self._world.concatenate(torch.cat(parts))

    def map_table(self, compute: Compute, ids: Tensor, chunk: int) -> Tensor:
        """Like `map_rows`, but a machine maps one copy of a large table, which may exceed RAM.

        Each id must have one row.
        """
        sample = compute(ids[:0])
        shape = torch.Size([len(ids), *sample.shape[1:]])
        size, machine = shape.numel() * sample.itemsize, self._world.machine
        if size <= LARGEST_COPIED_TABLE:
            return self.map_rows(compute, ids, chunk)
        if machine.size == 1 and size <= LARGEST_PRIVATE_TABLE:
            table = torch.empty(shape, dtype=sample.dtype)
        else:
            table = on_disk(shape, sample.dtype, machine)
        for start, rows in self._own_rows(compute, ids, chunk):
            table[start : start + len(rows)] = rows
        if self._world.spans_machines:
            self._fill_from_other_machines(table)
        self._world.barrier()
        return table

    def _fill_from_other_machines(self, table: Tensor) -> None:
        world = self._world
        local = range(world.rank - world.machine.rank, world.size)[: world.machine.size]
        for source in range(world.size):
            share = table[even_part(len(table), world.size, source)]
            for part in share.split(max(1, BYTES_PER_MESSAGE // table[0].nbytes)):
                rows = world.broadcast(
                    source, part if source == world.rank else part.new_empty(part.shape)
                )
                if source not in local and world.machine.leads:
                    part.copy_(rows)

    def _own_rows(self, compute: Compute, ids: Tensor, chunk: int) -> Iterator[tuple[int, Tensor]]:
        share = self._world.share(len(ids))
        chunks = ids[share].split(chunk)  # one empty chunk if the share is empty
        for index, some_ids in enumerate(chunks):
            yield share.start + index * chunk, compute(some_ids)
            if len(chunks) >= FEWEST_CHUNKS_SHOWN:
                self._progress.advance("Evaluating", index + 1, len(chunks))
