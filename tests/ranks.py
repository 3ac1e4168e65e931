"""Running things on real processes, and what it means for two runs to match."""

import json
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from abreast.engine.devices import Devices
from abreast.engine.folder import RunFolder
from abreast.engine.journal import Request
from abreast.engine.launch import launch
from abreast.engine.recipe import TrainingRuntime
from abreast.progress import Progress
from abreast.tasks import jobs


def cpus(count):
    return Devices((torch.device("cpu"),) * count, threads=1)


def run_all(work, count):
    """The results of a dict of jobs. They share one set of processes, which are slow to start."""
    return launch(partial(_each, work), cpus(count), Progress())


def _each(work, world, progress):
    return {name: job(world, progress) for name, job in work.items()}


def without_mailbox(job, world, progress):
    """The job with PyTorch's own exchanges, which GPUs and separate machines use."""
    with mock.patch("abreast.engine.mailbox.Mailbox", side_effect=OSError):
        return job(world, progress)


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


def request_for(folder, recipe, runtime, epochs=None):
    config = {
        "task": "test",
        "recipe": asdict(recipe),
        "stretches": [],
        "data": {"fingerprint": ""},
    }
    return Request(RunFolder(folder), config, runtime, continues=True, epochs=epochs)


def train(setup, folder, world, progress, **runtime):
    """It goes on with the run if the folder has one."""
    request = request_for(folder, setup.recipe, TrainingRuntime(**runtime))
    return jobs.train(setup, request, world, progress)


def trace_and_train(setup, folder, world, progress):
    trace, summary = jobs.trace(setup, 10, world, progress), train(setup, folder, world, progress)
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


def outcome(folder):
    """All that a run's folder says of the result: its logs without times, and its weights."""
    logs = [lines(folder / f"{name}.jsonl") for name in ("steps", "epochs")]
    last = max((folder / "checkpoints").glob("*.safetensors"))
    summary = json.loads((folder / "summary.json").read_text())
    return {
        "logs": [{k: v for k, v in line.items() if "seconds" not in k} for g in logs for line in g],
        "scores": [summary[name] or 0 for name in ("valid", "test", "best_epoch", "steps")],
        "best": load_file(folder / "model.safetensors"),
        "last": {k: v for k, v in load_file(last).items() if not k.startswith("optimizer")},
    }


def assert_same_outcome(folder, other, tolerance=0):
    found, expected = outcome(folder), outcome(other)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
