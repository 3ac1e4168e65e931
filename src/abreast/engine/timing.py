"""How long a recipe's steps take on some ranks, and where that time goes."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from abreast.engine.plan import Plan, Step
from abreast.engine.prefetch import prefetching
from abreast.engine.recipe import Recipe
from abreast.engine.task import Task
from abreast.engine.trainer import Trainer
from abreast.world import World

STEPS_PER_TURN, FEWEST_TURNS, FEWEST_SECONDS = 5, 4, 3.0


@dataclass(frozen=True)
class Timing:
    samples_per_second: float
    epoch_seconds: float
    steps_per_epoch: int
    # Shares of the time. Communicating includes waiting for a slower rank.
    loading: float
    computing: float
    communicating: float
    synchronises_norm: bool


def time_steps(task: Task[Any], recipe: Recipe, world: World) -> Timing:
    """The ranks take turns of real steps, and of the same work with nothing exchanged.

    The difference is the cost of communicating, however much of that overlaps with computing.
    """
    plan = Plan(replace(recipe, epochs=10**9), task.train_size)
    trainers = [Trainer(task, recipe, world)]
    trainers += [Trainer(task, recipe, World(device=world.device)) for _ in range(world.size > 1)]
    steps, totals = plan.steps(plan.total_steps), torch.zeros(len(trainers), 3, dtype=torch.float64)
    with prefetching(trainers[0].load, steps, world.device, task.loads_on_device) as batches:
        for turn in itertools.count():
            found = torch.stack([_turn(trainer, batches, world) for trainer in trainers])
            totals += world.stack(found).mean(0).cpu() * (turn > 0)  # the first warms up
            if turn >= FEWEST_TURNS and totals[0, 0] >= FEWEST_SECONDS:
                break
    (seconds, waited, samples), alone = totals[0].tolist(), float(totals[-1, 0] - totals[-1, 1])
    computing = min(alone, seconds - waited)
    return Timing(
        samples_per_second=samples / seconds,
        epoch_seconds=task.train_size * seconds / samples,
        steps_per_epoch=plan.steps_per_epoch,
        loading=waited / seconds,
        computing=computing / seconds,
        communicating=(seconds - waited - computing) / seconds,
        synchronises_norm=trainers[0].synchronises_norm,
    )


def _turn(trainer: Trainer[Any], batches: Iterator[tuple[Step, Any]], world: World) -> torch.Tensor:
    """Its seconds, those of them spent waiting for data, and its samples."""
    world.barrier()
    started, waited, samples = time.perf_counter(), 0.0, 0
    for _ in range(STEPS_PER_TURN):
        asked = time.perf_counter()
        step, batch = next(batches)
        waited, samples = waited + time.perf_counter() - asked, samples + len(step.ids)
        sums = trainer.take(step, batch)
    sums.tolist()  # which waits for the device
    return torch.tensor([time.perf_counter() - started, waited, samples], dtype=torch.float64)
