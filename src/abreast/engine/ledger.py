"""Steps whose losses are still on the device. Fetching one makes the host wait, so they queue."""

import math
import time
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from abreast.engine.plan import Step
from abreast.errors import Diverged
from abreast.world import World

SECONDS_PER_GROUP, MOST_STEPS_PER_GROUP = 0.25, 64


@dataclass(frozen=True)
class Entry:
    step: Step
    seconds: float
    wait_seconds: float  # of those, waiting for data
    total: float = 0.0  # the loss, summed over the labels
    labels: float = 0  # or their weight

    def line(self) -> dict[str, float]:
        step, loss = self.step, mean_loss(self.total, self.labels)
        times = {"seconds": self.seconds, "wait_seconds": self.wait_seconds}
        return {"step": step.number, "epoch": step.epoch, "loss": loss, "lr": step.lr, **times}


def mean_loss(total: float, labels: float) -> float:
    """A step without a known label changes nothing, and is logged with a loss of zero."""
    return total / labels if labels else 0.0


class Ledger:
    """All ranks fetch after the same steps, so they meet a bad loss together."""

    def __init__(self, world: World) -> None:
        self._world, self._group = world, 1
        self._entries: list[Entry] = []
        self._sums: list[Tensor] = []

    def add(self, entry: Entry, sums: Tensor) -> None:
        self._entries.append(entry)
        self._sums.append(sums)

    @property
    def is_full(self) -> bool:
        return len(self._entries) >= self._group

    def fetch(self, *wishes: int) -> tuple[list[Entry], list[int]]:
        """The steps since the last fetch, and the largest of each wish that any rank has.

        The steps share the time spent waiting for the device.
        """
        entries, self._entries, started = self._entries, [], time.perf_counter()
        sums, self._sums = torch.stack(self._sums).tolist(), []
        waited = (time.perf_counter() - started) / len(entries)
        seconds = waited + sum(entry.seconds for entry in entries) / len(entries)
        slowest, *agreed = self._world.stack(torch.tensor([seconds, *wishes])).amax(0).tolist()
        self._group = min(MOST_STEPS_PER_GROUP, int(SECONDS_PER_GROUP / slowest))
        return [
            replace(entry, seconds=entry.seconds + waited, total=total, labels=labels)
            for entry, (total, labels) in zip(entries, sums, strict=True)
        ], [int(wish) for wish in agreed]


def check_finite(entry: Entry, precision: str) -> None:
    if not math.isfinite(entry.total):
        wider = "pass --precision bf16 or fp32, " * (precision == "fp16")
        raise Diverged(
            f"The loss became {entry.total} at step {entry.step.number}.\n"
            f"Train again with a lower --lr or with --clip-norm, {wider}or scale the features down."
        )
