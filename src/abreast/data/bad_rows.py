"""The rows of a table that can't be used, gathered so that they are reported together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from abreast.data.tables import Table
from abreast.errors import InputError

MOST_LISTED = 50


class BadRows:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._reasons: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._reasons)

    def add(self, row: int | np.integer, reason: str) -> None:
        """Rows are counted from 0. Each keeps its first reason."""
        self._reasons.setdefault(int(row), reason)

    def others(self, rows: int) -> NDArray[np.bool_]:
        """A mask of the good ones among all `rows`."""
        return ~np.isin(np.arange(rows), list(self._reasons))

    def listing(self, numbers: Sequence[int]) -> list[str]:
        """A line for each, given every row's number in the file."""
        word, rows = self._table.row_word, sorted(self._reasons)[:MOST_LISTED]
        lines = [f"  {word} {numbers[row]}: {self._reasons[row]}" for row in rows]
        return lines + [f"  and {len(self) - len(rows):,} more"] * (len(self) > len(rows))

    def refuse(self, numbers: Sequence[int]) -> None:
        if self._reasons:
            head = f"{self._table.path}: {len(self):,} of {len(numbers):,} rows can't be used."
            fix = "Correct them, or pass --on-bad-rows skip."
            raise InputError("\n".join([head, *self.listing(numbers), fix]))
