"""Checkpoints: all that affects the rest of a run, and nothing about ranks, in one file."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
from torch import Tensor

from abreast import files
from abreast.errors import InputError

FORMAT_VERSION = 1
PARTS = ("model", "optimizer", "best")
CHECKSUM = re.compile(rb'"sha256":"([0-9a-f]{64})"')
NO_CHECKSUM = "0" * 64


@dataclass(frozen=True)
class Position:
    """How far a run is."""

    step: int = 0
    epoch: int = 0  # of that step
    epochs_ended: int = 0  # validated and logged
    # Since then: the summed loss, its count of labels, and the time.
    loss: float = 0.0
    labels: float = 0
    seconds: float = 0.0
    best_epoch: int | None = None
    best_valid: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    model: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    best: dict[str, Tensor]  # the weights at `best_epoch`

    def encoded(self) -> bytes:
        """As safetensors. The checksum is that of the whole file with zeros in its place."""
        tensors = {f"{p}.{name}": t for p in PARTS for name, t in getattr(self, p).items()}
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "position": json.dumps(asdict(self.position)),
            "sha256": NO_CHECKSUM,
        }
        content = safetensors.torch.save(tensors, metadata)
        return content.replace(
            NO_CHECKSUM.encode(), hashlib.sha256(content).hexdigest().encode(), 1
        )

    @classmethod
    def decoded(cls, content: bytes) -> Self:
        parts: dict[str, dict[str, Tensor]] = {part: {} for part in PARTS}
        for name, tensor in safetensors.torch.load(content).items():
            part, _, rest = name.partition(".")
            parts[part][rest] = tensor
        return cls(position_in(content), **parts)


def position_in(content: bytes) -> Position:
    return Position(**json.loads(_metadata(content)["position"]))


def _metadata(content: bytes) -> dict[str, str]:
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


def _is_sound(content: bytes) -> bool:
    if not (found := CHECKSUM.search(content)):
        return False
    digest = hashlib.sha256(content[: found.start(1)] + NO_CHECKSUM.encode())
    digest.update(memoryview(content)[found.end(1) :])
    return digest.hexdigest().encode() == found[1]


def listed_in(folder: Path) -> list[Path]:
    """From the newest to the oldest."""
    paths = [p for p in folder.glob("*") if re.fullmatch(r"step-\d+\.safetensors", p.name)]
    return sorted(paths, key=step_of, reverse=True)


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def newest_sound(folder: Path) -> tuple[bytes, list[Path]]:
    """Its content, empty if there is none, and the damaged ones that are newer."""
    damaged: list[Path] = []
    for path in listed_in(folder):
        if _is_sound(content := path.read_bytes()):
            _check_version(path, content)
            return content, damaged
        damaged.append(path)
    return b"", damaged


def at_step(folder: Path, step: int) -> Checkpoint:
    paths = {step_of(path): path for path in listed_in(folder)}
    if step not in paths:
        raise InputError(
            f"{folder}: has no checkpoint of step {step}.\n"
            f"Choose among: {', '.join(map(str, sorted(paths))) or 'none'}."
        )
    if not _is_sound(content := paths[step].read_bytes()):
        raise InputError(f"{paths[step]}: is damaged.\nChoose another step.")
    _check_version(paths[step], content)
    return Checkpoint.decoded(content)


def _check_version(path: Path, content: bytes) -> None:
    files.check_version(path, int(_metadata(content)["format_version"]), FORMAT_VERSION)


def write(folder: Path, content: bytes, kept: int) -> None:
    """Older ones go only once this one is safely on the disk."""
    folder.mkdir(exist_ok=True)
    with files.replacing(folder / f"step-{position_in(content).step:09}.safetensors") as partial:
        partial.write_bytes(content)
    for path in listed_in(folder)[kept:]:
        path.unlink()
