"""What each process does for each command."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from abreast.data.store import Facts, Store
from abreast.engine import loop, matching, timing
from abreast.engine.folder import WEIGHTS, RunFolder
from abreast.engine.journal import Request, opened
from abreast.engine.recipe import Recipe
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Task, reported
from abreast.engine.trainer import Trainer, initial_model
from abreast.options import Options, without_paths
from abreast.progress import Progress
from abreast.tasks.kind import Kind, PredictingTask
from abreast.tasks.own import OwnSetup
from abreast.world import World


@dataclass(frozen=True)
class Setup:
    """All that a process needs to open a task. It is small enough to send to every worker."""

    kind: Kind
    store: Store
    recipe: Recipe
    trained_on: Facts  # of the training data, which decided the model's shape
    data_on: str = "auto"

    def open(self, world: World, progress: Progress | None = None) -> PredictingTask:
        site = Site(world, progress or Progress(), self.data_on)
        return self.kind.open(self.store, self.recipe, self.trained_on, site)

    @property
    def fingerprint(self) -> str:
        return self.store.fingerprint


AnySetup = Setup | OwnSetup


def train(setup: AnySetup, request: Request, world: World, progress: Progress) -> dict[str, Any]:
    with opened(request, world, progress) as journal:
        recipe = setup.recipe.for_trained_model() if journal.start else setup.recipe
        setup = replace(setup, recipe=replace(recipe, epochs=journal.epochs))
        task = setup.open(world, progress)
        return loop.Training(task, setup.recipe, journal, world, progress).fit(request.runtime)


def evaluate(
    setup: AnySetup, run: RunFolder, split: str, world: World, progress: Progress
) -> dict[str, Any]:
    task = setup.open(world, progress)
    model = _trained(task, setup, run, {"split": split}, world)
    score = loop.evaluate(task, model, split, Sharing(world, progress))
    return {"metric": task.metric.name, "split": split, **reported("score", score)}


@torch.no_grad()
def predict(
    setup: Setup, run: RunFolder, out: Path, options: Options, world: World, progress: Progress
) -> None:
    task = setup.open(world, progress)
    model = _trained(task, setup, run, without_paths(options), world)
    parts = task.predict(model, Sharing(world, progress), options)
    if world.leads:
        task.write(out, parts, options)
    for _ in parts:  # the other ranks only help to compute them
        pass


def _trained(
    task: Task[Any], setup: AnySetup, run: RunFolder, options: dict[str, Any], world: World
) -> nn.Module:
    model = initial_model(task, setup.recipe, world.device)
    run.load_weights(model)
    if world.spans_machines:  # one that left an elastic job has an older copy of the run
        weights = hashlib.sha256(run.finished(WEIGHTS).read_bytes()).hexdigest()
        files = {"the run's weights": weights, "the data's fingerprint": setup.fingerprint}
        world.check_alike(files | without_paths(setup.recipe) | options)
    return model.eval()


def trace(setup: AnySetup, steps: int, world: World, progress: Progress) -> matching.Trace:
    return matching.trace(Trainer(setup.open(world, progress), setup.recipe, world), steps)


def time_steps(setups: list[AnySetup], world: World, progress: Progress) -> list[timing.Timing]:
    return [timing.time_steps(setup.open(world), setup.recipe, world) for setup in setups]
