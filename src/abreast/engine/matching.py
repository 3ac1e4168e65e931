"""Whether two runs computed the same thing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from abreast.engine.plan import Plan
from abreast.engine.trainer import Trainer

TOLERANCE = 1e-10  # for losses and first gradients, in float64
# A bias before a norm has a true gradient of zero, and Adam magnifies its rounding noise.
WEIGHT_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Trace:
    """The first steps of a run."""

    losses: Tensor  # [steps]
    gradients: list[Tensor]  # of the first step that had a label
    weights: list[Tensor]  # parameters and running statistics after the last step


@dataclass(frozen=True)
class Comparison:
    """The largest differences between two traces: absolute, or relative for values above one."""

    steps: int
    losses: float
    gradients: float
    weights: float

    @property
    def matches(self) -> bool:
        is_close = self.losses <= TOLERANCE and self.gradients <= TOLERANCE
        return is_close and self.weights <= WEIGHT_TOLERANCE


def trace(trainer: Trainer[Any], steps: int) -> Trace:
    """Take the first `steps` of the trainer's recipe."""
    plan = Plan(trainer.recipe, trainer.task.train_size)
    losses, gradients = [], list[Tensor]()
    for step in plan.steps(plan.last_step(steps)):
        loss, labels = trainer.take(step, trainer.load(step)).tolist()
        losses.append(loss / (labels or 1))
        if labels and not gradients:
            gradients = _copies(p.grad for p in trainer.parameters if p.grad is not None)
    weights = _copies(trainer.model.state_dict().values())
    return Trace(torch.tensor(losses, dtype=torch.float64), gradients, weights)


def _copies(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]


def compare(one: Trace, other: Trace) -> Comparison:
    return Comparison(
        steps=len(one.losses),
        losses=_largest_difference([one.losses], [other.losses]),
        gradients=_largest_difference(one.gradients, other.gradients),
        weights=_largest_difference(one.weights, other.weights),
    )


def _largest_difference(ones: list[Tensor], others: list[Tensor]) -> float:
    if [one.shape for one in ones] != [other.shape for other in others]:
        return math.inf
    differences = [
        ((one - other).abs() / one.abs().clamp(min=1)).nan_to_num(math.inf).max().item()
        for one, other in zip(ones, others, strict=True)
    ]
    return max(differences, default=0.0)
