"""Making a user's model, with stock dropout and batch norm, give one result on any device count.

Random layers are seeded for each micro-batch. Batch norm leaves its running statistics to the
engine. A model that mixes examples, or draws random numbers, gets whole micro-batches.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from abreast.engine.task import Task
from abreast.engine.transfer import moved
from abreast.world import World

STOCK_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
EXAMPLES_TRIED = 8
REASONS = ("has batch norm", "draws random numbers", "lets examples affect each other")


@dataclass(frozen=True)
class Habits:
    reason: str  # why its micro-batches can't be split, or ""
    own_state: list[str]  # buffers that it changes by itself, which the ranks can't keep alike


def adopt_norms(model: nn.Module) -> None:
    """They keep their class and their state's names, and become the engine's `Norm`."""
    for module in model.modules():
        norm: Any = module
        if type(norm) in STOCK_NORMS and norm.track_running_stats and norm.momentum is not None:
            norm.team, norm.observed, norm.forward = World(), [], partial(_normalised, norm)


def _normalised(norm: Any, x: Tensor) -> Tensor:
    mean, variance = norm.running_mean, norm.running_var
    if learns := norm.training and x.numel() > x.shape[1]:
        norm.observed.append(mean.new_ones(3, len(mean)))
        mean, variance, _ = norm.observed[-1]  # which a momentum of 1 overwrites
    return functional.batch_norm(x, mean, variance, norm.weight, norm.bias, learns, 1, norm.eps)


@contextmanager
def seeded(key: int, device: torch.device) -> Iterator[None]:
    """PyTorch's generators follow from `key` in the block, and are as before after it."""
    generators = _generators(device)
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(key)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def _generators(device: torch.device) -> list[torch.Generator]:
    on_card = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_card]


@torch.no_grad()
def habits_of(task: Task[Any], model: nn.Module, world: World) -> Habits:
    """Try a copy on a few examples, together and in two halves. All ranks give the same answer."""
    trial, ids = copy.deepcopy(model), torch.arange(min(EXAMPLES_TRIED, task.train_size))
    batches = [moved(task.load(part, 0, 1), world.device) for part in (ids, *ids.chunk(2))]
    with seeded(0, world.device):
        before = [generator.get_state() for generator in _generators(world.device)]
        whole = float(task.loss(trial, batches[0]).total)
        after = [generator.get_state() for generator in _generators(world.device)]
        has_norm = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in model.modules())
        halves = [whole] if has_norm else [float(task.loss(trial, b).total) for b in batches[1:]]
    tolerance = torch.finfo(next(model.parameters()).dtype).eps ** 0.6
    is_coupled = abs(whole - sum(halves)) > tolerance * sum(map(abs, halves))
    found = torch.tensor([has_norm, not all(map(torch.equal, before, after)), is_coupled])
    reasons = zip(REASONS, world.stack(found.long()).any(0).tolist(), strict=True)
    buffers = zip(model.named_buffers(), trial.buffers(), strict=False)
    changed = [name for (name, own), tried in buffers if not torch.equal(own, tried)]
    return Habits(next((reason for reason, holds in reasons if holds), ""), changed)
