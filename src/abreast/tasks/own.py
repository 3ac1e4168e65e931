"""A user's own task and model, as the engine sees them."""

import copy
import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from abreast.engine.recipe import Recipe
from abreast.engine.sharing import Compute, Sharing, never_empty
from abreast.engine.task import Loss, Metric
from abreast.engine.trainer import dtype_of
from abreast.engine.transfer import map_tensors
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.world import World

OWN_TASK = "own"
EXAMPLES_IN_FINGERPRINT = 64


@dataclass(frozen=True)
class OwnSetup:
    task: Any
    model: Any  # a module, or what builds one
    recipe: Recipe
    fingerprint: str

    def open(self, world: World, progress: Progress | None = None) -> "OwnTask":
        return OwnTask(self)


class OwnTask:
    loads_on_device, is_foreign = False, True

    def __init__(self, setup: OwnSetup) -> None:
        self._task, self._model, self._recipe = setup.task, setup.model, setup.recipe
        self.train_size = int(setup.task.train_size)
        name = getattr(setup.task, "metric", "score")
        self.metric = Metric(name, getattr(setup.task, "higher_is_better", True))

    def build_model(self) -> nn.Module:
        return copy.deepcopy(self._model) if isinstance(self._model, nn.Module) else self._model()

    def load(self, ids: Tensor, key: int, step: int) -> Any:
        return self._typed(self._task.load(ids, key))

    def _typed(self, batch: Any) -> Any:
        dtype = dtype_of(self._recipe)
        return map_tensors(lambda t: t.to(dtype) if t.is_floating_point() else t, batch)

    def loss(self, model: nn.Module, batch: Any) -> Loss:
        found = self._task.loss(model, batch)
        if not (isinstance(found, tuple) and len(found) == 2 and found[0].numel() == 1):
            raise InputError(
                "The task's loss must return two things.\nGive the sum of the batch's losses, not "
                "their mean, and the count that it is over."
            )
        total, count = found[0].reshape(()), found[1]
        return Loss(
            total,
            count if isinstance(count, Tensor) else total.new_full((), count, dtype=torch.float64),
        )

    def evaluate(self, model: nn.Module, split: str, sharing: Sharing) -> float:
        def map_rows(compute: Compute, ids: Any, chunk: int | None = None) -> Tensor:
            ids, chunk = torch.as_tensor(ids), chunk or sharing.as_in_training(self._recipe)
            return sharing.map_rows(never_empty(partial(_rows, compute), ids[:1]), ids, chunk)

        def prepared(_: nn.Module, *arguments: Any) -> Any:
            return sharing.to_device(self._typed(arguments))

        with model.register_forward_pre_hook(prepared, with_kwargs=True):
            score = self._task.evaluate(model, split, map_rows)
        if not hasattr(score, "__float__"):
            raise InputError(f"The task's evaluate returned {score!r:.60}.\nReturn one number.")
        return float(score)


def _rows(compute: Compute, ids: Tensor) -> Tensor:
    if not isinstance(rows := compute(ids), Tensor) or rows.ndim == 0:
        raise InputError(
            f"What map_rows was given returned {rows!r:.60}.\n"
            "Return one tensor, with a row for each id."
        )
    return rows


def first_state(model: Any) -> Any:
    """A copy, so that the run can be verified after the model has got its best weights."""
    try:
        return copy.deepcopy(model)
    except (RuntimeError, ValueError, TypeError) as error:
        raise InputError(
            f"The model can't be copied ({error!s:.100}).\nGive a function that builds it instead."
        ) from None


def check_task(task: Any, model: Any) -> None:
    if lacking := [name for name in ("train_size", "load", "loss") if not hasattr(task, name)]:
        raise InputError(
            f"The task has no {lacking[0]}.\nGive it train_size, load(ids, key) and "
            "loss(model, batch), and if it can be scored evaluate(model, split, map_rows)."
        )
    if task.train_size < 1:
        raise InputError(f"The task's train_size is {task.train_size}.\nGive it some examples.")
    if not callable(model):
        raise InputError("The model isn't a torch.nn.Module.\nGive one, or what builds one.")


def fingerprint_of(task: Any) -> str:
    """The task's own, or else one of its size and some of its examples."""
    if own := getattr(task, "fingerprint", None):
        return str(own)
    digest = hashlib.sha256(str(task.train_size).encode())

    def add(tensor: Tensor) -> Tensor:
        digest.update(
            tensor.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8).numpy().data
        )
        return tensor

    ids = torch.linspace(0, task.train_size - 1, EXAMPLES_IN_FINGERPRINT, dtype=torch.float64)
    map_tensors(add, task.load(ids.long().unique(), 0))
    return digest.hexdigest()
