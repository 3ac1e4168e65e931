"""What a report shows of labelled predictions: a confusion matrix, ROC curves or parity plots."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data.store import Facts

MOST_CLASSES, MOST_CURVES, MOST_PARITY_PLOTS, MOST_POINTS = 20, 12, 4, 1000


def details(targets: Facts, metric: str, predicted: NDArray[Any], labels: NDArray[Any]) -> Facts:
    """Both arrays are [rows, targets], as `metrics.score` takes them."""
    columns = [
        (name, some[known], true[known])
        for name, some, true in zip(targets["names"], predicted.T, labels.T, strict=True)
        if (known := ~np.isnan(true)).any()
    ]
    found: Facts = {"targets": len(targets["names"])}
    if metric == "accuracy":
        classes = targets["spellings"][targets["names"].index(columns[0][0])]
        return found | {"confusion": _confusion(*columns[0], list(map(str, classes)))}
    if targets["kind"] == "binary":
        ranked = [column for column in columns if len(np.unique(column[2])) > 1][:MOST_CURVES]
        return found | {"roc": {name: _roc(some, true) for name, some, true in ranked}}
    return found | {
        "parity": {n: _thinned(true, some) for n, some, true in columns[:MOST_PARITY_PLOTS]}
    }


def _confusion(name: str, predicted: NDArray[Any], true: NDArray[Any], classes: list[str]) -> Facts:
    """Of the commonest classes, with any others as one."""
    true, predicted = true.astype(np.int64), predicted.astype(np.int64)
    sizes = np.bincount(true[true >= 0], minlength=len(classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    names = [classes[index] for index in shown]
    names += ["(others)"] * bool(len(shown) < len(classes) or (true < 0).any())
    places = np.full(
        len(classes) + 1, len(shown)
    )  # the last serves -1, a class unknown to the model
    places[shown] = range(len(shown))
    counts = np.bincount(places[true] * len(names) + places[predicted], minlength=len(names) ** 2)
    return {"target": name, "classes": names, "counts": counts.reshape(len(names), -1).tolist()}


def _roc(predicted: NDArray[Any], true: NDArray[Any]) -> list[list[float]]:
    from sklearn import metrics  # takes a second, which other tasks shouldn't wait for

    return _thinned(*metrics.roc_curve(true, predicted)[:2])


def _thinned(x: NDArray[Any], y: NDArray[Any]) -> list[list[float]]:
    kept = np.linspace(0, len(x) - 1, min(len(x), MOST_POINTS)).astype(np.int64)
    return [[float(f"{value:.6g}") for value in values[kept]] for values in (x, y)]
