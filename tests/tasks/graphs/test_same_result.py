"""Two and three real processes against one, with dropout on and running statistics compared."""

from functools import partial

import numpy as np
import pytest

from abreast.engine.matching import trace
from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe
from abreast.engine.trainer import Trainer
from abreast.nn.norm import BatchNorm
from abreast.tasks import jobs
from abreast.world import World
from tests.molecules import SMILES, binary_columns, graph_setup, save_table, splits
from tests.ranks import assert_match, assert_same_run, train_all, without_mailbox


def lopsided_columns():
    """In the first step, thirds of the batch have 1, 100 and no known labels."""
    columns = binary_columns(tasks=50, rows=22)
    order = next(Plan(Recipe(), 6).steps(1)).ids.numpy()
    for task in range(50):
        columns[f"task{task}"][order] = [np.nan if task else 1, np.nan, task % 2, 1, np.nan, np.nan]
    return columns


def single_target(values):
    return {"smiles": SMILES, "y": values, "split": splits(len(SMILES), valid=2)}


# The first three molecules are single atoms.
CASES = {
    f"{name}, {count} micro-batches": (columns, options | {"micro_batches": count})
    for count in (1, 2, 4)
    for name, columns, options in [
        ("uneven shares", binary_columns(), {"batch_size": 19}),
        ("1, 100 and no labels", lopsided_columns(), {"batch_size": 6, "epochs": 3}),
        ("a batch of 2", binary_columns(rows=24), {"batch_size": 2}),
        ("one-graph micro-batches", binary_columns(rows=26), {"batch_size": 5}),
    ]
} | {
    "regression": (single_target(np.linspace(-3, 90, 68)), {"model": "gin", "batch_size": 19}),
    "classes": (single_target(list("abcd") * 17), {"batch_size": 19, "optimizer": "sgd"}),
}
THROUGH_GLOO = [name for name in CASES if name.startswith(("uneven", "a batch of 2"))]


def unsynchronised(setup, world, progress):
    """What stock data parallelism computes: each rank normalises its own rows."""
    trainer = Trainer(setup.open(world), setup.recipe, world)
    for module in trainer.model.modules():
        if isinstance(module, BatchNorm):
            module.team = World()
    return trace(trainer, 10)


@pytest.fixture(scope="module")
def setups(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    return {
        name: graph_setup(
            save_table(root / f"{name}.csv", columns), **{"epochs": 2, "layers": 2} | options
        )
        for name, (columns, options) in CASES.items()
    }


@pytest.fixture(scope="module")
def results(setups, tmp_path_factory):
    root = tmp_path_factory.mktemp("same")
    wrong = {"wrong": partial(unsynchronised, setups["uneven shares, 1 micro-batches"])}
    gloo = {
        (name, "gloo"): partial(without_mailbox, partial(jobs.trace, setups[name], 10))
        for name in THROUGH_GLOO
    }
    return {count: train_all(setups, count, root, wrong | gloo) for count in (1, 2, 3)}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", CASES)
def test_several_processes_match_one_and_give_its_scores(results, name, count):
    assert_same_run(results[1][name], results[count][name])


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", THROUGH_GLOO)
def test_several_processes_match_one_with_pytorchs_own_exchanges(results, name, count):
    assert_match(results[1][name].trace, results[count][name, "gloo"])


def test_the_lopsided_case_is_lopsided(setups):
    setup = setups["1, 100 and no labels, 1 micro-batches"]
    task, step = setup.open(World()), next(Plan(setup.recipe, 6).steps(1))
    counts = [int((~task.load(ids, 0)[1].isnan()).sum()) for ids in step.ids.split(2)]
    assert counts == [1, 100, 0]


@pytest.mark.parametrize("count", [2, 3])
def test_a_norm_for_each_rank_does_not_match(results, count):
    with pytest.raises(AssertionError):
        assert_match(results[1]["wrong"], results[count]["wrong"])
