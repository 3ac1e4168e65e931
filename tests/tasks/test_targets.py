import math

import numpy as np
import pytest
import torch

from abreast import InputError
from abreast.tasks import targets

NAN = math.nan


def encoded(*columns, words=None, kind=None, positive=None, train=None):
    values = np.array(columns, np.float32).T
    labels = targets.Labels(list("abc")[: len(columns)], values, [words] * len(columns))
    facts = targets.encode(
        labels, kind, positive, {"train": np.arange(train or len(values))}, "t.csv"
    )
    return facts, values.T


@pytest.mark.parametrize(
    ("column", "words", "kind", "classes", "stored"),
    [
        ([0, 1, NAN], None, "binary", [0, 1], [0, 1, NAN]),
        ([1, 1], None, "binary", [0, 1], [1, 1]),
        ([1, -1], None, "binary", [0, 1], [1, 0]),
        ([2, 1], None, "binary", [1, 2], [1, 0]),
        ([0, 1], ["Active", "Inactive"], "binary", [0, 1], [1, 0]),
        ([0, 1], ["cis", "trans"], "binary", ["cis", "trans"], [0, 1]),
        ([0, 1], ["BBB+", "BBB-"], "binary", ["BBB-", "BBB+"], [1, 0]),
        ([0, 1], ["binder", "non-binder"], "binary", ["non-binder", "binder"], [1, 0]),
        ([3, 1, 2], None, "multiclass", [1, 2, 3], [2, 0, 1]),
        ([2, 0, 1], ["CA", "CI", "CM"], "multiclass", ["CA", "CI", "CM"], [2, 0, 1]),
        ([0, 1, 0.5], None, "regression", None, [0, 1, 0.5]),
        ([0, 1, 70], None, "regression", None, [0, 1, 70]),
    ],
)
def test_the_kind_is_inferred_from_the_labels(column, words, kind, classes, stored):
    facts, values = encoded(column, words=words)
    assert (facts["kind"], facts["classes"]) == (kind, [classes])
    np.testing.assert_array_equal(values[0], stored)


def test_the_positive_class_can_be_named():
    facts, values = encoded([0, 1], words=["cis", "trans"], positive="CIS")
    assert (facts["classes"], values.tolist()) == ([["trans", "cis"]], [[1, 0]])
    with pytest.raises(InputError, match='has no class "up"'):
        encoded([0, 1], words=["cis", "trans"], positive="up")


def test_regression_is_standardised_by_the_training_labels_alone():
    facts, _ = encoded([1, 3, NAN, 900], [5, 5, 5, 0.5], kind="regression", train=3)
    assert (facts["mean"], facts["deviation"]) == ([2, 5], [1, 1])


@pytest.mark.parametrize(
    ("columns", "kind", "message"),
    [
        ([[0, 1, 1], [0.5, 2, 3]], None, 'binary: "a"; regression: "b"'),
        ([[0, 1, -1], [0, -1, 1]], None, "leaving unknown labels blank"),
        ([[0, 1, 2]], "binary", "it has 3 different values"),
        ([[0, 1, 2.5]], "multiclass", "it holds fractions"),
    ],
)
def test_targets_that_do_not_fit_are_refused(columns, kind, message):
    with pytest.raises(InputError, match=message):
        encoded(*columns, kind=kind)


@pytest.mark.parametrize(
    ("kind", "labels", "total", "count"),
    [
        ("binary", [[1, NAN], [0, 0]], math.log(2) + math.log(1 + math.e) + math.log(2), 3),
        ("regression", [[3, NAN], [NAN, -2]], 9 + 4, 2),
        ("multiclass", [[1], [NAN]], math.log(1 + math.exp(-2)), 1),
    ],
)
def test_the_loss_sums_over_known_labels_only(kind, labels, total, count):
    outputs = torch.tensor([[0.0, 2.0], [1.0, 0.0]], requires_grad=True)
    loss = targets.loss(kind, outputs, torch.tensor(labels))
    assert (loss.total.item(), loss.count) == (pytest.approx(total), count)
    assert torch.autograd.grad(loss.total, outputs)[0].isfinite().all()
