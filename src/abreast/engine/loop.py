"""The training loop."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from abreast.engine.folder import EPOCHS, STEPS, RunFolder
from abreast.engine.ledger import Entry, Ledger, check_finite, mean_loss
from abreast.engine.plan import Plan
from abreast.engine.prefetch import prefetching
from abreast.engine.recipe import Recipe
from abreast.engine.sharing import Sharing
from abreast.engine.task import Task, reported
from abreast.engine.trainer import Trainer
from abreast.progress import Progress
from abreast.world import World


@dataclass(frozen=True)
class Best:
    """The model to keep: the first with the best validation score, or without scores the last."""

    epoch: int
    valid: float | None
    weights: dict[str, Tensor]


def evaluate(task: Task[Any], model: nn.Module, split: str, sharing: Sharing) -> float:
    model.eval()
    with torch.no_grad():
        score = task.evaluate(model, split, sharing)
    model.train()
    return score


class Training:
    """One rank's view of a run. All ranks take the same decisions; the first writes them down."""

    def __init__(
        self, task: Task[Any], recipe: Recipe, run: RunFolder, world: World, progress: Progress
    ) -> None:
        self.task, self.recipe, self.run = task, recipe, run
        self.world, self.progress = world, progress
        self.plan = Plan(recipe, task.train_size)
        self.trainer = Trainer(task, recipe, world)
        self.best: Best | None = None

    def fit(self, max_steps: int | None) -> dict[str, Any]:
        """Train, test the best model, and return the summary."""
        self._introduce()
        last, latest = self.plan.last_step(max_steps), ""
        epoch_loss, epoch_labels = 0.0, 0
        epoch_start = step_start = time.perf_counter()
        ledger, steps = Ledger(self.world), self.plan.steps(last)
        with prefetching(
            self.trainer.load, steps, self.world.device, self.task.loads_on_device
        ) as batches:
            for step, batch in batches:
                waited = time.perf_counter() - step_start
                sums = self.trainer.take(step, batch)
                ledger.add(Entry(step, time.perf_counter() - step_start, waited), sums)
                step_start = time.perf_counter()
                if not (ledger.is_full or step.ends_epoch or step.number == last):
                    continue
                for entry in ledger.fetch():
                    check_finite(entry, self.recipe.precision)
                    self._log(STEPS, entry.line())
                    epoch_loss, epoch_labels = epoch_loss + entry.total, epoch_labels + entry.labels
                loss = mean_loss(epoch_loss, epoch_labels)
                if step.ends_epoch or step.number == last:
                    valid = self._validate(step.epoch)
                    latest = "" if valid is None else f"  valid {valid:.4f}"
                if step.ends_epoch:
                    line = {"epoch": step.epoch, "loss": loss, "valid": valid}
                    self._log(EPOCHS, line | {"seconds": time.perf_counter() - epoch_start})
                    epoch_loss, epoch_labels, epoch_start = 0.0, 0, time.perf_counter()
                detail = f"epoch {step.epoch}/{self.plan.epochs}  loss {loss:.4f}{latest}"
                self.progress.advance("Step", step.number, last, detail)
                if step.ends_epoch and self._is_out_of_patience(step.epoch):
                    self.progress.advance("Step", step.number, step.number, detail)
                    self.progress.note(
                        f"Stopping: no better score in {self.recipe.patience} epochs"
                    )
                    break
                step_start = time.perf_counter()
        self.progress.note(
            f"Trained {step.number:,} of {self.plan.total_steps:,} steps, to {detail}"
        )
        return self._conclude(step.number)

    def _introduce(self) -> None:
        self.progress.note(f"Model: {sum(p.numel() for p in self.trainer.parameters):,} parameters")
        if self.world.size > 1 or self.recipe.micro_batches > 1:
            self.progress.note(f"Placement: {self.trainer.describe_placement()}")

    def _log(self, name: str, line: dict[str, Any]) -> None:
        if self.world.leads:
            self.run.log(name, line)

    def _score(self, split: str) -> float | None:
        if self.recipe.eval == "none":
            return None
        self.trainer.free_gradients()
        return evaluate(self.task, self.trainer.model, split, Sharing(self.world, self.progress))

    def _validate(self, epoch: int) -> float | None:
        """Score the model, and keep it if it is the best so far."""
        valid = self._score("valid")
        if self._is_best(valid):
            state = self.trainer.model.state_dict()
            self.best = Best(epoch, valid, {k: v.to("cpu", copy=True) for k, v in state.items()})
            if self.world.leads:
                self.run.write_weights(self.best.weights)
        return valid

    def _is_best(self, valid: float | None) -> bool:
        if valid is None or self.best is None or self.best.valid is None:
            return True
        is_higher_better = self.task.metric.higher_is_better
        return valid > self.best.valid if is_higher_better else valid < self.best.valid

    def _is_out_of_patience(self, epoch: int) -> bool:
        patience = self.recipe.patience
        return bool(patience and self.best and epoch - self.best.epoch >= patience)

    def _conclude(self, steps: int) -> dict[str, Any]:
        assert self.best
        self.trainer.model.load_state_dict(self.best.weights)
        return {
            "metric": self.task.metric.name,
            "valid": None if self.best.valid is None else float(self.best.valid),
            **reported("test", self._score("test")),
            "best_epoch": None if self.best.valid is None else self.best.epoch,
            "steps": steps,
            "devices": self.world.size,
        }
