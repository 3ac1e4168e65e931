"""One optimiser step, with the gradient that a single process would compute."""

import inspect
from collections.abc import Iterable
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from abreast import keys
from abreast.engine.devices import moved
from abreast.engine.plan import Step
from abreast.engine.recipe import Recipe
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
        self._objective = _distributed(objective) if world.size > 1 else objective

    def load(self, step: Step) -> Batch:
        return self.task.load(step.ids[self.world.share(len(step.ids))], step.key)

    def take(self, step: Step, batch: Batch) -> tuple[float, int]:
        """Update the model. Returns the loss summed over all ranks, and its count of labels."""
        self.free_gradients()
        total, count = self._objective(moved(batch, self.world.device))
        # The count of all ranks isn't known yet, so the batch size stands in for it. The ranks
        # undo DistributedDataParallel's averaging.
        (total * (self.world.size / len(step.ids))).backward()
        sums = torch.stack([total.detach().double(), count.double()])
        loss, labels = self.world.sum(sums).tolist()
        if labels:
            self._update(step.lr, correction=len(step.ids) / labels)
        return loss, int(labels)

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


def _distributed(objective: nn.Module) -> DistributedDataParallel:
    # Buffers are the engine's to keep in step. PyTorch 2.13 renamed the switch.
    known = inspect.signature(DistributedDataParallel.__init__).parameters
    switch = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    settings: dict[str, Any] = {switch: False, "gradient_as_bucket_view": True}
    return DistributedDataParallel(objective, **settings)


def _optimizer(parameters: Iterable[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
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
