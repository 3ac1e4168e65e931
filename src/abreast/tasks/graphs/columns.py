"""Which columns of a table are labels, and what they hold."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from abreast.data.bad_rows import BadRows
from abreast.data.cells import Column, as_names, as_numbers, read_columns
from abreast.data.tables import Table, listed
from abreast.errors import InputError
from abreast.tasks.targets import NO, YES, Labels

USUAL_NAMES = ("label", "y")
NAME_OF_AN_ID = re.compile(
    r"(.*[\W_])?(c?id|index|num|number|no)|unnamed.*|column \d+", re.IGNORECASE
)
LIKE_A_NUMBER = re.compile(r"[<>=~≤≥\[(\s]*[-+]?\.?\d")
MOST_WORDS_GUESSED = 20


@dataclass(frozen=True)
class Parsed:
    column: Column
    values: NDArray[np.float64]  # for each distinct text: NaN if missing, infinite if unreadable
    words: list[str] | None  # if the values are places in this list

    @property
    def is_binary(self) -> bool:
        if self.words is not None:
            return {word.casefold() for word in self.words} <= YES | NO
        return bool(np.isin(self.values[np.isfinite(self.values)], (0, 1)).all())


def read_labels(
    table: Table, wanted: tuple[str, ...] | None, kind: str | None, taken: set[int], bad: BadRows
) -> tuple[Labels, list[str]]:
    """The `wanted` columns, or else the evident ones that aren't `taken`; and the others' names."""
    usual = table.find(*USUAL_NAMES) if not wanted else None
    if wanted:
        named = list(dict.fromkeys(table.require(name, "--label-column") for name in wanted))
    else:
        named = [] if usual is None or usual in taken else [usual]
    rest = [i for i in range(len(table.columns)) if i not in taken]
    chosen = [_parsed(column, table) for column in read_columns(table, named or rest)]
    chosen = chosen if named else _evident(chosen, table)
    chosen = [_as_target(parsed, kind, table) for parsed in chosen]
    names = [parsed.column.name for parsed in chosen]
    for name in names:
        table.find(name)  # refuses a name that several columns have
    values = np.empty((len(chosen[0].column.codes), len(chosen)), np.float32, order="F")
    for out, parsed in zip(values.T, chosen, strict=True):
        column = parsed.column
        with np.errstate(over="ignore"):
            out[:] = parsed.values[column.codes]
        for row in np.flatnonzero(np.isinf(out)):
            bad.add(
                row, f'"{column.texts[column.codes[row]][:40]}" in "{column.name}" isn\'t a number'
            )
    unused = [table.columns[i] for i in rest if table.columns[i] not in names]
    return Labels(names, values, [parsed.words for parsed in chosen]), unused


def _as_target(parsed: Parsed, kind: str | None, table: Table) -> Parsed:
    """Text such as ">10000", "12%" or "NT" among numbers is a class only if the user says so."""
    words = parsed.words
    if words is not None and kind in (None, "regression"):
        numbers = as_numbers(parsed.column, table)
        alike = sum(bool(LIKE_A_NUMBER.match(word)) for word in words)
        if kind or np.isfinite(numbers).any() or 2 * alike > len(words):
            return Parsed(parsed.column, numbers, None)
    elif kind == "multiclass" and np.isinf(parsed.values).any():
        return _as_words(parsed.column)
    return parsed


def _parsed(column: Column, table: Table) -> Parsed:
    """As numbers, unless most of its cells are words."""
    numbers, counts = (
        as_numbers(column, table),
        np.bincount(column.codes, minlength=len(column.texts)),
    )
    if counts[np.isinf(numbers)].sum() > counts[np.isfinite(numbers)].sum():
        return _as_words(column)
    return Parsed(column, numbers, None)


def _as_words(column: Column) -> Parsed:
    words, places = as_names(column)
    return Parsed(column, places, words)


def _evident(candidates: list[Parsed], table: Table) -> list[Parsed]:
    """The labels, where the table leaves no doubt: all its numbers are binary, or it has one."""
    filled = [
        parsed
        for parsed in candidates
        if np.isfinite(parsed.values).any() and not NAME_OF_AN_ID.fullmatch(parsed.column.name)
    ]
    numeric = [parsed for parsed in filled if parsed.words is None or parsed.is_binary]
    few_words = [parsed for parsed in filled if 1 < len(parsed.words or ()) <= MOST_WORDS_GUESSED]
    if numeric and all(parsed.is_binary for parsed in numeric):
        return numeric
    if len(numeric + few_words) == 1:
        return numeric + few_words
    raise InputError(
        f"{table.path}: it isn't evident what to predict. It has {listed(table.columns)}.\n"
        "Name a column with --label-column, which can be repeated."
    )
