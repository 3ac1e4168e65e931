import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error

from abreast.tasks.metrics import score
from tests.molecules import import_ogb


def ogbs_score(name, predicted, true):
    evaluator = import_ogb("graphproppred").Evaluator(name)
    return next(iter(evaluator.eval({"y_pred": predicted, "y_true": true}).values()))


@pytest.mark.parametrize(
    ("name", "metric", "tasks"),
    [("ogbg-molhiv", "rocauc", 1), ("ogbg-moltox21", "rocauc", 12), ("ogbg-molpcba", "ap", 128)],
)
def test_rankings_equal_ogbs_with_ties_missing_labels_and_single_class_tasks(name, metric, tasks):
    random = np.random.default_rng(0)
    true = (random.random((200, tasks)) < 0.2).astype(np.float32)
    predicted = (true + random.normal(size=true.shape)).round(1)
    true[:, 1:2], true[:, 2:3], true[:, 3:4] = 0, 1, np.nan
    true[random.random(true.shape) < 0.4] = np.nan
    assert score(metric, predicted, true) == pytest.approx(
        ogbs_score(name, predicted, true), rel=1e-12
    )


def test_errors_equal_ogbs_and_scikit_learns():
    predicted, true = np.random.default_rng(0).normal(size=(2, 50, 2)) * [1, 10]
    true[::3, 0] = np.nan
    each = [ogbs_score("ogbg-molesol", predicted[:, [t]], true[:, [t]]) for t in range(2)]
    assert score("rmse", predicted, true) == pytest.approx(np.mean(each))
    expected = mean_absolute_error(true[1::3], predicted[1::3])
    assert score("mae", predicted[1::3], true[1::3]) == pytest.approx(expected)


def test_accuracy_equals_ogbs():
    random = np.random.default_rng(0)
    logits, true = random.normal(size=(90, 3)), random.integers(3, size=(90, 1)).astype(float)
    true[::4] = np.nan
    expected = ogbs_score("ogbg-ppa", logits.argmax(1)[:, None], true)
    assert score("accuracy", logits.argmax(1)[:, None], true) == pytest.approx(expected)
