"""Matrices saved as SciPy's compressed sparse rows, read as dense rows or as edges."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data.arrays import Cursor, Rows, not_whole_below, rows_per_chunk
from abreast.errors import InputError

PARTS = ("data", "indices", "indptr", "shape")


class SparseRows(Rows):
    def __init__(self, name: str, data: Rows, indices: Rows, indptr: Rows, shape: Rows) -> None:
        self.name, self._data, self._indices = name, data, indices
        self._offsets, sides = indptr.column("offset").astype(np.int64), shape.column("size")
        is_ordered = self._offsets[:1].tolist() == [0] and (np.diff(self._offsets) >= 0).all()
        if len(sides) != 2 or len(self._offsets) != sides[0] + 1 or not is_ordered:
            raise self._invalid(f"{indptr.name} doesn't fit the shape")
        self.rows, self._columns = int(sides[0]), int(sides[1])
        self.width = self._columns

    def place(self, row: int) -> str:
        return f"{self.name}, row {row}"

    def chunks(self) -> Iterator[NDArray[Any]]:
        for count, rows, columns, values in self._entries(rows_per_chunk(self.width)):
            dense = np.zeros((count, self.width))
            np.add.at(dense, (rows, columns), values)
            yield dense

    def _entries(self, step: int) -> Iterator[tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]]]:
        """For `step` rows at a time: how many, and each entry's row there, column and value."""
        total = int(self._offsets[-1])
        cursors = [Cursor(r, r.chunks(), total, "entries") for r in (self._indices, self._data)]
        for first in range(0, self.rows, step):
            lengths = np.diff(self._offsets[first : first + step + 1])
            columns, values = (cursor.take(int(lengths.sum())).ravel() for cursor in cursors)
            if not_whole_below(columns, self._columns).any():
                raise self._invalid(f"{self._indices.name} has a column outside the shape")
            yield len(lengths), np.arange(len(lengths)).repeat(lengths), columns.astype(int), values

    def _invalid(self, problem: str) -> InputError:
        return InputError(f"{problem}.\nSave the {', '.join(PARTS)} of a matrix in CSR form.")


class SparseEdges(SparseRows):
    """An edge from the row to the column of each entry that isn't zero."""

    def __init__(self, name: str, *parts: Rows) -> None:
        super().__init__(name, *parts)
        self.width = 2

    def place(self, row: int) -> str:
        return f"{self.name}, entry {row}"

    def chunks(self) -> Iterator[NDArray[Any]]:
        first, mean_length = 0, int(self._offsets[-1]) // max(1, self.rows)
        for count, rows, columns, values in self._entries(rows_per_chunk(2 + 2 * mean_length)):
            yield np.stack([first + rows, columns], 1)[values != 0]
            first += count
