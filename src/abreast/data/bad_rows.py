"""The rows of a table that can't be used, gathered so that they are reported together."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from abreast.data.tables import Table
from abreast.errors import InputError

MOST_LISTED = 50
CORRECT_OR_SKIP = "Correct them, or pass --on-bad-rows skip."


class BadRows:
    """Rows are counted from 0, and each keeps its first reason. Only the first few have one."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._is_bad = np.zeros(0, bool)
        self._reasons: dict[int, str] = {}

    def __len__(self) -> int:
        return int(np.count_nonzero(self._is_bad))

    def add(self, row: int, reason: str) -> None:
        self.add_all(np.array([row]), lambda _: reason)

    def add_all(self, rows: NDArray[np.integer], reason: Callable[[int], str]) -> None:
        """`rows` are in order. `reason` is asked only about those that may be listed."""
        if len(rows) == 0:
            return
        if rows[-1] >= len(self._is_bad):
            self._is_bad = np.pad(self._is_bad, (0, 2 * rows[-1] + 1 - len(self._is_bad)))
        self._is_bad[rows] = True
        reasons = {row: reason(row) for row in rows[:MOST_LISTED].tolist()} | self._reasons
        self._reasons = dict(sorted(reasons.items())[:MOST_LISTED])

    def others(self, rows: int) -> NDArray[np.bool_]:
        """A mask of the good ones among all `rows`."""
        return ~np.pad(self._is_bad[:rows], (0, max(0, rows - len(self._is_bad))))

    def report(self, rows: int, skips: bool, fix: str = CORRECT_OR_SKIP) -> list[str]:
        """Refuse the table if it has any, or if it `skips` them return the lines that say so."""
        numbers = self._table.numbers_of(list(self._reasons))
        listed = dict(zip(numbers, self._reasons.values(), strict=True))
        return report(self._table, listed, len(self), rows, skips, fix)


def report(
    table: Table, listed: dict[int, str], bad: int, rows: int, skips: bool, fix: str
) -> list[str]:
    """`listed` has the reasons of the first few of `bad` rows, by their numbers in the file."""
    lines = [f"  {table.row_word} {number}: {reason}" for number, reason in listed.items()]
    lines += [f"  and {bad - len(listed):,} more"] * (bad > len(listed))
    if bad and not skips:
        head = f"{table.path}: {bad:,} of {rows:,} rows can't be used."
        raise InputError("\n".join([head, *lines, fix]))
    return [f"Skipped {bad:,} of {rows:,} rows of {table.path.name}:", *lines] if bad else []
