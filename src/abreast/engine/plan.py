"""What each step does, as a function of the recipe and the step's number alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor

from abreast import keys
from abreast.engine.recipe import Recipe
from abreast.world import even_part

DEFAULT_EPOCHS = 10
FEWEST_DEFAULT_STEPS = 300


class Stretch(TypedDict):
    """A change of the run's length. Steps up to `after_step` followed the old schedule."""

    after_step: int
    from_epochs: int
    to_epochs: int


def stretched(earlier: list[Stretch], step: int, before: int, epochs: int) -> list[Stretch]:
    """With one more, which replaces any that the run hasn't passed."""
    kept = [stretch for stretch in earlier if stretch["after_step"] < step]
    return [
        *kept,
        Stretch(after_step=step, from_epochs=_epochs_at(step, earlier, before), to_epochs=epochs),
    ]


def _epochs_at(step: int, stretches: Sequence[Stretch], latest: int) -> int:
    return next((s["from_epochs"] for s in stretches if step <= s["after_step"]), latest)


@dataclass(frozen=True)
class Step:
    number: int  # from 1
    epoch: int  # from 1
    ends_epoch: bool
    ids: Tensor  # [batch] training examples, for all ranks together
    key: int
    lr: float


class Plan:
    """Each epoch is shuffled and cut into batches whose sizes differ by at most one."""

    def __init__(self, recipe: Recipe, train_size: int, stretches: Sequence[Stretch] = ()) -> None:
        self.recipe, self.train_size, self._stretches = recipe, train_size, stretches
        self.steps_per_epoch = math.ceil(train_size / recipe.batch_size)
        enough = max(DEFAULT_EPOCHS, math.ceil(FEWEST_DEFAULT_STEPS / self.steps_per_epoch))
        self.epochs = recipe.epochs or enough
        self.total_steps = self.epochs * self.steps_per_epoch
        self.lr = recipe.own_schedule() or self._lr

    def last_step(self, max_steps: int | None) -> int:
        return min(self.total_steps, max_steps or self.total_steps)

    def steps(self, last: int, after: int = 0) -> Iterator[Step]:
        seed, per_epoch = self.recipe.seed, self.steps_per_epoch
        for epoch in range(after // per_epoch + 1, math.ceil(last / per_epoch) + 1):
            order = keys.permutation(keys.derive(seed, "epoch", epoch), self.train_size)
            before = (epoch - 1) * per_epoch
            for index in range(max(0, after - before), min(per_epoch, last - before)):
                number = before + index + 1
                ids = torch.from_numpy(order[even_part(self.train_size, per_epoch, index)])
                key = keys.derive(seed, "step", number)
                yield Step(number, epoch, index + 1 == per_epoch, ids, key, self.lr(number))

    def _lr(self, step: int) -> float:
        recipe, epochs = self.recipe, _epochs_at(step, self._stretches, self.epochs)
        if step <= recipe.warmup_steps:
            return recipe.lr * step / recipe.warmup_steps
        if recipe.schedule == "cosine":
            along = (step - 1 - recipe.warmup_steps) / (
                epochs * self.steps_per_epoch - recipe.warmup_steps
            )
            return recipe.lr * (1 + math.cos(math.pi * along)) / 2
        if recipe.schedule == "step":
            epochs_per_cut = recipe.lr_step_epochs or math.ceil(epochs / 3)
            cuts = (step - 1) // (self.steps_per_epoch * epochs_per_cut)
            return recipe.lr * recipe.lr_step_factor**cuts
        return recipe.lr
