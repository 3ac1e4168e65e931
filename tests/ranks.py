"""Running things on real processes, and what it means for two runs to match."""

import json
from functools import partial

import torch

from abreast.engine.devices import Devices
from abreast.engine.launch import launch
from abreast.progress import Progress


def cpus(count):
    return Devices((torch.device("cpu"),) * count, threads=1)


def run_all(jobs, count):
    """The results of a dict of jobs. They share one set of processes, which are slow to start."""
    return launch(partial(_each, jobs), cpus(count), Progress())


def _each(jobs, world, progress):
    return {name: job(world, progress) for name, job in jobs.items()}


def assert_match(one, other):
    torch.testing.assert_close(other.losses, one.losses, rtol=1e-10, atol=1e-10)
    assert one.gradients
    torch.testing.assert_close(other.gradients, one.gradients, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(other.weights, one.weights, rtol=1e-8, atol=1e-8)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
