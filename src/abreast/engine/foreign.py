"""Making a user's model, with stock dropout and batch norm, give one result on any device count.

Random layers are seeded for each micro-batch. Batch norm leaves its running statistics to the
engine. A model that mixes examples, or draws random numbers, gets whole micro-batches.
"""

import copy
import math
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
from abreast.errors import InputError
from abreast.world import World

STOCK_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
EXAMPLES_TRIED = 8
REASONS = ("has batch norm", "draws random numbers", "lets examples affect each other")


@dataclass(frozen=True)
class Habits:
    reason: str  # why its micro-batches can't be split, or ""
    own_state: list[str]  # buffers that it changes by itself, which the ranks can't keep alike


def adopt(task: Task[Any], model: nn.Module, key: int, device: torch.device) -> None:
    """Stock norms keep their class and their state's names, and become the engine's `Norm`."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        modes = {module: module.training for module in model.modules()}
        with seeded(key, device), torch.no_grad():
            task.loss(model.eval(), _trial_batches(task, device)[0])
        for module, mode in modes.items():
            module.training = mode
    if not model.training:  # as pretrained ones come; a part that is in that mode alone stays so
        model.train()
    for module in model.modules():
        norm: Any = module
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.sparse = False  # fused updates take dense gradients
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


def _trial_batches(task: Task[Any], device: torch.device) -> list[Any]:
    """A few examples together, and then each half of them."""
    ids = torch.arange(min(EXAMPLES_TRIED, task.train_size))
    return [moved(task.load(part, 0, 1), device) for part in (ids, *ids.chunk(2))]


@torch.no_grad()
def check_summed(task: Task[Any], model: nn.Module, device: torch.device) -> None:
    """Refuse a loss that is the mean of its halves' instead of their sum."""
    try:
        with seeded(0, device):
            trial = copy.deepcopy(model).eval()
            losses = [task.loss(trial, batch) for batch in _trial_batches(task, device)]
    except Exception:  # it may give a loss only in training, whose first step shows real faults
        return
    (whole, count), *halves = [(float(loss.total), float(loss.count)) for loss in losses]
    mean = sum(total * own for total, own in halves) / (count or 1)
    if math.isclose(whole, mean, rel_tol=1e-4) and not math.isclose(
        whole, sum(t for t, _ in halves), rel_tol=0.01
    ):
        raise InputError(
            'The task\'s loss is a mean.\nReturn the sum, as with reduction="sum": the engine '
            "divides by the count of all devices."
        )


@torch.no_grad()
def habits_of(task: Task[Any], model: nn.Module, world: World) -> Habits:
    """Try a copy on a few examples, together and in two halves. All ranks give the same answer."""
    trial, batches = copy.deepcopy(model), _trial_batches(task, world.device)
    with seeded(0, world.device):
        for parameter in trial.parameters():  # a layer that starts at zero would hide the others
            if parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter), alpha=0.05)
        before = [generator.get_state() for generator in _generators(world.device)]
        whole = float(task.loss(trial, batches[0]).total)
        after = [generator.get_state() for generator in _generators(world.device)]
        has_norm = any(
            isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training for m in model.modules()
        )
        halves = [whole] if has_norm else [float(task.loss(trial, b).total) for b in batches[1:]]
    tolerance = torch.finfo(next(model.parameters()).dtype).eps ** 0.6
    is_coupled = abs(whole - sum(halves)) > tolerance * sum(map(abs, halves))
    found = torch.tensor([has_norm, not all(map(torch.equal, before, after)), is_coupled])
    reasons = zip(REASONS, world.stack(found.long()).any(0).tolist(), strict=True)
    buffers = zip(model.named_buffers(), trial.buffers(), strict=False)
    changed = [name for (name, own), tried in buffers if not torch.equal(own, tried)]
    return Habits(next((reason for reason, holds in reasons if holds), ""), changed)
