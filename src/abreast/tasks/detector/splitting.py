"""Which split each image is in: the one that the data states, or else one drawn by its name."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from abreast import keys
from abreast.data.splits import SPLITS, Splits
from abreast.errors import more_like_it
from abreast.tasks.detector.checking import Findings
from abreast.tasks.detector.layout import Layout, split_of_folder

# Each has a tenth of its own, so that giving the data one of them doesn't change the other.
TENTHS = {"valid": 0, "test": 1}


def stated_splits(layout: Layout, on_bad_rows: str, findings: Findings) -> dict[str, str]:
    """By key, from lists or else from folders' names. `trainval` is for what no other list has."""
    if not layout.lists:
        every = layout.images.keys() | layout.annotations.keys()
        return {key: split for key in every if (split := split_of_folder(key))}
    splits: dict[str, str] = {}
    for split in [
        name for name in layout.lists if name != "trainval" or "train" not in layout.lists
    ]:
        repeated = defaultdict(list)
        for place, key in layout.listed(split):
            if key is None:
                findings.problems.append(f"{place} isn't the name of one image")
            elif split == "trainval" and splits.get(key) != "test":
                splits.setdefault(key, "train")
            elif splits.setdefault(key, split) != split:
                repeated[splits[key]].append(place)
        for first, places in repeated.items():
            where = f"{places[0]} is in the {first} split already{more_like_it(len(places))}"
            if on_bad_rows == "error":
                findings.problems.append(f"{where}; skipping keeps such images there only")
            else:
                findings.warn(f"images in two splits are kept in {first} only", where)
    return splits


def completed_splits(
    stated: Sequence[str | None], names: Sequence[str], has_boxes: Sequence[bool], notes: list[str]
) -> Splits:
    """A split that the data lacks takes about a tenth of the training images.

    An image's name alone decides, so adding or removing others doesn't move it.
    """
    own = np.array([split or "train" for split in stated], object)
    lacking = [split for split in TENTHS if split not in own]
    if lacking:
        key = keys.derive(0, "split")
        draws = np.array([keys.derive(key, name) for name in names], np.int64)
        pool = own == "train"
        for split in lacking:
            own[pool & (draws % 10 == TENTHS[split])] = split
            notes.append(
                f"The data has no {split} split, so about a tenth of the training images became one"
            )
        order = np.argsort(draws)
        _fill_empty(own, ["train", *lacking], order[(pool & np.array(has_boxes, bool))[order]])
    return {split: np.flatnonzero(own == split) for split in SPLITS}


def _fill_empty(own: NDArray[np.object_], splits: list[str], movable: NDArray[np.int64]) -> None:
    """In a small set, a split that drew none of `movable` takes one from that which has most."""
    for split in splits:
        most = max((movable[own[movable] == other] for other in splits), key=len)
        if split not in own[movable] and len(most) > 1:
            own[most[0]] = split
