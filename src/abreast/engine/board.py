"""A run's logs for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abreast.engine.folder import STEPS


@contextmanager
def logging(folder: Path, after_step: int) -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """Yield what takes each log's lines. Steps that an earlier job logged past here are hidden."""
    from torch.utils.tensorboard import SummaryWriter

    step = after_step

    def log(name: str, line: dict[str, Any]) -> None:
        nonlocal step
        step, group = line.get("step", step), "step" if name == STEPS else "epoch"
        for field, value in line.items():
            if field not in ("step", "epoch") and value is not None:
                writer.add_scalar(f"{group}/{field}", value, step)

    with SummaryWriter(str(folder), purge_step=after_step + 1, flush_secs=10) as writer:
        yield log
