"""What the engine needs from a task. A task knows nothing of ranks."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

from torch import Tensor, nn

from abreast.engine.sharing import Sharing

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Loss:
    total: Tensor  # [] the sum over the batch's known labels
    count: Tensor  # [] how many there were


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool


class Task(Protocol[Batch]):
    train_size: int
    metric: Metric

    def build_model(self) -> nn.Module:
        """A new model. The engine seeds it, and sets its precision and device."""

    def load(self, ids: Tensor, key: int) -> Batch:
        """The batch for some of `range(train_size)`, perhaps none, with all randomness from `key`.

        It must be pure and thread-safe. The engine moves the tensors in it to the device.
        """

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The loss of a batch."""

    def evaluate(self, model: nn.Module, split: str, sharing: Sharing) -> float:
        """The metric over a split, computed through `sharing`."""
