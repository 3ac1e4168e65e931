"""A table's features: which columns hold numbers or lists of them, and their values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from abreast.data.bad_rows import BadRows
from abreast.data.cells import MISSING, NUMBER, Spelling, numbers_in
from abreast.data.tables import Chunk, Table, as_text
from abreast.errors import InputError

ROWS_PER_CHUNK, ROWS_SEARCHED_FOR_LISTS = 2**16, 2**8
BRACKETS, BETWEEN_ITEMS = "[]() \t\n", r"[\s,;]+"


@dataclass(frozen=True)
class FeatureColumn:
    index: int
    name: str
    length: int | None  # of its lists, or None if it holds single numbers
    decimal_mark: str = "."

    @property
    def width(self) -> int:
        return self.length or 1


def numeric_columns(
    table: Table, candidates: Sequence[int], keeps_blank: bool = False
) -> list[FeatureColumn]:
    """Those whose cells are mostly numbers, or that start with a list of numbers."""
    spellings, lengths = {index: Spelling() for index in candidates}, dict[int, int | None]()
    for chunk in table.chunks(candidates, ROWS_PER_CHUNK) if candidates else ():
        for index, cells in zip(candidates, chunk.cells, strict=True):
            if index not in lengths and (first := _first_filled(cells)) is not None:
                lengths[index] = _list_length(first)
            if not lengths.get(index):
                spellings[index].count(cells)
    single = {index: s for index, s in spellings.items() if not lengths.get(index)}
    if single and (table.suggests_decimal_comma or any(s.has_commas for s in single.values())):
        for chunk in table.chunks(list(single), ROWS_PER_CHUNK):
            for spelling, cells in zip(single.values(), chunk.cells, strict=True):
                spelling.count_with_comma(cells)
    marks = {spelling.evident_mark for spelling in single.values()} - {None}
    usual = marks.pop() if len(marks) == 1 else None
    return [
        FeatureColumn(
            index, name, lengths.get(index), spellings[index].decimal_mark(name, table, usual)
        )
        for index, name in ((index, table.columns[index]) for index in candidates)
        if lengths.get(index)
        or spellings[index].is_numeric
        or (keeps_blank and index not in lengths)
    ]


def _first_filled(cells: pa.Array) -> object:
    if pa.types.is_nested(cells.type):
        return next(filter(None, (cell.as_py() for cell in cells)), None)
    texts = compute.utf8_trim_whitespace(as_text(cells[:ROWS_SEARCHED_FOR_LISTS])).to_pylist()
    return next((text for text in texts if text.casefold() not in MISSING), None)


def _list_length(cell: object) -> int | None:
    if isinstance(cell, list):
        return len(cell) if all(isinstance(item, int | float | None) for item in cell) else None
    if not isinstance(cell, str) or NUMBER.fullmatch(cell):
        return None
    if any(np.isfinite(numbers_in(pa.array([cell]), mark)[0]) for mark in ".,"):
        return None
    items = re.split(BETWEEN_ITEMS, cell.strip(BRACKETS))
    is_list = len(items) > 1 or cell.strip().startswith("[")
    return len(items) if is_list and all(map(NUMBER.fullmatch, items)) else None


def feature_rows(
    table: Table, columns: Sequence[FeatureColumn], bad: BadRows
) -> Iterator[NDArray[np.float64]]:
    """[rows, all widths] a chunk at a time, with NaN for what is blank or bad."""
    done = 0
    for chunk in (
        table.chunks([column.index for column in columns], ROWS_PER_CHUNK) if columns else ()
    ):
        parts = [_values(chunk, i, column, done, bad) for i, column in enumerate(columns)]
        yield np.hstack(parts)
        done += len(chunk.numbers)


def _values(
    chunk: Chunk, place: int, column: FeatureColumn, first_row: int, bad: BadRows
) -> NDArray[np.float64]:
    cells, wanted = chunk.cells[place], "a number"
    if column.length:
        values, wanted = _lists(cells, column.length), f"a list of {column.length:,} numbers"
    else:
        values = numbers_in(cells, column.decimal_mark)[:, None]
    if (is_bad := np.abs(values) > np.finfo(np.float32).max).any():
        bad.add_all(
            first_row + np.flatnonzero(is_bad.any(1)),
            lambda row: f'"{str(cells[row - first_row])[:40]}" in "{column.name}" isn\'t {wanted}',
        )
        values = np.where(is_bad, np.nan, values)
    return values


def _lists(cells: pa.Array, length: int) -> NDArray[np.float64]:
    """[rows, length], infinite where a list has another length."""
    if not pa.types.is_nested(cells.type):
        texts = compute.utf8_trim(as_text(cells), BRACKETS)
        texts = compute.if_else(compute.equal(texts, ""), None, texts)
        cells = compute.split_pattern_regex(texts, BETWEEN_ITEMS)
    lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
    values = np.where(lengths == 0, np.nan, np.inf)[:, None].repeat(length, 1)
    fits = lengths == length
    values[fits] = numbers_in(cells.filter(fits).flatten(), ".").reshape(-1, length)
    return values


def require_all(table: Table, wanted: Sequence[int], found: Sequence[FeatureColumn]) -> None:
    if lacking := sorted(set(wanted) - {column.index for column in found}):
        raise InputError(
            f'{table.path}: column "{table.columns[lacking[0]]}" can\'t be a feature, because it '
            "holds neither numbers nor lists of them.\nTurn it into numbers, or leave it out."
        )
