"""Splitting a table of molecules by scaffold or at random."""

import numpy as np
from numpy.typing import NDArray

from abreast import keys
from abreast.data.splits import TEST, TRAIN, VALID, Assignment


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
