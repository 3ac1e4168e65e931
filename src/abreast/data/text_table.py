"""Tables in CSV and its kin. Arrow parses stretches of tidy lines, and Python any others."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from abreast.data import headers
from abreast.data.tables import Chunk, Table
from abreast.data.text import LONGEST_LINE, text_lines
from abreast.errors import InputError

MOST_COLUMNS = 100_000
CHARACTERS_PER_CHUNK = 2**22
Record = tuple[int, list[str]]  # the number of its first line, and its cells


class TextTable(Table):
    row_word = "line"

    def __init__(self, path: Path, expected: headers.Expected) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        self.path = path
        top = list(itertools.islice(text_lines(path), headers.LINES_SEARCHED))
        self.lines_above_header, self._delimiter = headers.first_row(top, expected)
        self.suggests_decimal_comma = self._delimiter == ";"
        lines = itertools.islice(text_lines(path), self.lines_above_header, None)
        found, self._lines_skipped = self._records(
            [next(lines, "")], lines, self.lines_above_header
        )
        if not found:
            raise InputError(f"{path}: is empty.\nGive a header line, and then the rows.")
        header = found[0][1]
        while len(header) > 1 and not header[-1].strip():
            header.pop()
        if len(header) > MOST_COLUMNS:
            raise InputError(
                f"{path}: has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}.\n"
                "Check its line ends, or save the features as one list column in Parquet."
            )
        self.columns = [name.strip() or f"column {i}" for i, name in enumerate(header, 1)]
        self._longest, self._needed_cells = max(map(len, top)), 0
        self.above = [
            headers.cells_of(line, self._delimiter) for line in top[: self.lines_above_header]
        ]

    def read_rows_from(self, line: int, needed_cells: int = 0) -> None:
        """There is no header. If only the first `needed_cells` matter, rows may be ragged."""
        self.lines_above_header = self._lines_skipped = line
        self.has_header, self._needed_cells = False, needed_cells
        self.columns = [f"column {i}" for i in range(1, len(self.columns) + 1)]

    def read_lines_as_cells(self) -> None:
        """For a plain list, whose items may hold commas and spaces."""
        self._delimiter, self.columns = "\x1f", [""]
        self.read_rows_from(0)

    def chunks(self, columns: Sequence[int], rows: int) -> Iterator[Chunk]:
        done, rows = self._lines_skipped, max(1, min(rows, CHARACTERS_PER_CHUNK // self._longest))
        lines = itertools.islice(text_lines(self.path), done, None)
        while block := list(itertools.islice(lines, rows)):
            if (cells := self._tidy(block, columns)) is not None:
                yield Chunk(np.arange(len(block)) + done + 1, cells, {})
                done += len(block)
                continue
            records, done = self._records(block, lines, done)
            if records := [r for r in records if not _is_comment(r[1], len(self.columns))]:
                yield self._chunk(records, columns)

    def _tidy(self, block: list[str], columns: Sequence[int]) -> list[pa.Array] | None:
        """These columns, if every line is one whole row that Python would read in the same way."""
        text = "".join(block)
        if text.count('"') % 2 or ' "' in text or "\n#" in text or text.startswith(("#", "\ufeff")):
            return None
        if self._delimiter == headers.SPACES and any(s in text for s in ("  ", "\t", " \n")):
            return None
        names, content = [str(i) for i in range(len(self.columns))], text.encode(errors="replace")
        wanted = list(dict.fromkeys(names[column] for column in (0, *columns)))
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    column_names=names, block_size=len(content) + 1, use_threads=False
                ),
                arrow_csv.ParseOptions(delimiter=self._delimiter),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
            may_be_blank = compute.any(compute.equal(compute.utf8_trim_whitespace(table[0]), ""))
            if len(table) == len(block) and not may_be_blank.as_py():
                return [table[names[column]].combine_chunks() for column in columns]
        return None

    def _records(
        self, block: list[str], later: Iterator[str], done: int
    ) -> tuple[list[Record], int]:
        """The rows that start in `block`, which `done` lines precede, and the lines then read."""
        lines = (line if line.strip() else "\n" for line in itertools.chain(block, later))
        if self._delimiter == headers.SPACES:
            lines = (line.replace("\t", " ") for line in lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        records = []
        while reader.line_num < len(block):
            number = done + reader.line_num + 1
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"{self.path}, line {number}: isn't valid CSV ({error}).\n"
                    "Check the quotation marks on this line."
                ) from None
            if cells and (self.keeps_empty_rows or cells[0].strip() or "".join(cells).strip()):
                records.append((number, cells))
        return records, done + reader.line_num

    def _chunk(self, records: list[Record], columns: Sequence[int]) -> Chunk:
        width = len(self.columns)
        standard = "the header" if self.has_header else "the first row"
        malformed = {
            place: f"has {len(cells)} cell{'s' * (len(cells) > 1)}, but {standard} has {width}"
            for place, (_, cells) in enumerate(records)
            if len(cells) < (self._needed_cells or width)
            or (not self._needed_cells and "".join(cells[width:]).strip())
        }
        padded = (cells + [""] * (width - len(cells)) for _, cells in records)
        by_column = list(zip(*padded, strict=False)) if columns else []
        cells = [pa.array(by_column[column], pa.string()) for column in columns]
        return Chunk(np.array([number for number, _ in records]), cells, malformed)


def _is_comment(cells: list[str], width: int) -> bool:
    """A row may also just start with an id such as #12."""
    if cells[0] == "#" or cells[0].startswith("# "):
        return len(cells) != width or not any(cells[1:])
    return cells[0].startswith("#") and width > 1 and not any(cells[1:])
