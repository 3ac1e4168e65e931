"""What a model predicts: binary tasks, one of several classes, or numbers. Any may be missing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from abreast.data.store import Facts
from abreast.data.tables import listed
from abreast.engine.task import Loss
from abreast.errors import InputError

MOST_CLASSES_INFERRED = 100
YES = {"true", "t", "yes", "y", "active", "positive", "pos", "toxic"}
NO = {"false", "f", "no", "n", "inactive", "negative", "neg", "nontoxic", "non-toxic"}


@dataclass(frozen=True)
class Labels:
    """Labels as they were read."""

    names: list[str]  # of the columns
    values: NDArray[np.float32]  # [items, columns] numbers or places in `words`; NaN is unknown
    words: list[list[str] | None]  # for each column, if it holds words
    are_classes: bool = False  # whether its one column holds classes, however many or sparse

    @property
    def any_known(self) -> NDArray[np.bool_]:
        """[items] which have at least one label."""
        return np.asarray(~np.isnan(self.values).all(1))


def encode(
    labels: Labels,
    kind: str | None,
    positive: str | None,
    splits: Mapping[str, NDArray[np.int64]],
    source: str,
) -> Facts:
    """Decide the targets' kind unless it is given, and rewrite `labels.values` for it.

    Binary labels become 0 and 1, and classes their places in the facts' `classes`.
    """
    columns = list(zip(labels.values.T, labels.words, strict=True))
    if labels.are_classes and not kind:
        kind = "binary" if len(_distinct(labels.values)) <= 2 else "multiclass"
    kind = kind or _inferred([_suggested(*column) for column in columns], labels.names, source)
    if positive and kind != "binary":
        raise InputError(f"{source}: has {kind} targets.\nLeave out --positive-class.")
    classes, spellings = list[Any](), list[Any]()
    for name, (values, words) in zip(labels.names, columns, strict=True):
        if problem := _misfit(kind, values, words, len(columns), positive):
            raise InputError(
                f'{source}: "{name}" can\'t be a {kind} target, because {problem}.\n'
                "Change --label-column or the options that describe it."
            )
        written = [] if kind == "regression" else _classes(values, words)
        classes.append(None if kind == "regression" else _renumber(values, words, kind, positive))
        is_pair = classes[-1] == [0, 1] and {_truth(name) for name in written} == {False, True}
        spellings.append(sorted(written, key=lambda w: bool(_truth(w))) if is_pair else classes[-1])
    return {
        "kind": kind,
        "names": labels.names,
        "classes": classes,
        "spellings": spellings,  # the same, but with the user's own words for no and yes
        "missing": int(np.isnan(labels.values).sum()),
        **_standardisation(labels.values, splits["train"], kind),
        # For each split, how many different labels each target has there, counted up to two.
        "variety": {
            split: [min(2, len(_distinct(values[ids]))) for values, _ in columns]
            for split, ids in splits.items()
        },
    }


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    return np.unique(values[~np.isnan(values)])


def _suggested(values: NDArray[Any], words: list[str] | None) -> str:
    distinct = _distinct(values)
    if words is not None or np.isin(distinct, (0, 1)).all():
        if len(distinct) > MOST_CLASSES_INFERRED:
            return "text"
        return "binary" if len(distinct) <= 2 else "multiclass"
    if -1 <= distinct[0] <= 1 and (distinct == distinct.round()).all():
        if len(distinct) == 2:
            return "binary"
        if 2 < len(distinct) <= MOST_CLASSES_INFERRED and (np.diff(distinct) == 1).all():
            return "multiclass"
    return "regression"


def _inferred(suggested: list[str], names: list[str], source: str) -> str:
    if "text" in suggested:
        raise InputError(
            f'{source}: "{names[suggested.index("text")]}" has over {MOST_CLASSES_INFERRED} '
            "different words.\nIf they really are classes, pass --target-kind multiclass."
        )
    if len(suggested) == 1 or set(suggested) == {"binary"}:
        return suggested[0]
    if "regression" in suggested and "binary" not in suggested:
        return "regression"
    by_kind = {
        kind: [n for n, s in zip(names, suggested, strict=True) if s == kind] for kind in suggested
    }
    found = "; ".join(f"{kind}: {listed(some)}" for kind, some in by_kind.items())
    raise InputError(
        f"{source}: these targets can't be learned together ({found}).\nGive --label-column "
        "binary columns, numeric columns or one column of classes, leaving unknown labels blank, "
        "or pass --target-kind regression."
    )


def _misfit(
    kind: str, values: NDArray[Any], words: list[str] | None, columns: int, positive: str | None
) -> str:
    distinct = _distinct(values)
    if kind == "regression":
        return "" if words is None else "it holds words"
    if positive and unseen_classes([positive], _classes(values, words)):
        return f'it has no class "{positive}"'
    if kind == "binary":
        return f"it has {len(distinct):,} different values" if len(distinct) > 2 else ""
    if columns > 1:
        return "there can be only one"
    return "" if (distinct == distinct.round()).all() else "it holds fractions"


def _classes(values: NDArray[Any], words: list[str] | None) -> list[Any]:
    numbers = [
        int(value) if value == value.round() else float(value) for value in _distinct(values)
    ]
    return numbers if words is None else [words[int(place)] for place in numbers]


def _renumber(
    values: NDArray[Any], words: list[str] | None, kind: str, positive: str | None
) -> list[Any]:
    """Replace each label by its class's place in the list that is returned."""
    distinct, known, classes = _distinct(values), ~np.isnan(values), _classes(values, words)
    places = np.arange(len(classes))
    if kind == "binary" and not positive and all(_truth(name) is not None for name in classes):
        places, classes = np.array([_truth(name) for name in classes], int), [0, 1]
    elif kind == "binary" and len(classes) == 2:
        first, second = (str(name).casefold() for name in classes)
        if first == positive.casefold() if positive else _negates(second, first):
            places, classes = places[::-1], classes[::-1]
    values[known] = places[np.searchsorted(distinct, values[known])]
    return classes


def _negates(word: str, other: str) -> bool:
    """As "non-inhibitor" does "inhibitor", and "BBB-" does "BBB+"."""
    is_signed = word.endswith("-") and other == word[:-1] + "+"
    return is_signed or bool(re.fullmatch(rf"(non|not|no|in|un)[-_ ]?{re.escape(other)}", word))


def _truth(label: str | float) -> bool | None:
    word = str(label).casefold()
    return True if word in YES | {"1"} else False if word in NO | {"0", "-1"} else None


def _standardisation(values: NDArray[Any], train: NDArray[np.int64], kind: str) -> Facts:
    """The training labels' mean and standard deviation for regression; else 0 and 1."""
    means, deviations = [0.0] * values.shape[1], [1.0] * values.shape[1]
    for target, column in enumerate(values.T if kind == "regression" else ()):
        if len(known := column[train][~np.isnan(column[train])].astype(np.float64)):
            means[target], deviations[target] = float(known.mean()), float(known.std()) or 1.0
    return {"mean": means, "deviation": deviations}


def describe(targets: Facts) -> str:
    names, classes = targets["names"], targets["classes"]
    kind = f"{len(names):,} {targets['kind']}"
    text = f"Targets: {kind} ({listed(names)}), with {targets['missing']:,} labels missing"
    if targets["kind"] == "multiclass":
        text += (
            f"; the {len(classes[0]):,} classes are {listed([str(name) for name in classes[0]])}"
        )
    if targets["kind"] == "binary" and any(pair != [0, 1] for pair in classes):
        text += (
            f"; positive is {listed([str(pair[-1]) for pair in classes])} (see --positive-class)"
        )
    return text


def output_count(targets: Facts) -> int:
    return len(targets["classes"][0] if targets["kind"] == "multiclass" else targets["names"])


def checked_outputs(outputs: Any, rows: int, targets: Facts) -> Tensor:
    """Those of a user's model."""
    wanted = [rows, output_count(targets)]
    if (
        found := list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
    ) != wanted:
        raise InputError(
            f"The model returned {found}, not {wanted}.\nReturn a row of outputs for each "
            "example. For nodes, use all the blocks: --layers sets how many."
        )
    return outputs


def loss(kind: str, outputs: Tensor, labels: Tensor) -> Loss:
    """Cross-entropy of logits, or squared error, summed over the known labels [items, targets]."""
    known, filled = ~labels.isnan(), labels.nan_to_num()
    if kind == "multiclass":
        each = functional.cross_entropy(outputs, filled[:, 0].long(), reduction="none")[:, None]
    elif kind == "binary":
        each = functional.binary_cross_entropy_with_logits(outputs, filled, reduction="none")
    else:
        each = (outputs - filled).square()
    return Loss(torch.where(known, each, 0).sum(), known.sum())


def unseen_classes(classes: Sequence[Any], trained: Sequence[Any]) -> list[str]:
    """Those of other data's classes that a model doesn't have."""
    known = {str(name).casefold() for name in trained}
    return [str(name) for name in classes if str(name).casefold() not in known]


def as_classes_of(
    labels: NDArray[Any], classes: Sequence[Any], others: Sequence[Any]
) -> NDArray[Any]:
    """Places in `classes` as places in `others`, or -1 for a class that `others` lack."""
    places = {str(name).casefold(): place for place, name in enumerate(others)}
    table = np.array([places.get(str(name).casefold(), -1) for name in classes])
    return np.where(np.isnan(labels), np.nan, table[np.nan_to_num(labels).astype(int)])
