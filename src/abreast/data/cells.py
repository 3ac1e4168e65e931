"""What the text in a table's cells means."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from abreast.data.tables import Table, as_text
from abreast.errors import InputError

ROWS_PER_CHUNK = 2**16
MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null"}
MISSING_AMONG_NUMBERS = MISSING | {"none", "-", "?", "."}
TRUTHS = {"true": 1.0, "false": 0.0}

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
COMMA_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
POINT_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?")
SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'](?=\d{3}(?!\d))")


@dataclass(frozen=True)
class Column:
    """A whole column, compactly: most have few distinct cells."""

    name: str
    texts: list[str]  # the distinct cells, stripped
    codes: NDArray[np.integer]  # [rows] places in `texts`

    def quoted(self, row: int) -> str:
        return f'"{self.texts[self.codes[row]][:40]}" in "{self.name}"'


def read_columns(table: Table, columns: Sequence[int]) -> list[Column]:
    parts: list[list[pa.Array]] = [[] for _ in columns]
    for chunk in table.chunks(columns, ROWS_PER_CHUNK):
        for index, part in enumerate(parts):
            part.append(chunk.trusted(index).dictionary_encode())
    return [_joined(table.columns[column], parts.pop(0)) for column in columns]


def _joined(name: str, parts: list[pa.Array]) -> Column:
    whole = pa.chunked_array(parts, pa.dictionary(pa.int32(), pa.string())).combine_chunks()
    texts = whole.dictionary.to_pylist()
    return Column(name, texts, whole.indices.to_numpy().astype(np.min_scalar_type(len(texts))))


def as_numbers(column: Column, table: Table) -> NDArray[np.float64]:
    """The value of each of the column's `texts`, as `numbers_in` gives it. True is a word here."""
    cells, spelling = pa.array(column.texts, pa.string()), Spelling()
    spelling.count(cells)
    if spelling.has_commas or table.suggests_decimal_comma:
        spelling.count_with_comma(cells)
    values = numbers_in(cells, spelling.decimal_mark(column.name, table))
    return np.where([text.casefold() in TRUTHS for text in column.texts], np.inf, values)


class Spelling:
    """Finds a column's decimal mark: the one under which more of its cells are numbers."""

    def __init__(self) -> None:
        self.has_commas = False  # in what may be numbers
        self._numbers, self._filled, self._doubt = {".": 0, ",": 0}, 0, ("", 0.0, 0.0)

    def count(self, cells: pa.Array) -> None:
        values = numbers_in(cells, ".")
        self._numbers["."] += int(np.isfinite(values).sum())
        self._filled += int((~np.isnan(values)).sum())
        if not (self.has_commas or _is_typed(cells)):
            found = compute.match_substring_regex(as_text(cells), r"^[^a-zA-Z]*,[\d\s]")
            self.has_commas = bool(compute.any(found).as_py())

    def count_with_comma(self, cells: pa.Array) -> None:
        """After `count` has seen them all, and only if a decimal comma is conceivable."""
        with_comma = numbers_in(cells, ",")
        self._numbers[","] += int(np.isfinite(with_comma).sum())
        if self._doubt[0] or self._numbers[","] > self._numbers["."]:
            return
        with_point = numbers_in(cells, ".")
        differing = np.isfinite(with_point) & np.isfinite(with_comma) & (with_point != with_comma)
        for first in np.flatnonzero(differing)[:1]:
            self._doubt = str(cells[first]).strip(), with_point[first], with_comma[first]

    @property
    def is_numeric(self) -> bool:
        return 2 * max(self._numbers.values()) > self._filled

    @property
    def evident_mark(self) -> str | None:
        if self._numbers["."] == self._numbers[","] or not self.is_numeric:
            return None
        return max(self._numbers, key=self._numbers.__getitem__)

    def decimal_mark(self, name: str, table: Table, usual: str | None = None) -> str:
        """`usual` is the mark of the table's other columns, if they agree."""
        if mark := self.evident_mark or usual:
            return mark
        text, with_point, with_comma = self._doubt
        if text and self.is_numeric:
            raise InputError(
                f'{table.path}: "{text}" in column "{name}" could be {with_point:g} or '
                f"{with_comma:g}.\nSave it with a decimal point, and no separators of thousands."
            )
        return "."


def numbers_in(cells: pa.Array, decimal_mark: str) -> NDArray[np.float64]:
    """NaN stands for a missing value, and infinity for anything else but a finite number."""
    if _is_typed(cells):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    texts = compute.utf8_trim_whitespace(as_text(cells))
    if decimal_mark == "." or not compute.any(compute.match_substring(texts, ".")).as_py():
        plain = texts if decimal_mark == "." else compute.replace_substring(texts, ",", ".")
        with suppress(pa.ArrowInvalid):
            filled = compute.if_else(compute.equal(plain, ""), None, plain)
            return filled.cast(pa.float64()).to_numpy(zero_copy_only=False)
    encoded = texts.dictionary_encode()
    values = [_number(text, decimal_mark) for text in encoded.dictionary.to_pylist()]
    return np.array(values, np.float64)[encoded.indices.to_numpy()]


def _is_typed(cells: pa.Array) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(cells.type) for test in tests)


def _number(text: str, decimal_mark: str) -> float:
    if (word := text.casefold()) in MISSING_AMONG_NUMBERS:
        return np.nan
    text = SPACED_THOUSANDS.sub("", text.replace("\N{MINUS SIGN}", "-"))
    other_mark, grouped = (",", COMMA_THOUSANDS) if decimal_mark == "." else (".", POINT_THOUSANDS)
    if other_mark in text and not grouped.fullmatch(text):
        return np.inf
    plain = text.replace(other_mark, "").replace(decimal_mark, ".")
    return float(plain) if NUMBER.fullmatch(plain) else TRUTHS.get(word, np.inf)


def as_names(column: Column) -> tuple[list[str], NDArray[np.float64]]:
    """The column's words in order, whatever their case, and each text's place there or NaN."""
    spellings = {text.casefold(): text for text in reversed(column.texts)}
    words = sorted(spellings.keys() - MISSING)
    places = {word: place for place, word in enumerate(words)}
    values = [places.get(text.casefold(), np.nan) for text in column.texts]
    return [spellings[word] for word in words], np.array(values, np.float64)
