"""Parts of Abreast's work, timed alone on a finished run. Usage: PART RUN. Prints JSON."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import abreast
from abreast.api import own_data
from abreast.api.kinds import kind_named
from abreast.engine import loop
from abreast.engine.devices import choose_devices
from abreast.engine.launch import launch
from abreast.engine.plan import Plan
from abreast.engine.recipe import Runtime
from abreast.engine.sharing import Sharing
from abreast.engine.trainer import Trainer
from abreast.progress import Progress
from abreast.tasks.jobs import Setup
from abreast.world import World

PRODUCTS = [
    *(f"aten::{name}" for name in ("mm", "addmm", "addmm_", "bmm")),
    *("aten::mkldnn_convolution", "aten::convolution_backward", "mkldnn::_linear_pointwise"),
]


def mean_seconds(work: Callable[[], object], warm_up: int, count: int) -> float:
    for _ in range(warm_up):
        work()
    started = time.perf_counter()
    for _ in range(count):
        work()
    return (time.perf_counter() - started) / count


def measure(part: str, setup: Setup, world: World, progress: Progress) -> float:
    trainer: Trainer[Any] = Trainer(setup.open(world), setup.recipe, world)
    steps, model = Plan(setup.recipe, trainer.task.train_size).steps(100), trainer.model
    if part == "batch":
        return mean_seconds(lambda: trainer.load(next(steps)), 5, 30)
    if part == "inference":
        sharing = Sharing(world, progress)
        return mean_seconds(lambda: loop.evaluate(trainer.task, model, "test", sharing), 1, 2)
    if part == "bare":
        return bare_step(model, trainer.load(next(steps))[0].pixels)

    def step() -> None:
        trainer.take(step := next(steps), trainer.load(step))

    # On one thread, so that the share is one of all the work, loading included.
    torch.set_num_threads(1)
    mean_seconds(step, 3, 1)
    with torch.profiler.profile() as trace:
        seconds = 5 * mean_seconds(step, 0, 5)
    # Their own time, because some first copy a factor, which isn't arithmetic.
    products = [event for event in trace.key_averages() if event.key in PRODUCTS]
    return sum(event.self_cpu_time_total for event in products) / 1e6 / seconds


def bare_step(network: torch.nn.Module, pixels: torch.Tensor) -> float:
    """A detector's forward pass, backward pass and update, with no loading and no real loss."""
    images = pixels.permute(0, 3, 1, 2) / 255
    optimizer = torch.optim.AdamW(network.parameters(), 1e-6, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        sum(raw.square().mean() for raw in network(images)).backward()
        optimizer.step()

    return mean_seconds(step, 5, 20)


def main(part: str, path: Path) -> None:
    config = abreast.Run(path).config
    kind = kind_named(config["task"])
    store, _ = own_data.find(kind, config["data"], path, Progress(), None, {})
    recipe = kind.recipe.take_from(config["recipe"] | {"eval": "exact"})
    job = partial(measure, part, Setup(kind, store, recipe, store.facts))
    print(json.dumps({part: launch(job, choose_devices(Runtime(devices="cpu")), Progress())}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
