"""What the tasks with a row of labels for each item do alike."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast.data.headers import plain_name
from abreast.data.opening import open_table
from abreast.data.store import Facts, Store
from abreast.engine.sharing import Sharing
from abreast.engine.task import Score
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks import figures, metrics, targets


class StoredLabels:
    """A store's labels, for a model with these `trained` targets. It may have none."""

    def __init__(self, store: Store, trained: Facts) -> None:
        self._trained, self._found = trained, store.facts.get("targets", trained)
        self._mean, self._deviation = np.array(trained["mean"]), np.array(trained["deviation"])
        self._values = store.array("labels") if "labels" in store.arrays else np.empty((0, 0))
        self.train = store.tensor("train") if "train" in store.arrays else torch.empty(0)

    def with_any(self, ids: Tensor) -> Tensor:
        return ids[~np.isnan(self._values[ids.numpy()]).all(1)]

    def to_learn(self, ids: Tensor) -> Tensor:
        """[items, targets], standardised if they are numbers."""
        return torch.from_numpy((self._values[ids.numpy()] - self._mean) / self._deviation)

    def in_own_units(self, outputs: Tensor) -> Tensor:
        return torch.from_numpy(outputs.numpy() * self._deviation + self._mean)

    def score(
        self,
        metric: str,
        outputs: Callable[[Tensor], Tensor],
        ids: Tensor,
        chunk: int,
        sharing: Sharing,
    ) -> float:
        def final(some: Tensor) -> Tensor:
            found = metrics.finite(outputs(some))
            if self._trained["kind"] == "multiclass":
                return found.argmax(1, keepdim=True)
            return (found > 0).long() if metric == "accuracy" else found

        labels = self._values[ids.numpy()]
        classes = zip(self._found["classes"], self._trained["classes"], strict=True)
        for column, (found, trained) in zip(labels.T, classes, strict=True):
            if found != trained:
                column[:] = targets.as_classes_of(column, found, trained)
        predicted = self.in_own_units(sharing.map_rows(final, ids, chunk))
        details = partial(figures.details, self._trained, metric, predicted.numpy(), labels)
        return Score(metrics.score(metric, predicted.numpy(), labels), details)


def with_metric(recipe: Any, facts: Facts, progress: Progress) -> Any:
    kind = facts["targets"]["kind"]
    possible = metrics.METRICS[kind]
    metric = recipe.metric or (facts["metric"] if facts["metric"] in possible else possible[0])
    if metric not in possible:
        raise InputError(
            f"--metric {metric} doesn't suit {kind} targets.\n"
            f"Choose among {', '.join(possible)}, or change --target-kind."
        )
    return replace(recipe, metric=metric)


def check_scorable(
    store: Store, recipe: Any, trained_on: Facts, split: str, progress: Progress
) -> None:
    found = store.facts["targets"]
    metrics.check_scorable(recipe.metric, found, split, store.source["location"], progress)
    if found["kind"] == "multiclass":
        metrics.note_unseen(found["classes"][0], trained_on["targets"]["classes"][0], progress)


def columns_present(trained: dict[str, Any], table: Path, *options: str) -> dict[str, Any]:
    """Those of the options that named a column in training which this table has too."""
    named = {option: trained[option] for option in options if trained.get(option)}
    return {o: name for o, name in named.items() if open_table(table, name).find(name) is not None}


def check_same_targets(store: Store, trained_on: Facts) -> None:
    ours, theirs = trained_on["targets"], store.facts.get("targets")
    if theirs and not _mean_the_same(theirs, ours):
        raise InputError(
            f"{store.source['location']}: has other targets than the model.\n"
            f"  Here: {targets.describe(theirs)}\n  Model: {targets.describe(ours)}\n"
            "Give data with the same columns and classes."
        )


def _mean_the_same(found: Facts, trained: Facts) -> bool:
    """Columns may have been named differently. Classes are matched by name."""
    names, trained_names = ([plain_name(name) for name in t["names"]] for t in (found, trained))
    is_reordered = names != trained_names and sorted(names) == sorted(trained_names)
    if found["kind"] != trained["kind"] or len(names) != len(trained_names) or is_reordered:
        return False
    pairs = zip(found["classes"], trained["classes"], strict=True)
    return found["kind"] != "binary" or all(not targets.unseen_classes(*pair) for pair in pairs)
