import time
from contextlib import contextmanager

import pytest

import abreast
from abreast.api import scaling
from abreast.cli.printing import print_scaling
from abreast.engine import timing
from abreast.engine.recipe import Recipe
from abreast.world import World
from tests.engine.toy import Toy
from tests.graphs import awkward_graph


def test_scale_times_and_trains_each_count_and_marks_those_that_are_too_many(
    tmp_path, monkeypatch, capsys
):
    recipe = {
        "hidden": 8,
        "layers": 2,
        "batch_size": 20,
        "epochs": 2,
        "precision": "fp64",
        "lr": 0.05,
    }
    run = abreast.train("nodes", awkward_graph(), out=tmp_path / "run", **recipe)
    wide = abreast.train(
        "nodes", awkward_graph(), out=tmp_path / "wide", **recipe | {"batch_size": 40}
    )
    monkeypatch.setattr(scaling.joblib, "cpu_count", lambda: 1)
    result = run.scale(devices="cpu:2", epochs=2)
    rows = result["rows"]
    assert [
        (r["fixed"], r["devices"], r["batch_size"], r["meaningful"], r["test"]) for r in rows
    ] == [
        ("total", 1, 20, True, run.summary["test"]),
        ("total", 2, 20, False, run.summary["test"]),
        ("per_device", 1, 20, True, run.summary["test"]),
        ("per_device", 2, 40, False, wide.summary["test"]),
    ]
    for row in rows:
        assert row["epoch_seconds"] * row["samples_per_second"] == pytest.approx(71)
        assert row["efficiency"] * row["devices"] == pytest.approx(
            rows[0]["epoch_seconds"] / row["epoch_seconds"]
        )
    print_scaling(result)
    assert capsys.readouterr().out.count("meaningless") == 2


def test_time_is_put_down_to_what_took_it(monkeypatch):
    """On a clock that only the task moves."""
    clock, task = [0.0], Toy(size=24)
    loss = task.loss
    task.loss = lambda *given: (clock.append(clock[-1] + 0.3), loss(*given))[1]

    @contextmanager
    def slow_loading(load, steps, *_):
        yield ((clock.append(clock[-1] + 0.1), (step, load(step)))[1] for step in steps)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[-1])
    monkeypatch.setattr(timing, "prefetching", slow_loading)
    found = timing.time_steps(task, Recipe(batch_size=8, precision="fp64"), World())
    assert (found.samples_per_second, found.epoch_seconds) == pytest.approx((20, 1.2))
    assert (found.loading, found.computing, found.communicating) == pytest.approx((0.25, 0.75, 0))


@pytest.mark.parametrize(
    ("four", "wide", "verdict"),
    [
        ({"efficiency": 0.8, "speedup": 3.2}, 0.9, "It scales well: 4 devices give 3.2 times"),
        ({}, 0.9, "Past 2 devices the shares are too small: raise --batch-size"),
        ({"loading": 0.5}, 0.9, "Past 2 devices loading can't keep up"),
        ({"synchronises_norm": True}, 0.9, "use --micro-batches 4"),
        ({"steps_per_epoch": 1}, 0.9, "a batch is the whole training set"),
        ({}, 0.5, "exchanging gradients costs too much"),
        ({"communicating": 0.0}, 0.5, "each computes more slowly"),
        ({"meaningful": False}, 0.9, "It scales well: 2 devices"),
    ],
)
def test_the_verdict_names_the_cause(four, wide, verdict):
    usual = {
        "meaningful": True,
        "loading": 0,
        "communicating": 0.3,
        "synchronises_norm": False,
        "steps_per_epoch": 9,
    }
    rows = [
        usual | {"fixed": mode, "devices": count, "efficiency": efficiency, "speedup": 2}
        for mode, last in (("total", 0.4), ("per_device", wide))
        for count, efficiency in ((1, 1), (2, 0.9), (4, last))
    ]
    rows[2] |= four
    assert verdict in scaling.verdict(rows)
