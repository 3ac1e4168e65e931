"""One optimiser step, with the gradient that a single process would compute."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from abreast import keys
from abreast.engine.devices import moved
from abreast.engine.placement import Placement
from abreast.engine.plan import Step
from abreast.engine.recipe import Recipe
from abreast.engine.statistics import RunningStatistics
from abreast.engine.task import Batch, Task
from abreast.world import World


def dtype_of(recipe: Recipe) -> torch.dtype:
    return {"fp32": torch.float32, "fp64": torch.float64}[recipe.precision]


def initial_model(task: Task[Any], recipe: Recipe, device: torch.device) -> nn.Module:
    """The recipe's first weights. They are drawn on the CPU, to be the same on every device."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keys.derive(recipe.seed, "weights"))
        return task.build_model().to(device, dtype_of(recipe))


class Trainer(Generic[Batch]):
    """A model, its optimiser, and this rank's part in each step."""

    def __init__(self, task: Task[Batch], recipe: Recipe, world: World) -> None:
        self.task, self.recipe, self.world = task, recipe, world
        self.model = initial_model(task, recipe, world.device)
        self.parameters = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = _optimizer(self.parameters, recipe)
        objective = _Objective(task, self.model, self.parameters)
        self.placement = Placement(recipe.micro_batches, world)
        self._statistics = RunningStatistics(self.model, self.placement)
        self._objective: nn.Module = objective
        if world.size > 1:
            self._objective = _distributed(objective, overlap=not self._statistics.is_synchronised)

    def load(self, step: Step) -> list[Batch]:
        """This rank's share of each of its micro-batches."""
        return [
            self.task.load(ids, step.key, step.number) for ids in self.placement.shares(step.ids)
        ]

    def take(self, step: Step, batches: list[Batch]) -> tuple[float, int]:
        """Update the model. Returns the loss summed over all ranks, and its count of labels."""
        self.free_gradients()
        sums = torch.zeros(2, dtype=torch.float64, device=self.world.device)
        for index, batch in enumerate(batches, 1):
            with self._exchanging_gradients(index == len(batches)):
                total, count = self._objective(moved(batch, self.world.device))
                # The count of all ranks isn't known yet, so the batch size stands in for it.
                # The number of ranks undoes DistributedDataParallel's averaging.
                (total * (self.world.size / len(step.ids))).backward()
            sums += torch.stack([total.detach().double(), count.double()])
        loss, labels = self.world.sum(sums).tolist()
        if labels:
            self._update(step.lr, correction=len(step.ids) / labels)
            self._statistics.update()
        self._statistics.forget()
        return loss, int(labels)

    def _exchanging_gradients(self, wanted: bool) -> AbstractContextManager[None]:
        if not wanted and isinstance(self._objective, DistributedDataParallel):
            return self._objective.no_sync()
        return nullcontext()

    def describe_placement(self) -> str:
        if not self._statistics.is_synchronised:
            return str(self.placement)
        return (
            f"{self.placement}, with batch norm synchronised "
            f"(--micro-batches {self.world.size} needs no such exchange)"
        )

    def free_gradients(self) -> None:
        self.optimizer.zero_grad()

    def _update(self, lr: float, correction: float) -> None:
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is None:  # several ranks would have summed zeros here
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        if correction != 1:
            torch._foreach_mul_(gradients, correction)
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.optimizer.step()


class _Objective(nn.Module):
    """The model and its loss as one module, for DistributedDataParallel to wrap."""

    def __init__(self, task: Task[Any], model: nn.Module, trained: list[nn.Parameter]) -> None:
        super().__init__()
        self.task, self.model, self.trained = task, model, trained

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        loss = self.task.loss(self.model, batch)
        return _Touching.apply(loss.total, *self.trained), loss.count


class _Touching(torch.autograd.Function):
    """Make the loss reach every parameter, so that no rank waits for an unused one's gradient."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        ctx.count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * ctx.count


def _distributed(objective: nn.Module, overlap: bool) -> DistributedDataParallel:
    """Unless `overlap`, gradients are exchanged only once the backward pass has them all."""
    # Buffers are the engine's to keep in step. PyTorch 2.13 renamed the switch.
    known = inspect.signature(DistributedDataParallel.__init__).parameters
    switch = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    settings: dict[str, Any] = {switch: False, "gradient_as_bucket_view": True}
    if not overlap:
        # Norms exchange sums during that pass, and two exchanges at once can deadlock NCCL.
        # A single bucket is sent when the last gradient is in, which is after every norm's.
        settings["bucket_cap_mb"] = sum(p.nbytes for p in objective.parameters()) // 2**20 + 1
    return DistributedDataParallel(objective, **settings)


def _optimizer(trained: list[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    parameters: list[dict[str, Any]] = [{"params": trained}]
    if not recipe.decays_vectors:
        vectors = {"params": [p for p in trained if p.ndim < 2], "weight_decay": 0.0}
        parameters = [{"params": [p for p in trained if p.ndim >= 2]}, vectors]
    common: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    match recipe.optimizer:
        case "adam":
            return torch.optim.Adam(parameters, fused=True, **common)
        case "adamw":
            return torch.optim.AdamW(parameters, fused=True, **common)
        case "sgd":
            return torch.optim.SGD(parameters, momentum=recipe.momentum, **common)
        case "rmsprop":
            return torch.optim.RMSprop(parameters, momentum=recipe.momentum, **common)
