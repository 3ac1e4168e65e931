"""The training loop."""

import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from abreast.engine.checkpoint import Checkpoint, Position
from abreast.engine.devices import release_memory
from abreast.engine.folder import EPOCHS, STEPS, TRACE
from abreast.engine.journal import Journal
from abreast.engine.ledger import Entry, Ledger, check_finite, mean_loss
from abreast.engine.plan import Plan
from abreast.engine.prefetch import prefetching
from abreast.engine.profiling import tracing
from abreast.engine.recipe import Recipe, TrainingRuntime
from abreast.engine.sharing import Sharing
from abreast.engine.stopping import Stopped, StopRequest
from abreast.engine.task import Task, reported
from abreast.engine.trainer import Trainer
from abreast.engine.transfer import copies
from abreast.errors import Diverged, counted
from abreast.progress import Progress
from abreast.world import World


def evaluate(task: Task[Any], model: nn.Module, split: str, sharing: Sharing) -> float:
    modes = {module: module.training for module in model.modules()}  # some may be frozen
    model.eval()
    with torch.no_grad():
        score = task.evaluate(model, split, sharing)
    model.train()
    for module, mode in modes.items():
        module.training = mode
    return score


class Training:
    """One rank's view of a run. All ranks take the same decisions, and hold the same state."""

    def __init__(
        self, task: Task[Any], recipe: Recipe, journal: Journal, world: World, progress: Progress
    ) -> None:
        self.task, self.recipe, self.journal = task, recipe, journal
        self.world, self.progress, self.stop = world, progress, StopRequest()
        self.plan = Plan(recipe, task.train_size, journal.stretches)
        self.trainer = Trainer(task, recipe, world)
        self.at, self.best = Position(), dict[str, Tensor]()  # the best model, or else the last
        if start := journal.start:
            self.at, self.best, journal.start = start.position, start.best, None
            self.trainer.restore(start.model, start.optimizer)
        if self.best:  # a pause, or steps that were lost, may have left other weights there
            journal.write_weights(self.best)
        self._saved, self._saved_when, self._valid = self.at, time.monotonic(), ""

    def fit(self, runtime: TrainingRuntime) -> dict[str, Any]:
        """Train, test the best model, and return the summary."""
        last = self.plan.last_step(runtime.max_steps)
        self._introduce(last)
        with self.stop.listening():
            if self.at.step // self.plan.steps_per_epoch > self.at.epochs_ended:
                self._end_epoch()
            if self.at.step < last and not self._is_out_of_patience():
                self._take_steps(last, runtime)
            self._save()
        if self.stop.number:
            raise Stopped(self.stop.number, self.at.step)
        return self._conclude()

    def _take_steps(self, last: int, runtime: TrainingRuntime) -> None:
        ledger, steps = Ledger(self.trainer.world), self.plan.steps(last, after=self.at.step)
        every, seconds = runtime.checkpoint_every, 60 * runtime.checkpoint_minutes
        loading = self.trainer.load, steps, self.world.device, self.task.loads_on_device
        trace = self.journal.run.path / TRACE if runtime.profile and self.world.leads else None
        with (
            tracing(trace, last - self.at.step, self.progress) as traced,
            prefetching(*loading) as batches,
        ):
            started = time.perf_counter()
            for step, batch in batches:
                waited = time.perf_counter() - started
                sums = self.trainer.take(step, batch)
                del batch  # so that a loader can use its memory
                ledger.add(Entry(step, time.perf_counter() - started, waited), sums)
                traced()
                self.world.pace.step, started = step.number + 1, time.perf_counter()
                is_due = every is not None and step.number % every == 0
                if not (ledger.is_full or step.ends_epoch or step.number == last or is_due):
                    continue
                is_late = time.monotonic() - self._saved_when > seconds
                entries, (signal, any_is_late) = ledger.fetch(self.stop.number, is_late)
                for entry in entries:
                    self._record(entry)
                if signal:
                    self._save()
                    raise Stopped(signal, step.number)
                loss = mean_loss(self.at.loss, self.at.labels)
                if step.ends_epoch:
                    self._end_epoch()
                if is_due or any_is_late:
                    self._save()
                detail = f"epoch {step.epoch}/{self.plan.epochs}  loss {loss:.4f}{self._valid}"
                last = step.number if self._is_out_of_patience() else last
                self.progress.advance("Step", step.number, last, detail)
                if step.number == last:
                    break
                self.world.pace.step, started = step.number + 1, time.perf_counter()
        self.world.pace.step = None
        self.progress.note(f"Trained {last:,} of {self.plan.total_steps:,} steps, to {detail}")

    def _introduce(self, last: int) -> None:
        plan, world, note = self.plan, self.world, self.progress.note
        length = f"{counted(plan.epochs, 'epoch')} ({counted(plan.total_steps, 'step')})"
        if self.at.step >= last:
            note(f"The run is at step {self.at.step:,} of {length}: raise --epochs or --max-steps")
        elif self.at.step:
            note(f"Resuming after step {self.at.step:,}, up to step {last:,} of {length}")
        else:
            part = f"the first {counted(last, 'step')} of " * (last < plan.total_steps)
            note(f"Training for {part}{length}")
        if self.recipe.warmup_steps > plan.total_steps:
            note("The warm-up is longer than the run; --warmup-steps shortens it")
        note(f"Model: {sum(p.numel() for p in self.trainer.parameters):,} parameters")
        for warning in self.trainer.warnings:
            self.progress.warn(f"Warning: {warning}")
        if world.size > 1 or self.recipe.micro_batches > 1:
            note(f"Placement: {self.trainer.describe_placement()}")

    def _record(self, entry: Entry) -> None:
        check_finite(entry, self.recipe.precision)
        self.journal.log(STEPS, entry.line())
        self.at = replace(
            self.at,
            step=entry.step.number,
            epoch=entry.step.epoch,
            loss=self.at.loss + entry.total,
            labels=self.at.labels + entry.labels,
            seconds=self.at.seconds + entry.seconds,
        )

    def _end_epoch(self) -> None:
        started = time.perf_counter()
        try:
            # Validation changes nothing, and may take longer than a scheduler waits.
            with self.stop.urgent() if self.journal.keeps else nullcontext():
                valid = self._score("valid")
        except Stopped as stop:
            self._write_checkpoint()
            raise Stopped(stop.number, self.at.step) from None
        except Diverged:
            raise
        except RuntimeError:  # as when another machine was stopped; the state is still whole
            self._write_checkpoint()
            raise
        self._keep_if_best(valid)
        at, self._valid = self.at, "" if valid is None else f"  valid {valid:.4f}"
        line = {"epoch": at.epoch, "loss": mean_loss(at.loss, at.labels), "valid": valid}
        self.journal.log(EPOCHS, line | {"seconds": at.seconds + time.perf_counter() - started})
        self.at = replace(at, epochs_ended=at.epoch, loss=0.0, labels=0, seconds=0.0)
        self.world.barrier()  # so that no rank's step is timed while another is still here

    def _save(self) -> None:
        self.world.pace.step = None
        self._write_checkpoint()
        self.world.barrier()
        self._saved, self._saved_when = self.at, time.monotonic()

    def _write_checkpoint(self) -> None:
        if self.at != self._saved:
            self.trainer.check_weights(self.at.step)
            if self.journal.keeps:
                with self.world.pace.saving():
                    state = Checkpoint(self.at, *self.trainer.state(), self.best)
                    self.journal.write_checkpoint(state)

    def _score(self, split: str) -> float | None:
        self.world.pace.step = None
        if self.recipe.eval == "none":
            return None
        self.trainer.optimizer.free_gradients()
        return evaluate(self.task, self.trainer.model, split, Sharing(self.world, self.progress))

    def _keep_if_best(self, valid: float | None) -> None:
        sign, best = 1 if self.task.metric.higher_is_better else -1, self.at.best_valid
        if valid is None or best is None or sign * valid > sign * best:
            self.trainer.check_weights(self.at.step)
            self.best = copies(self.trainer.model.state_dict())
            valid = None if valid is None else float(valid)
            self.at = replace(self.at, best_epoch=self.at.epoch, best_valid=valid)
            self.journal.write_weights(self.best)

    def _is_out_of_patience(self) -> bool:
        patience = self.recipe.patience
        return bool(patience and self.at.epochs_ended - (self.at.best_epoch or 0) >= patience)

    def _conclude(self) -> dict[str, Any]:
        """This comes after the last checkpoint, so a resumed run knows nothing of it."""
        if self._is_out_of_patience():
            self.progress.note(f"Stopping: no better score in {self.recipe.patience} epochs")
        if self.at.epoch > self.at.epochs_ended:
            self._keep_if_best(self._score("valid"))
        self.trainer.model.load_state_dict(self.best)
        release_memory()
        test = self._score("test")
        summary = {
            "metric": self.task.metric.name,
            "valid": self.at.best_valid,
            **reported("test", test),
            "best_epoch": None if self.at.best_valid is None else self.at.best_epoch,
            "steps": self.at.step,
            "devices": self.world.size,
        }
        self.journal.write_summary(summary, test)
        return summary
