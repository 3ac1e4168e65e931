"""Scores over all rows at once, as OGB computes them: for each target, then the plain mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from abreast.data.store import Facts
from abreast.data.tables import listed
from abreast.engine.task import Metric
from abreast.errors import Diverged, InputError
from abreast.progress import Progress
from abreast.tasks.targets import unseen_classes

METRICS = {  # for each kind of target; the first is the default
    "binary": ("rocauc", "ap", "accuracy"),
    "multiclass": ("accuracy",),
    "regression": ("rmse", "mae"),
}


def metric_named(name: str) -> Metric:
    return Metric(name, higher_is_better=name not in METRICS["regression"])


def finite(outputs: Tensor) -> Tensor:
    """A model's outputs. Those of one that has diverged must become no score and no prediction."""
    if not outputs.isfinite().all():
        raise Diverged("The model's outputs aren't finite.\nTrain with a lower --lr.")
    return outputs


def note_unseen(classes: Sequence[Any], trained: Sequence[Any], progress: Progress) -> None:
    """Name the classes of other data that a model can't predict."""
    if unseen := unseen_classes(classes, trained):
        progress.note(f"The model wasn't trained on {listed(unseen)}: these count as wrong")


def _classes_needed(metric: str) -> int:
    return 2 if metric in ("rocauc", "ap") else 1


def score(metric: str, outputs: NDArray[Any], labels: NDArray[Any]) -> float:
    """Score [rows, targets] logits, numbers or, for accuracy, classes.

    Unknown labels are left out, and so are targets for which the metric isn't defined.
    """
    scores = []
    for predicted, true in zip(outputs.T, labels.T, strict=True):
        known = ~np.isnan(true)
        if len(np.unique(true[known])) >= _classes_needed(metric):
            scores.append(_of_one_target(metric, predicted[known], true[known].astype(np.float64)))
    return float(np.mean(scores))


def _of_one_target(metric: str, predicted: NDArray[Any], true: NDArray[Any]) -> float:
    if metric == "accuracy":
        return np.mean(predicted == true)
    if metric == "mae":
        return np.abs(predicted - true).mean()
    if metric == "rmse":
        return np.sqrt(np.square(predicted - true).mean())
    from sklearn import metrics  # takes a second, which other tasks shouldn't wait for

    ranking = metrics.roc_auc_score if metric == "rocauc" else metrics.average_precision_score
    return ranking(true, predicted)


def check_scorable(
    metric: str, targets: Facts, split: str, source: str, progress: Progress
) -> None:
    """Name the targets that `score` will skip in a split, and refuse if that is all of them."""
    needed, variety = _classes_needed(metric), targets["variety"][split]
    skipped = [
        name for name, found in zip(targets["names"], variety, strict=True) if found < needed
    ]
    lack = "both classes" if needed == 2 else "a label"
    if len(skipped) == len(variety):
        raise InputError(
            f"{source}: {metric} isn't defined on the {split} split, where no target has {lack}.\n"
            "Check the labels, split them in another way, or choose another --metric."
        )
    if skipped:
        names = ", ".join(f'"{name}"' for name in skipped)
        progress.note(f"On the {split} split, {metric} skips targets without {lack}: {names}")
