"""What the text in a table's cells means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abreast.data.tables import Table
from abreast.errors import InputError

ROWS_PER_CHUNK = 8192
MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null"}
MISSING_AMONG_NUMBERS = MISSING | {"none", "-", "?", "."}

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


def read_columns(table: Table, columns: Sequence[int]) -> list[Column]:
    parts: list[list[pa.Array]] = [[] for _ in columns]
    for chunk in table.chunks(columns, ROWS_PER_CHUNK):
        for index, part in enumerate(parts):
            part.append(pa.array(chunk.trusted(index), pa.string()).dictionary_encode())
    return [_joined(table.columns[column], parts.pop(0)) for column in columns]


def _joined(name: str, parts: list[pa.Array]) -> Column:
    whole = pa.chunked_array(parts, pa.dictionary(pa.int32(), pa.string())).combine_chunks()
    texts = [text.strip() for text in whole.dictionary.to_pylist()]
    return Column(name, texts, whole.indices.to_numpy().astype(np.min_scalar_type(len(texts))))


def as_numbers(column: Column, table: Table) -> NDArray[np.float64]:
    """The value of each of the column's `texts`.

    NaN stands for a missing value, and infinity for text that isn't a finite number.
    """
    texts = [SPACED_THOUSANDS.sub("", text.replace("\N{MINUS SIGN}", "-")) for text in column.texts]
    with_point = _parsed(texts, ".", COMMA_THOUSANDS)
    with_comma = _parsed(texts, ",", POINT_THOUSANDS) if "," in "".join(texts) else with_point
    point_misses, comma_misses = np.isinf(with_point).sum(), np.isinf(with_comma).sum()
    values = with_comma if comma_misses < point_misses else with_point
    differing = np.isfinite(with_point) & np.isfinite(with_comma) & (with_point != with_comma)
    if point_misses == comma_misses and differing.any():
        first = differing.argmax()
        raise InputError(
            f'{table.path}: "{column.texts[first]}" in column "{column.name}" could be '
            f"{with_point[first]:g} or {with_comma[first]:g}.\n"
            "Save it with a decimal point and without separators of thousands."
        )
    return values


def _parsed(texts: list[str], decimal_mark: str, grouped: re.Pattern[str]) -> NDArray[np.float64]:
    other_mark = "," if decimal_mark == "." else "."

    def value(text: str) -> float:
        if text.casefold() in MISSING_AMONG_NUMBERS:
            return np.nan
        if other_mark in text and not grouped.fullmatch(text):
            return np.inf
        plain = text.replace(other_mark, "").replace(decimal_mark, ".")
        return float(plain) if NUMBER.fullmatch(plain) else np.inf

    return np.array([value(text) for text in texts], np.float64)


def as_names(column: Column) -> tuple[list[str], NDArray[np.float64]]:
    """The column's words in order, whatever their case, and each text's place there or NaN."""
    spellings = {text.casefold(): text for text in reversed(column.texts)}
    words = sorted(spellings.keys() - MISSING)
    places = {word: place for place, word in enumerate(words)}
    values = [places.get(text.casefold(), np.nan) for text in column.texts]
    return [spellings[word] for word in words], np.array(values, np.float64)
