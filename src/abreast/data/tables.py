"""Users' tables with a header, in CSV or Parquet, read as text a chunk at a time."""

import csv
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from abreast.data.text import text_lines, unreadable
from abreast.errors import InputError

DELIMITERS = ",;\t|"
LINES_SEARCHED_FOR_HEADER = 50
MOST_COLUMNS_NAMED = 20


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. Blank rows and comments are not rows."""

    numbers: list[int]  # of each row's line in the file, from 1
    cells: list[Sequence[str]]  # for each column asked for; "" where there is nothing
    malformed: dict[int, str]  # by place in the chunk, what is wrong with a row

    def trusted(self, column: int) -> Sequence[str]:
        """A column of `cells`, blank in malformed rows, where a cell may be another column's."""
        cells = self.cells[column]
        if not self.malformed:
            return cells
        return ["" if place in self.malformed else cell for place, cell in enumerate(cells)]


class Table(ABC):
    path: Path
    columns: list[str]
    row_word: str  # what `Chunk.numbers` count
    lines_above_header = 0
    keeps_empty_rows = False  # whether a line of empty cells is a row; a blank line never is

    @abstractmethod
    def chunks(self, columns: Sequence[int], rows: int) -> Iterator[Chunk]:
        """These columns of the whole table, up to `rows` rows at a time."""

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that it has, in any case and spacing."""
        for name in names:
            exact = [i for i, column in enumerate(self.columns) if column == name]
            found = exact or [i for i, column in enumerate(self.columns) if is_named(column, name)]
            if len(found) > 1:
                raise InputError(f'{self.path}: has several columns "{name}".\nRename all but one.')
            if found:
                return found[0]
        return None

    def require(self, name: str, flag: str) -> int:
        if (column := self.find(name)) is None:
            raise InputError(
                f'{self.path}: has no column "{name}". It has {listed(self.columns)}.\n'
                f"Name one with {flag}."
            )
        return column


def open_table(path: Path, expected: str) -> Table:
    """Open a table whose header should have the column `expected`."""
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    return ParquetTable(path) if is_parquet else TextTable(path, expected)


def plain_name(name: str) -> str:
    """A column's name without the case and spacing that people vary."""
    return re.sub(r"^#|[\s_-]", "", name).casefold()


def is_named(column: str, name: str) -> bool:
    return plain_name(column) == plain_name(name)


def listed(names: Sequence[str]) -> str:
    rest = len(names) - MOST_COLUMNS_NAMED
    shown = ", ".join(f'"{name[:60]}"' for name in names[:MOST_COLUMNS_NAMED])
    return shown + (f" and {rest:,} more" if rest > 0 else "")


class TextTable(Table):
    row_word = "line"

    def __init__(self, path: Path, expected: str) -> None:
        self.path = path
        top = list(itertools.islice(text_lines(path), LINES_SEARCHED_FOR_HEADER))
        self.lines_above_header, self._delimiter = _find_header(top, expected)
        header = next((cells for _, cells in self._records()), None)
        if header is None:
            raise InputError(f"{path}: is empty.\nGive a header line, and then the rows.")
        while len(header) > 1 and not header[-1].strip():
            header.pop()
        self.columns = [name.strip() or f"column {i}" for i, name in enumerate(header, 1)]

    def chunks(self, columns: Sequence[int], rows: int) -> Iterator[Chunk]:
        width, records = len(self.columns), itertools.islice(self._records(), 1, None)
        kept = (r for r in records if not _is_comment(r[1], width))
        while part := list(itertools.islice(kept, rows)):
            malformed = {
                place: f"has {len(cells)} cell{'s' * (len(cells) > 1)}, but the header has {width}"
                for place, (_, cells) in enumerate(part)
                if len(cells) < width or "".join(cells[width:]).strip()
            }
            padded = (cells + [""] * (width - len(cells)) for _, cells in part)
            by_column = list(zip(*padded, strict=False)) if columns else []
            yield Chunk([number for number, _ in part], [by_column[i] for i in columns], malformed)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of the header, and of every later row that isn't blank."""
        lines = itertools.islice(text_lines(self.path), self.lines_above_header, None)
        blanked = (line if line.strip() else "\n" for line in lines)
        reader = csv.reader(blanked, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        number = self.lines_above_header + 1
        try:
            for cells in reader:
                if cells and (self.keeps_empty_rows or cells[0].strip() or "".join(cells).strip()):
                    yield number, cells
                number = self.lines_above_header + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {number}: isn't valid CSV ({error}).\n"
                "Check the quotation marks on this line."
            ) from None


def _find_header(lines: list[str], expected: str) -> tuple[int, str]:
    """The index and delimiter of the first line to name `expected`, else of the first of all."""
    # Prose in a title or a comment might name it too, so those readings are tried last.
    plain = [i for i, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    for indices, delimiters in (plain, DELIMITERS), (range(len(lines)), DELIMITERS), (plain, " "):
        for index, delimiter in itertools.product(indices, delimiters):
            if any(is_named(c.strip(' "\n'), expected) for c in lines[index].split(delimiter)):
                return index, delimiter
    return (plain[0], max(DELIMITERS, key=lines[plain[0]].count)) if plain else (0, ",")


def _is_comment(cells: list[str], width: int) -> bool:
    """A row may also just start with an id such as #12."""
    is_prose = cells[0].startswith("# ") and len(cells) != width
    return is_prose or (cells[0].startswith("#") and not any(cells[1:]))


class ParquetTable(Table):
    row_word = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.columns = parquet.read_schema(path).names
        except (pa.ArrowException, OSError) as error:
            raise unreadable(self.path, error) from None

    def chunks(self, columns: Sequence[int], rows: int) -> Iterator[Chunk]:
        names, first = [self.columns[i] for i in columns], 1
        try:
            with parquet.ParquetFile(self.path) as file:
                for batch in file.iter_batches(rows, columns=list(dict.fromkeys(names))):
                    cells = [_as_text(batch[name]) for name in names]
                    yield Chunk(list(range(first, first + len(batch))), cells, {})
                    first += len(batch)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise unreadable(self.path, error) from None


def _as_text(column: pa.Array) -> Sequence[str]:
    try:
        return column.cast(pa.string()).fill_null("").to_pylist()
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs, raw bytes
        return ["" if value is None else str(value) for value in column.to_pylist()]
