"""Each task, paused in the middle of an epoch and resumed on real processes."""

import shutil
from dataclasses import replace
from functools import partial

import pytest

from tests.graphs import awkward_graph, node_setup, save_npz
from tests.molecules import binary_columns, graph_setup, save_table
from tests.pictures import detector_setup, save_voc, tiny_cfg, write
from tests.ranks import assert_same_outcome, lines, run_all, train

TASKS, PAUSE = ("nodes", "graphs", "detector"), 5


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("resumed")
    cfg = str(write(root / "net.cfg", tiny_cfg("yolo")))
    setups = {
        # Wide enough for several of DistributedDataParallel's buckets.
        "nodes": node_setup(save_npz(root, awkward_graph()), batch_size=25, epochs=3, hidden=400),
        "graphs": graph_setup(
            save_table(root / "t.csv", binary_columns()), batch_size=16, epochs=3
        ),
        "detector": detector_setup(save_voc(root / "voc"), cfg=cfg, batch_size=3, epochs=3),
    }

    def work(name, precision, pauses=(None,)):
        return {
            (task, name, pause): partial(
                train,
                replace(setup, recipe=replace(setup.recipe, precision=precision)),
                root / task / name,
                max_steps=pause,
            )
            for task, setup in setups.items()
            for pause in pauses
        }

    def on(count):
        return work(f"whole on {count}", "fp32") | work(f"paused on {count}", "fp32", [PAUSE, None])

    run_all(on(2) | work("whole", "fp64") | work("from 2 to 3", "fp64", [PAUSE]), 2)
    for task in TASKS:
        first, paused = root / task / "from 2 to 3", lines(root / task / "whole/steps.jsonl")
        assert paused[PAUSE - 1]["epoch"] == paused[PAUSE]["epoch"]
        shutil.copytree(first, root / task / "from 2 to 1")
    run_all(on(3) | work("from 2 to 3", "fp64"), 3)
    run_all(on(1) | work("from 2 to 1", "fp64"), 1)
    return root


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("task", TASKS)
def test_resuming_on_the_same_count_is_bit_for_bit(root, task, count):
    assert_same_outcome(root / task / f"paused on {count}", root / task / f"whole on {count}")


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("task", TASKS)
def test_resuming_on_another_count_matches(root, task, count):
    resumed, whole = root / task / f"from 2 to {count}", root / task / "whole"
    assert_same_outcome(resumed, whole, 1e-8)
    found, expected = (
        [line["loss"] for line in lines(f / "steps.jsonl")] for f in (resumed, whole)
    )
    assert found == pytest.approx(expected, rel=1e-10, abs=1e-10)
