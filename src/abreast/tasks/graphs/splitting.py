"""Splitting a table of molecules by a column, by scaffold or at random."""

import numpy as np
from numpy.typing import NDArray

from abreast import keys
from abreast.data.bad_rows import BadRows
from abreast.data.cells import MISSING, Column

TRAIN, VALID, TEST, NONE = range(4)
Assignment = NDArray[np.int8]  # one of those for each row

WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(MISSING, NONE),
}


def by_column(column: Column, bad: BadRows) -> Assignment:
    assignment = np.array([WORDS.get(text.casefold(), -1) for text in column.texts], np.int8)
    for row in np.flatnonzero(assignment[column.codes] < 0):
        text = column.texts[column.codes[row]][:40]
        bad.add(row, f'"{text}" in "{column.name}" isn\'t train, valid or test')
    return assignment[column.codes]


def by_scaffold(scaffolds: NDArray[np.uint64]) -> Assignment:
    """Take groups from the largest down, and among equals from the last to appear.

    Each joins train if that stays within 80% of the rows, else valid if the two stay within 90%.
    """
    _, firsts, groups, sizes = np.unique(scaffolds, True, True, True)
    assignment, train, valid = np.full(len(sizes), TEST, np.int8), 0, 0
    for group in np.lexsort((firsts, sizes))[::-1]:
        if 10 * (train + sizes[group]) <= 8 * len(scaffolds):
            assignment[group], train = TRAIN, train + sizes[group]
        elif 10 * (train + valid + sizes[group]) <= 9 * len(scaffolds):
            assignment[group], valid = VALID, valid + sizes[group]
    return assignment[groups]


def at_random(rows: int, seed: int) -> Assignment:
    places = keys.permutation(keys.derive(seed, "split"), rows)
    return np.digitize(places, (8 * rows // 10, 9 * rows // 10)).astype(np.int8)
