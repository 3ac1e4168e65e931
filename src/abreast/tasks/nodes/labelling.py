"""A graph's labels and splits on their way into a store."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data import ogb, splits
from abreast.data.arrays import Rows, chunks_of, shown
from abreast.data.store import Facts, StoreWriter, scratch_array
from abreast.errors import InputError, more_like_it
from abreast.tasks import targets
from abreast.tasks.label_columns import LARGEST_EXACT_CLASS
from abreast.tasks.nodes.recipe import NodeReading
from abreast.tasks.targets import Labels

RAREST_BALANCED_CLASS = 0.3
NO_LABELS = (-1, -100)  # the second is what PyTorch's losses ignore


def numbered_labels(rows: Rows, nodes: int, kind: str | None, writer: StoreWriter) -> Labels:
    """Labels from an array. One column of whole numbers holds classes, with -1 for none."""
    values, done = scratch_array(writer.scratch, np.float32, nodes, rows.width), 0
    for chunk in rows.chunks():
        with np.errstate(over="ignore"):
            values[done : done + len(chunk)] = chunk[: max(0, nodes - done)]
        # Blank lines at the end of a file are not further nodes.
        is_blank = isinstance(rows, ogb.CsvRows) and np.isnan(chunk[max(0, nodes - done) :]).all()
        done = min(nodes, done + len(chunk)) if is_blank else done + len(chunk)
    if done != nodes or rows.width == 0:
        raise InputError(
            f"{rows.name}: has {done:,} rows, but there are {nodes:,} nodes.\n"
            "Give one row for each, with NaN where the label is unknown."
        )
    known = np.unique(values[~np.isnan(values)])
    are_classes = kind != "regression" and bool((known == known.round()).all())
    limit = LARGEST_EXACT_CLASS if are_classes and np.isfinite(known).all() else np.inf
    if len(known) and np.abs(known).max() >= limit:
        bad = np.argwhere(np.abs(values) >= limit)
        raise InputError(
            f"{rows.place(bad[0, 0])}: {shown(values[tuple(bad[0])])} is too large for a label"
            f"{more_like_it(len(bad))}.\nNumber classes from 0, or pass --target-kind regression."
        )
    if are_classes and known.tolist() != [-1, 1] and np.isin(known[known < 0], NO_LABELS).all():
        values[values < 0] = np.nan
    names = ["label"] if rows.width == 1 else [f"label_{i}" for i in range(rows.width)]
    return Labels(names, values, [None] * rows.width, are_classes=are_classes and rows.width == 1)


def write_labels(
    labels: Labels,
    given: splits.Splits | None,
    reading: NodeReading,
    source: str,
    writer: StoreWriter,
) -> Facts:
    """Without `given` splits, the labelled nodes are split 60/20/20, by class."""
    labelled, method = labels.any_known, "given" if given else "random"
    if reading.scored_split == splits.ALL:
        none = np.empty(0, np.int64)
        given, method = {"train": none, "valid": none, "test": np.flatnonzero(labelled)}, "none"
    found = given or splits.stratified(labels.values, labelled, reading.split_seed)
    for name in splits.needed_splits(reading.scored_split):
        if not labelled[found[name]].any():
            fix = "Mark some as train, as valid and as test" if method == "given" else "Label more"
            raise InputError(f"{source}: the {name} split has no node with a label.\n{fix}.")
    facts = targets.encode(
        labels, reading.target_kind, reading.positive_class, splits.with_all(found), source
    )
    if (
        not reading.scored_split
        and facts["kind"] != "regression"
        and max(facts["variety"]["all"]) < 2
    ):
        raise InputError(f"{source}: has fewer than two classes.\nLabel nodes of at least two.")
    writer.write("labels", np.float32, chunks_of(labels.values))
    for name, ids in found.items():
        writer.write(name, np.int64, [ids])
    return {
        "targets": facts,
        "metric": _usual_metric(facts, labels.values[found["train"]]),
        "unlabelled": int((~labelled).sum()),
        "splits": splits.count_splits(found, labelled),
        "split_by": method,
    }


def _usual_metric(facts: Facts, trained: NDArray[Any]) -> str | None:
    """Accuracy suits one binary target only if its classes are about equally common."""
    if facts["kind"] != "binary" or len(facts["names"]) > 1 or np.isnan(trained).all():
        return None
    share = float(np.nanmean(trained))
    return "accuracy" if min(share, 1 - share) >= RAREST_BALANCED_CLASS else "rocauc"
