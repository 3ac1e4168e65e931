"""What the engine needs from a task. A task knows nothing of ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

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


class Score(float):
    """A score with more to tell. `details` computes what the report draws, as JSON has it."""

    details: Callable[[], dict[str, Any]]
    per_class: dict[str, float | None] | None  # if it is their mean; None for a skipped class

    def __new__(
        cls,
        value: float,
        details: Callable[[], dict[str, Any]],
        per_class: dict[str, float | None] | None = None,
    ) -> Self:
        score = super().__new__(cls, value)
        score.details, score.per_class = details, per_class
        return score


def reported(name: str, score: float | None) -> dict[str, Any]:
    """A score as it stands in a result."""
    parts = {"per_class": score.per_class} if isinstance(score, Score) and score.per_class else {}
    return {name: None if score is None else float(score), **parts}


class Task(Protocol[Batch]):
    train_size: int
    metric: Metric
    loads_on_device: bool  # whether `load` itself runs on the GPU
    is_foreign: bool  # whether the model is a user's, which knows nothing of keys and ranks

    def build_model(self) -> nn.Module:
        """A new model. The engine seeds it, and sets its precision and device."""

    def load(self, ids: Tensor, key: int, step: int) -> Batch:
        """The batch for some of `range(train_size)`, perhaps none, with all randomness from `key`.

        `step` counts from 1. It must be pure and thread-safe. The engine moves its tensors.
        """

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        """The loss of a batch."""

    def evaluate(self, model: nn.Module, split: str, sharing: Sharing) -> float:
        """The metric over a split, computed through `sharing`."""
