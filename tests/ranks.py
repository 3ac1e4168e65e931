"""Running things on real processes, and what it means for two runs to match."""

import json
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from abreast.engine.devices import Devices
from abreast.engine.folder import RunFolder
from abreast.engine.launch import launch
from abreast.progress import Progress
from abreast.tasks import jobs


def cpus(count):
    return Devices((torch.device("cpu"),) * count, threads=1)


def run_all(work, count):
    """The results of a dict of jobs. They share one set of processes, which are slow to start."""
    return launch(partial(_each, work), cpus(count), Progress())


def _each(work, world, progress):
    return {name: job(world, progress) for name, job in work.items()}


def assert_match(one, other):
    torch.testing.assert_close(other.losses, one.losses, rtol=1e-10, atol=1e-10)
    assert one.gradients
    torch.testing.assert_close(other.gradients, one.gradients, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(other.weights, one.weights, rtol=1e-8, atol=1e-8)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def train_all(setups, count, root, other_work=None):
    """For each setup, its first ten steps and a whole run, on `count` processes."""
    work = {
        name: partial(trace_and_train, setup, root / str(count) / name)
        for name, setup in setups.items()
    }
    return run_all(work | (other_work or {}), count)


def trace_and_train(setup, folder, world, progress):
    trace, run = jobs.trace(setup, 10, world, progress), RunFolder(folder)
    if world.leads:
        run.create({})
    summary = jobs.train(setup, run, None, world, progress)
    assert summary.pop("devices") == world.size
    return SimpleNamespace(trace=trace, summary=summary, folder=folder)


def assert_same_run(one, other):
    assert_match(one.trace, other.trace)
    assert other.summary == {
        name: value if isinstance(value, str) else pytest.approx(value, rel=1e-8)
        for name, value in one.summary.items()
    }
    for log, field in [("steps", "loss"), ("epochs", "valid")]:
        found, expected = (
            [line[field] for line in lines(r.folder / f"{log}.jsonl")] for r in (other, one)
        )
        assert found == pytest.approx(expected, rel=1e-8, abs=1e-8)
