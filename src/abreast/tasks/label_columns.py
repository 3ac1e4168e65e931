"""Which columns of a table are labels, and what they hold."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from abreast.data.bad_rows import BadRows
from abreast.data.cells import Column, as_names, as_numbers, read_columns
from abreast.data.tables import Table, listed
from abreast.errors import InputError
from abreast.tasks.targets import MOST_CLASSES_INFERRED, NO, YES, Labels

USUAL_NAMES = ("label", "y")
NAME_OF_AN_ID = re.compile(
    r"(.*[\W_])?(c?id|index|num|number|no)|unnamed.*|column \d+|(__index_)?level_\d+_*",
    re.IGNORECASE,
)
LIKE_A_NUMBER = re.compile(r"[<>=~≤≥\[(\s]*[-+]?\.?\d")
MOST_WORDS_GUESSED = 20
FEWEST_ROWS_PER_CLASS = 10  # on average, where there are very many
LARGEST_EXACT_CLASS = 2**24  # labels are held in float32
FINEST_RANGE = 1e-5  # of the labels' size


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
    labels = _joined([_as_target(parsed, kind, table) for parsed in chosen], table, bad)
    return labels, [table.columns[i] for i in rest if table.columns[i] not in labels.names]


def read_node_labels(table: Table, columns: list[int], kind: str | None, bad: BadRows) -> Labels:
    """Here a single column of words or whole numbers holds classes, if they repeat."""
    chosen = [_parsed(column, table) for column in read_columns(table, columns)]
    for parsed in chosen if kind is None else ():
        _check_words_repeat(parsed, table)
    if len(chosen) > 1 or kind == "regression" or not _may_be_classes(first := chosen[0], kind):
        return _joined([_as_target(parsed, kind, table) for parsed in chosen], table, bad)
    sizes = np.abs(first.values[~np.isnan(first.values)])
    is_inexact = (sizes[np.isfinite(sizes)] >= LARGEST_EXACT_CLASS).any()
    is_padded = any(re.fullmatch(r"0\d+", text) for text in first.column.texts)
    if is_inexact or is_padded or (kind and np.isinf(sizes).any()):
        first = _as_words(first.column)
    return replace(_joined([first], table, bad), are_classes=True)


def _check_words_repeat(parsed: Parsed, table: Table) -> None:
    words, name = parsed.words or [], parsed.column.name
    if words and all(word.startswith("[") for word in words):
        raise InputError(
            f'{table.path}: "{name}" holds lists.\nFor several targets, give each a column and '
            "repeat --label-column. If each list is a class, pass --target-kind multiclass."
        )
    rows = int(np.isfinite(parsed.values)[parsed.column.codes].sum())
    if len(words) > max(MOST_WORDS_GUESSED, rows // 2):
        raise InputError(
            f'{table.path}: "{name}" has {len(words):,} different values in {rows:,} rows.\nName '
            "another --label-column, or if these are classes pass --target-kind multiclass."
        )


def _may_be_classes(parsed: Parsed, kind: str | None) -> bool:
    known = np.isfinite(parsed.values)
    distinct, rows = np.unique(parsed.values[known]), known[parsed.column.codes].sum()
    repeat = len(distinct) <= max(MOST_CLASSES_INFERRED, rows // FEWEST_ROWS_PER_CLASS)
    return bool((distinct == distinct.round()).all() and (kind or repeat))


def _joined(chosen: list[Parsed], table: Table, bad: BadRows) -> Labels:
    names = [parsed.column.name for parsed in chosen]
    for name in names:
        table.find(name)  # refuses a name that several columns have
    values = np.empty((len(chosen[0].column.codes), len(chosen)), np.float32, order="F")
    for out, parsed in zip(values.T, chosen, strict=True):
        known = parsed.values[np.isfinite(parsed.values)]
        if len(known) and 0 < np.ptp(known) < FINEST_RANGE * np.abs(known).max():
            raise InputError(
                f'{table.path}: the labels in "{parsed.column.name}" differ too little for float32 '
                f"to tell them apart.\nSubtract {known.min():.15g} from them."
            )
        with np.errstate(over="ignore"):
            out[:] = parsed.values[parsed.column.codes]
        bad.add_all(np.flatnonzero(np.isinf(out)), partial(_not_a_number, parsed.column))
    return Labels(names, values, [parsed.words for parsed in chosen])


def _not_a_number(column: Column, row: int) -> str:
    return f"{column.quoted(row)} isn't a number"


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
