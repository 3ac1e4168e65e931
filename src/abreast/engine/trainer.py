"""One optimiser step, with the gradient that a single process would compute."""

import inspect
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from abreast import keys
from abreast.engine import foreign
from abreast.engine.devices import supports_bf16
from abreast.engine.mailbox import with_mailbox
from abreast.engine.optimizer import Optimizer
from abreast.engine.placement import Placement
from abreast.engine.plan import Step
from abreast.engine.recipe import Recipe
from abreast.engine.statistics import RunningStatistics
from abreast.engine.task import Batch, Task
from abreast.engine.transfer import copies, moved
from abreast.errors import Diverged, InputError
from abreast.world import World

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def dtype_of(recipe: Recipe) -> torch.dtype:
    """The type of weights and inputs."""
    return torch.float64 if recipe.precision == "fp64" else torch.float32


def initial_model(task: Task[Any], recipe: Recipe, device: torch.device) -> nn.Module:
    """The recipe's first weights. They are drawn on the CPU, to be the same on every device."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keys.derive(recipe.seed, "weights"))
        return task.build_model().to(device, dtype_of(recipe))


class Trainer(Generic[Batch]):
    """A model, its optimiser, and this rank's part in each step."""

    def __init__(self, task: Task[Batch], recipe: Recipe, world: World) -> None:
        self.task, self.recipe, self.world = task, recipe, with_mailbox(world, world)
        if recipe.precision == "bf16" and not supports_bf16(world.device):
            raise InputError(f"{world.device} is too old for bfloat16.\nPass --precision fp16.")
        self.model = initial_model(task, recipe, world.device)
        if task.is_foreign:
            foreign.adopt(task, self.model, keys.derive(recipe.seed, "lazy weights"), world.device)
            foreign.check_summed(task, self.model, world.device)
        trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        if not trained:
            raise InputError("The model has no parameter to train.\nGive one that has.")
        self.parameters = list(trained.values())
        self.optimizer = Optimizer(trained, recipe)
        objective = _Objective(task, self.model, self.parameters, HALVES.get(recipe.precision))
        self.warnings: list[str] = []
        self.placement = Placement(
            recipe.micro_batches, self.world, not task.is_foreign or self._may_split()
        )
        self._statistics = RunningStatistics(self.model, self.placement)
        self._objective: nn.Module = objective
        if world.size > 1:
            self._objective = _distributed(objective, self.world, not self.synchronises_norm)
            for buffer in self.model.buffers():  # machines read first weights from their own files
                buffer.copy_(world.broadcast(0, buffer))

    def _may_split(self) -> bool:
        """Whether the micro-batches of a user's model may be split."""
        if (ranks := self.world.size) == 1:
            return True
        habits = foreign.habits_of(self.task, self.model, self.world)
        if habits.reason and self.recipe.micro_batches < ranks:
            self.warnings.append(
                f"the model {habits.reason}, so its micro-batches stay whole and some devices "
                f"idle. Pass --micro-batches {ranks} to use all"
            )
        if habits.own_state:
            self.warnings.append(
                f"the model changes its buffer {habits.own_state[0]} by itself, so the result "
                "depends on the number of devices"
            )
        return not habits.reason

    def state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Copies of the model's and the optimiser's."""
        return copies(self.model.state_dict()), copies(self.optimizer.state())

    def restore(self, model: dict[str, Tensor], optimizer: dict[str, Tensor]) -> None:
        try:
            self.model.load_state_dict(model)
            self.optimizer.restore(optimizer)
        except (RuntimeError, KeyError) as error:
            raise InputError(
                f"The checkpoint doesn't fit the model ({' '.join(str(error).split())[:300]})."
                "\nKeep the model, and which of its parameters are trained, as they were."
            ) from None

    def check_weights(self, step: int) -> None:
        """A step's loss shows only that the weights before it were sound."""
        if not nn.utils.get_total_norm(self.parameters, math.inf).isfinite():
            raise Diverged(
                f"The weights aren't finite after step {step}.\n"
                "Train again with a lower --lr or with --clip-norm."
            )

    def load(self, step: Step) -> list[Batch | None]:
        """This rank's share of each of its micro-batches. A user's task never gets an empty one."""
        return [
            self.task.load(ids, step.key, step.number)
            if len(ids) or not self.task.is_foreign
            else None
            for ids in self.placement.shares(step.ids)
        ]

    def take(self, step: Step, batches: list[Batch | None]) -> Tensor:
        """Update the model without waiting for the device.

        Returns [2] on it: the loss summed over all ranks, and its count of labels.
        """
        self.optimizer.free_gradients()
        sums = torch.zeros(2, dtype=torch.float64, device=self.world.device)
        for index, batch in enumerate(batches or [None], 1):
            with self._exchanging_gradients(index >= len(batches)), self._seeded(step, index):
                total, count = self._objective(moved(batch, self.world.device))
                # The count of all ranks isn't known yet, so the batch size stands in for it.
                self.optimizer.scaled(total / len(step.ids)).backward()
            sums += torch.stack([total.detach().double(), count.double()])
        labels = self.world.sum(sums)[1]
        # DistributedDataParallel's own exchange divides by the number of ranks.
        ranks = 1 if self.world.shortcut else self.world.size
        factor = (labels.where(labels > 0, 1) / (ranks * len(step.ids))).reciprocal()
        self.optimizer.step(step.lr, factor, skips=labels == 0)
        self._statistics.update(skips=labels == 0)
        return sums

    def _seeded(self, step: Step, index: int) -> AbstractContextManager[None]:
        if not self.task.is_foreign:
            return nullcontext()
        key = keys.derive(step.key, "micro-batch", self.placement.own.start + index)
        return foreign.seeded(key, self.world.device)

    def _exchanging_gradients(self, wanted: bool) -> AbstractContextManager[None]:
        if not wanted and isinstance(self._objective, DistributedDataParallel):
            return self._objective.no_sync()
        return nullcontext()

    @property
    def synchronises_norm(self) -> bool:
        return self._statistics.is_synchronised

    def describe_placement(self) -> str:
        if not self.synchronises_norm:
            return str(self.placement)
        return (
            f"{self.placement}, with batch norm synchronised "
            f"(--micro-batches {self.world.size} needs no such exchange)"
        )


class _Objective(nn.Module):
    """The model and its loss as one module, for DistributedDataParallel to wrap."""

    def __init__(
        self,
        task: Task[Any],
        model: nn.Module,
        trained: list[nn.Parameter],
        half: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.task, self.model, self.trained, self.half_type = task, model, trained, half

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        if batch is None:  # nothing to learn: zeros arrive from the last parameter to the first
            total = torch.stack([p.flatten()[:0].sum() for p in self.trained]).sum()
            return total, total.detach()
        kind = "cuda" if self.trained[0].is_cuda else "cpu"
        with torch.autocast(kind, self.half_type) if self.half_type else nullcontext():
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


def _distributed(objective: nn.Module, world: World, overlap: bool) -> DistributedDataParallel:
    """Unless `overlap`, gradients are exchanged only once the backward pass has them all."""
    # Buffers are the engine's to keep in step. PyTorch 2.13 renamed the switch.
    known = inspect.signature(DistributedDataParallel.__init__).parameters
    switch = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    settings: dict[str, Any] = {switch: False, "gradient_as_bucket_view": True}
    if not overlap or world.shortcut:
        # Norms exchange sums during that pass, and two exchanges at once can deadlock NCCL.
        # A single bucket is sent when the last gradient is in, which is after every norm's.
        settings["bucket_cap_mb"] = sum(p.nbytes for p in objective.parameters()) // 2**20 + 1
    wrapped = DistributedDataParallel(objective, **settings)
    if world.shortcut:
        wrapped.register_comm_hook(world, _add_up)
    # It regroups its buckets after the first pass, which changes the order of the ranks' sums.
    # The first step of a resumed run would then round differently than it did in an unbroken one.
    wrapped(None)[0].backward()
    return wrapped


def _add_up(world: World, bucket: GradBucket) -> Future[Tensor]:
    done: Future[Tensor] = Future()
    done.set_result(world.sum(bucket.buffer()))
    return done
