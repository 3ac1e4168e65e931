"""Users' tables, read a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from abreast.data.headers import is_named
from abreast.errors import InputError

MOST_COLUMNS_NAMED = 20
ROWS_PER_SCAN = 2**16


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. Blank rows and comments are not rows."""

    numbers: NDArray[np.int64]  # of each row's line in the file, from 1
    cells: list[pa.Array]  # for each column asked for: text, or Parquet's own types
    malformed: dict[int, str]  # by place in the chunk, what is wrong with a row

    def text(self, column: int) -> pa.Array:
        """A column of `cells`, stripped, with "" where there is nothing."""
        return compute.utf8_trim_whitespace(as_text(self.cells[column]))

    def trusted(self, column: int) -> pa.Array:
        """Its `text`, blank in malformed rows, where a cell may be another column's."""
        if not self.malformed:
            return self.text(column)
        is_malformed = np.isin(np.arange(len(self.numbers)), list(self.malformed))
        return compute.if_else(is_malformed, "", self.text(column))


class Table(ABC):
    path: Path
    columns: list[str]
    row_word: str  # what `Chunk.numbers` count
    has_header = True
    suggests_decimal_comma = False  # as semicolons between cells do
    lines_above_header = 0
    keeps_empty_rows = False  # whether a line of empty cells is a row; a blank line never is

    @abstractmethod
    def chunks(self, columns: Sequence[int], rows: int) -> Iterator[Chunk]:
        """These columns of the whole table, up to `rows` rows at a time."""

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that it has, in any case and spacing."""
        for name in names:
            exact = [i for i, column in enumerate(self.columns) if column == name]
            spelled = name if self.has_header or not name.isdigit() else f"column {name}"
            found = exact or [i for i, other in enumerate(self.columns) if is_named(other, spelled)]
            if len(found) > 1:
                raise InputError(f'{self.path}: has several columns "{name}".\nRename all but one.')
            if found:
                return found[0]
        return None

    def require(self, name: str | tuple[str, ...], flag: str) -> int:
        """The column with this name, or with the first of several that it has."""
        names = (name,) if isinstance(name, str) else name
        if (column := self.find(*names)) is None:
            raise InputError(
                f'{self.path}: has no column "{names[0]}". It has {listed(self.columns)}.\n'
                + (f"Name one with {flag}." if flag else "Add it.")
            )
        return column

    def optional(self, given: str | None, usual: str, flag: str) -> int | None:
        return self.require(given, flag) if given else self.find(usual)

    def header_notes(self) -> list[str]:
        """What the user should know about where the rows were taken to start."""
        line = self.lines_above_header + 1
        if not self.has_header:
            return [f"{self.path.name} has no header: its rows start on line {line}"]
        return [f"The header of {self.path.name} is on line {line}"] if line > 1 else []

    def numbers_of(self, rows: list[int]) -> list[int]:
        """The numbers in the file of some rows, which are in order and counted from 0."""
        found, done = list[int](), 0
        for chunk in self.chunks([], ROWS_PER_SCAN) if rows else ():
            size = len(chunk.numbers)
            found += [int(chunk.numbers[row - done]) for row in rows if 0 <= row - done < size]
            done += size
            if len(found) == len(rows):
                break
        return found


def as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):  # Arrow would write a long id with an exponent
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        is_whole = (np.abs(values) <= 2**53) & (values == np.floor(values))
        wholes = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
        others = compute.if_else(np.isnan(values), "", cells.cast(pa.string()))
        return compute.if_else(is_whole, wholes, others)
    try:
        return cells.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs, raw bytes
        return pa.array(["" if v is None else str(v) for v in cells.to_pylist()], pa.string())


def listed(names: Sequence[str]) -> str:
    rest = len(names) - MOST_COLUMNS_NAMED
    shown = ", ".join(f'"{name[:60]}"' for name in names[:MOST_COLUMNS_NAMED])
    return shown + (f" and {rest:,} more" if rest > 0 else "")
