"""A run is a folder. It holds no path to itself, so it can be moved or copied."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from abreast import files
from abreast.engine import checkpoint
from abreast.errors import InputError

FORMAT_VERSION = 1
CONFIG, SUMMARY, WEIGHTS = "config.json", "summary.json", "model.safetensors"
STEPS, EPOCHS = "steps.jsonl", "epochs.jsonl"
LOCK, TRACE, DETAILS, REPORT = ".lock", "trace.json", "details.json", "report.html"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def check_vacant(self) -> None:
        """What a job left that was killed before it wrote the config doesn't count."""
        found = [self.path] if self.path.is_file() else self.path.glob("*")
        if any(path.name != LOCK and not path.match(".*.partial") for path in found):
            resume = f", or go on with `abreast resume {self.path}`" * (self.path / CONFIG).exists()
            raise InputError(
                f"{self.path}: already exists, and train never overwrites.\n"
                f"Choose another --out, delete it{resume}."
            )

    @contextmanager
    def locked(self, patience: float) -> Iterator[None]:
        """Be the run's only writer, waiting so many seconds. The system frees a dead job's lock."""
        deadline = time.monotonic() + patience
        with (self.path / LOCK).open("a") as file:
            while not _try_lock(file):
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{self.path}: another job is writing this run.\nWait for it, or stop it."
                    )
                time.sleep(0.1)
            yield

    def rewind(self, config: dict[str, Any], steps: int, epochs: int) -> None:
        """Make the folder that of an unfinished run, with so many steps and epochs logged."""
        files.write_json(self.path / CONFIG, {"format_version": FORMAT_VERSION, **config})
        for path in [
            *(self.path / name for name in (SUMMARY, DETAILS, REPORT)),
            *self.path.glob(".*.partial"),
            *self.checkpoints.glob(".*.partial"),
        ]:
            path.unlink(missing_ok=True)
        _cut_log(self.path / STEPS, "step", steps)
        _cut_log(self.path / EPOCHS, "epoch", epochs)

    def has_begun(self) -> bool:
        return (self.path / STEPS).is_file() and (self.path / STEPS).stat().st_size > 0

    def clear_if_unstarted(self) -> None:
        """Empty the folder if no step was taken, so that the same command can be tried again."""
        with suppress(InputError, OSError), self.locked(patience=0):
            for name in () if self.has_begun() else (CONFIG, EPOCHS, STEPS, LOCK):
                (self.path / name).unlink(missing_ok=True)

    def config(self) -> dict[str, Any]:
        if not (self.path / CONFIG).is_file():
            problem = f"has no {CONFIG}" if self.path.is_dir() else "no such folder"
            raise InputError(f"{self.path}: {problem}.\nGive the --out folder of a training run.")
        return files.read_versioned(
            self.path / CONFIG, FORMAT_VERSION, {"task", "recipe", "stretches", "data"}
        )

    def log(self, name: str, line: dict[str, Any]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def flush_logs(self) -> None:
        for name in (STEPS, EPOCHS):
            files.flush(self.path / name)

    def epochs_logged(self) -> int:
        return len(self.finished(EPOCHS).read_bytes().splitlines())

    def write_summary(self, summary: dict[str, Any]) -> None:
        files.write_json(self.path / SUMMARY, summary)

    def summary(self) -> dict[str, Any]:
        return files.read_json(self.finished(SUMMARY))

    def write_weights(self, weights: dict[str, Tensor]) -> None:
        with files.replacing(self.path / WEIGHTS) as partial:
            partial.write_bytes(safetensors.torch.save(weights))

    def load_weights(self, model: nn.Module, step: int | None = None) -> None:
        """The best, or those of the checkpoint at `step`."""
        if step is not None:
            model.load_state_dict(checkpoint.at_step(self.checkpoints, step).model)
            return
        path = self.finished(WEIGHTS)
        try:
            model.load_state_dict(safetensors.torch.load_file(path))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{path}: can't be read ({' '.join(str(error).split())[:300]}).\nIf it is damaged, "
                "`abreast resume` writes it again. A model of your own must be as it was trained."
            ) from None

    def finished(self, name: str) -> Path:
        """A file that the run writes only after some progress."""
        if not (self.path / name).is_file():
            raise InputError(
                f"{self.path}: has no {name}, so the run is under way or was stopped early.\n"
                f"Wait for it, or go on with `abreast resume {self.path}`."
            )
        return self.path / name


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some cluster file systems have no locks, which mustn't prevent training
        pass
    return True


def _cut_log(path: Path, field: str, last: int) -> None:
    """Keep the whole lines whose `field` is at most `last`."""
    with path.open("a+b") as file:
        file.seek(kept := 0)
        with suppress(ValueError, KeyError, TypeError):
            for line in file:
                if not line.endswith(b"\n") or json.loads(line)[field] > last:
                    break
                kept += len(line)
        file.truncate(kept)
