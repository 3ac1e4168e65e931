"""Two and three real processes against one, with dropout on and unequal shares and labels."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from abreast.engine.matching import compare, trace
from abreast.engine.task import Loss
from abreast.engine.trainer import Trainer
from abreast.tasks import jobs
from tests.graphs import awkward_graph, node_setup, save_npz
from tests.ranks import assert_match, assert_same_run, train_all

RECIPE = {"batch_size": 25, "fanout": "3,2,4", "dropout": 0.5, "lr": 0.01, "epochs": 4}
CASES = {
    "sage": ({}, {}),
    "gcn": ({}, {"model": "gcn", "weight_decay": 5e-4}),
    "gat": ({}, {"model": "gat", "heads": 3}),
    "labor": ({}, {"sampler": "labor"}),
    "sampled evaluation": ({}, {"eval": "sampled"}),
    "4,097 nodes at batch 4,096": ({"nodes": 4300, "train": 4097}, {"batch_size": 4096}),
    **{
        f"{model} with a batch of 2 and 2 validation nodes": (
            {"train": 8, "valid": 2},
            {"model": model, "batch_size": 2},
        )
        for model in ("sage", "gcn", "gat")
    },
    "2 micro-batches": ({}, {"micro_batches": 2}),
    "4 micro-batches": ({}, {"micro_batches": 4}),
    "300 steps": ({}, {"epochs": 100}),
}


def mean_of_means(setup, world, progress):
    """What stock data parallelism computes: every rank's mean loss counts the same."""
    task = setup.open(world)
    summed = task.loss

    def averaged(model, batch):
        loss = summed(model, batch)
        return Loss(loss.total / loss.count, torch.tensor(1))

    task.loss = averaged
    return trace(Trainer(task, setup.recipe, world), 10)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root, setups = tmp_path_factory.mktemp("same"), {}
    for index, (name, (graph, options)) in enumerate(CASES.items()):
        setups[name] = node_setup(save_npz(root, awkward_graph(**graph), index), **RECIPE | options)
    single = replace(setups["gat"], recipe=replace(setups["gat"].recipe, precision="fp32"))
    extra = {("repeat", again): partial(jobs.trace, single, 10) for again in (0, 1)}
    extra["wrong"] = partial(mean_of_means, setups["sage"])
    return {count: train_all(setups, count, root, extra) for count in (1, 2, 3)}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", CASES)
def test_several_processes_match_one_and_give_its_scores(results, name, count):
    assert_same_run(results[1][name], results[count][name])


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("name", ["2 micro-batches", "4 micro-batches"])
def test_micro_batches_change_nothing_without_batch_norm(results, name, count):
    assert_same_run(results[1]["sage"], results[count][name])


@pytest.mark.parametrize("count", [2, 3])
def test_a_mean_of_each_ranks_mean_does_not_match(results, count):
    one = results[1]["sage"].trace
    assert_match(one, results[1]["wrong"])
    with pytest.raises(AssertionError):
        assert_match(one, results[count]["wrong"])
    assert not compare(one, results[count]["wrong"]).matches


@pytest.mark.parametrize("count", [1, 2, 3])
def test_repeating_a_float32_run_is_bit_for_bit(results, count):
    first, second = (results[count]["repeat", again].weights for again in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
