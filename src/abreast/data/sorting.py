"""Sorting more 64-bit keys than memory holds: sorted runs in a file, then merged."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


class Sorter:
    """It holds about `capacity` keys at a time, however they are distributed."""

    def __init__(self, path: Path, capacity: int) -> None:
        self._path, self._buffer, self._filled = path, np.empty(capacity, np.uint64), 0
        self._bounds = [0]  # of the runs in the file
        path.touch()

    def __len__(self) -> int:
        return self._bounds[-1] + self._filled

    def add(self, keys: Keys) -> None:
        while len(keys):
            taken = min(len(keys), len(self._buffer) - self._filled)
            self._buffer[self._filled : self._filled + taken] = keys[:taken]
            self._filled, keys = self._filled + taken, keys[taken:]
            if self._filled == len(self._buffer):
                self._write_run()

    def _write_run(self) -> None:
        run = self._buffer[: self._filled]
        run.sort()
        with self._path.open("ab") as file:
            file.write(run.data)
        self._bounds, self._filled = [*self._bounds, len(self)], 0

    def in_order(self) -> Iterator[Keys]:
        """All the keys, in parts. Each lasts until the next is asked for."""
        self._write_run()
        if len(self) == 0:
            return
        keys = np.asarray(np.memmap(self._path, np.uint64, "r"))
        runs = np.split(keys, self._bounds[1:-1])
        while runs := [run for run in runs if len(run)]:
            heads = [run[: max(1, len(self._buffer) // len(runs))] for run in runs]
            # No key left behind is below the lowest of the heads' last keys.
            pivot = min(head[-1] for head in heads)
            heads = [head[: head.searchsorted(pivot, "right")] for head in heads]
            count = sum(map(len, heads))
            part = np.concatenate(
                heads, out=self._buffer[:count] if count <= len(self._buffer) else None
            )
            part.sort()
            yield part
            runs = [run[len(head) :] for run, head in zip(runs, heads, strict=True)]
        self._path.unlink()
