"""Which items are for training, validation and testing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from abreast import keys
from abreast.data.arrays import Rows, not_whole_below, shown
from abreast.data.bad_rows import BadRows
from abreast.data.cells import MISSING, Column
from abreast.data.store import Store
from abreast.errors import InputError, more_like_it

SPLITS = ("train", "valid", "test")
ALL = "all"  # the three together, which can be evaluated too

TRAIN, VALID, TEST, NONE = range(4)
WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(MISSING, NONE),
}
MARKS = dict.fromkeys(("true", "1", "1.0"), 1) | dict.fromkeys(("false", "0", "0.0", *MISSING), 0)
DEALING_ORDER = (TRAIN, VALID, TRAIN, TEST, TRAIN)
STRATA_OF_NUMBERS = 10

Splits = dict[str, NDArray[np.int64]]
Assignment = NDArray[np.int8]  # TRAIN, VALID, TEST or NONE for each row


def by_column(column: Column, bad: BadRows) -> Assignment:
    assignment = np.array([WORDS.get(text.casefold(), -1) for text in column.texts], np.int8)
    bad.add_all(
        np.flatnonzero(assignment[column.codes] < 0),
        lambda row: f"{column.quoted(row)} isn't train, valid or test",
    )
    return assignment[column.codes]


def by_masks(columns: list[Column], bad: BadRows) -> Assignment:
    """From a column of true and false for each split."""
    assignment = np.full(len(columns[0].codes), NONE, np.int8)
    for place, column in enumerate(columns):
        marks = np.array([MARKS.get(text.casefold(), -1) for text in column.texts])[column.codes]
        bad.add_all(np.flatnonzero(marks < 0), lambda _: "a split's mask isn't true or false")
        bad.add_all(
            np.flatnonzero((marks > 0) & (assignment != NONE)), lambda _: "is in two splits"
        )
        assignment[marks > 0] = place
    return assignment


def assigned(assignment: Assignment) -> Splits:
    return {name: np.flatnonzero(assignment == place) for place, name in enumerate(SPLITS)}


def stratified(labels: NDArray[Any], labelled: NDArray[np.bool_], seed: int) -> Splits:
    """60/20/20 of each class, or of each tenth where the [items, targets] labels seldom repeat."""
    ids = np.flatnonzero(labelled)
    ids = ids[keys.permutation(keys.derive(seed, "split"), len(ids))]
    strata: NDArray[Any] = np.zeros(len(ids))
    for place, column in enumerate(labels.T):
        strata += np.nan_to_num(column[ids].astype(np.float64), nan=-1) / (1 + place) ** 0.5
    if len(np.unique(strata)) * len(DEALING_ORDER) > len(ids):
        ranks = np.sort(strata).searchsorted(strata)
        strata = ranks * STRATA_OF_NUMBERS // max(1, len(ids))
    assignment = np.full(len(labelled), NONE, np.int8)
    assignment[ids[strata.argsort(kind="stable")]] = np.resize(DEALING_ORDER, len(ids))
    return assigned(assignment)


def read_splits(sources: Mapping[str, Rows], labelled: NDArray[np.bool_], item: str) -> Splits:
    """Read lists of indices, or masks. No item may appear twice, and no split may lack labels."""
    splits: Splits = {}
    for split, rows in sources.items():
        ids = _indices(rows, len(labelled), item)
        if not labelled[ids].any():
            problem = f"has no {item} with a label" if len(ids) else "is empty"
            raise InputError(
                f"{rows.name}: the {split} split {problem}.\nGive it at least one labelled {item}. "
                "Unlabelled ones get predictions without being in any split."
            )
        for other, other_ids in splits.items():
            shared = np.intersect1d(ids, other_ids, assume_unique=True)
            if len(shared):
                raise InputError(
                    f"{rows.name}: {item} {shared[0]} is in both the {other} and the {split} split"
                    f"{more_like_it(len(shared))}.\nSplits may not overlap: keep each in one."
                )
        splits[split] = ids
    return splits


def _indices(rows: Rows, count: int, item: str) -> NDArray[np.int64]:
    values = rows.column("index")
    if values.dtype == bool:
        if len(values) != count:
            raise InputError(
                f"{rows.name}: is a mask of {len(values):,}, but there are {count:,} {item}s.\n"
                "Give a mask of that length, or indices."
            )
        return np.flatnonzero(values)
    if len(bad := np.flatnonzero(not_whole_below(values, count))):
        raise InputError(
            f"{rows.place(bad[0])}: there is no {item} {shown(values[bad[0]])}"
            f"{more_like_it(len(bad))}.\nUse indices from 0 to {count - 1}."
        )
    ids: NDArray[Any] = values.astype(np.int64)
    repeats = np.setdiff1d(np.arange(len(ids)), np.unique(ids, return_index=True)[1])
    if len(repeats):
        hint = "with no header" if ".csv" in rows.name else "a mask must be of type bool"
        raise InputError(
            f"{rows.place(repeats[0])}: {item} {ids[repeats[0]]} is listed again"
            f"{more_like_it(len(repeats))}.\nList each once ({hint})."
        )
    return ids


def count_splits(splits: Splits, labelled: NDArray[np.bool_]) -> dict[str, dict[str, int]]:
    return {
        split: {"size": len(ids), "unlabelled": int((~labelled[ids]).sum())}
        for split, ids in splits.items()
    }


def needed_splits(scored_split: str | None) -> tuple[str, ...]:
    """Those that may not be empty. Data that is read to be scored as a whole is all in "test"."""
    return SPLITS if scored_split is None else ("test" if scored_split == ALL else scored_split,)


def with_all(splits: Splits) -> Splits:
    return splits | {ALL: np.concatenate(list(splits.values()))}


def split_ids(store: Store, split: str) -> torch.Tensor:
    return torch.cat([store.tensor(name) for name in SPLITS if split in (name, ALL)])


def describe_splits(counts: Mapping[str, Mapping[str, int]], total: int, how: str = "") -> str:
    parts = [
        f"{split} {count['size']:,}"
        + (f" ({count['unlabelled']:,} unlabelled)" if count["unlabelled"] else "")
        for split, count in counts.items()
    ]
    rest = total - sum(count["size"] for count in counts.values())
    return f"Splits{how}: " + ", ".join(parts) + (f"; {rest:,} in none" if rest else "")
