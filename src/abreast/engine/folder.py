"""A run is a folder. It holds no path to itself, so it can be moved or copied."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from abreast import files
from abreast.errors import InputError

FORMAT_VERSION = 1
CONFIG, SUMMARY, WEIGHTS = "config.json", "summary.json", "model.safetensors"
STEPS, EPOCHS = "steps.jsonl", "epochs.jsonl"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def check_vacant(self) -> None:
        if not files.is_vacant(self.path):
            raise self._taken()

    def create(self, config: dict[str, Any]) -> None:
        self.check_vacant()
        files.make_folder(self.path)
        try:
            (self.path / STEPS).touch(exist_ok=False)  # of two jobs, only one gets past this
        except FileExistsError:
            raise self._taken() from None
        (self.path / EPOCHS).touch()
        files.write_json(self.path / CONFIG, {"format_version": FORMAT_VERSION, **config})

    def clear_if_unstarted(self) -> bool:
        """Empty the folder if no step was taken, so that the same command can be tried again."""
        if (self.path / STEPS).stat().st_size:
            return False
        for name in (CONFIG, EPOCHS, STEPS):
            (self.path / name).unlink()
        return True

    def _taken(self) -> InputError:
        return InputError(
            f"{self.path}: already exists, and train never overwrites.\n"
            "Choose another --out, or delete it."
        )

    def config(self) -> dict[str, Any]:
        if not (self.path / CONFIG).is_file():
            problem = f"has no {CONFIG}" if self.path.is_dir() else "no such folder"
            raise InputError(f"{self.path}: {problem}.\nGive the --out folder of a training run.")
        return files.read_versioned(self.path / CONFIG, FORMAT_VERSION, {"task", "recipe", "data"})

    def log(self, name: str, line: dict[str, Any]) -> None:
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def epochs_logged(self) -> int:
        return len(self.finished(EPOCHS).read_bytes().splitlines())

    def write_summary(self, summary: dict[str, Any]) -> None:
        files.write_json(self.path / SUMMARY, summary)

    def summary(self) -> dict[str, Any]:
        return files.read_json(self.finished(SUMMARY))

    def write_weights(self, weights: dict[str, Tensor]) -> None:
        with files.replacing(self.path / WEIGHTS) as partial:
            partial.write_bytes(safetensors.torch.save(weights))

    def load_weights(self, model: nn.Module) -> None:
        path = self.finished(WEIGHTS)
        try:
            model.load_state_dict(safetensors.torch.load_file(path))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise files.damaged(path, " ".join(str(error).split())) from None

    def finished(self, name: str) -> Path:
        """A file that the run writes only after some progress."""
        if not (self.path / name).is_file():
            raise InputError(
                f"{self.path}: has no {name}, so the run is under way or was stopped early.\n"
                "Wait for it, or train again."
            )
        return self.path / name
