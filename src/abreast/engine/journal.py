"""A job's hold on its run: where all ranks start from, and the writing that only some do.

One rank keeps each distinct folder: one for the job on a shared file system, else one a machine.
"""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from abreast import files
from abreast.engine import board, checkpoint
from abreast.engine.checkpoint import Checkpoint, Position
from abreast.engine.folder import CONFIG, DETAILS, EPOCHS, STEPS, SUMMARY, RunFolder
from abreast.engine.plan import Stretch, stretched
from abreast.engine.recipe import TrainingRuntime
from abreast.engine.task import Score
from abreast.errors import InputError, RunError, first_difference
from abreast.progress import Progress
from abreast.world import World

Config = dict[str, Any]


@dataclass(frozen=True)
class Request:
    run: RunFolder
    config: Config
    runtime: TrainingRuntime = field(default_factory=TrainingRuntime)
    continues: bool = False  # whether the folder may hold this run already
    epochs: int | None = None  # a new length for it
    local: tuple[str, ...] = ()  # options of the recipe that name a machine's own files


class Journal:
    """Every rank makes the same calls, and those that keep a folder write."""

    def __init__(self, request: Request, keeps: bool, config: Config, start: bytes) -> None:
        self.run, self.keeps, self._task = request.run, keeps, config["task"]
        self._kept = request.runtime.keep_checkpoints
        self.also_log: Callable[[str, dict[str, Any]], None] = lambda *_: None
        self.epochs: int | None = config["recipe"]["epochs"]
        self.stretches: list[Stretch] = config["stretches"]
        self.start = Checkpoint.decoded(start) if start else None

    def log(self, name: str, line: dict[str, Any]) -> None:
        if self.keeps:
            self.run.log(name, line)
            self.also_log(name, line)

    def write_weights(self, weights: dict[str, Tensor]) -> None:
        if self.keeps:
            self.run.write_weights(weights)

    def write_checkpoint(self, state: Checkpoint) -> None:
        self.run.flush_logs()
        checkpoint.write(self.run.checkpoints, state.encoded(), self._kept)

    def write_summary(self, summary: dict[str, Any], test: float | None) -> None:
        if self.keeps:
            if isinstance(test, Score):
                files.write_json(self.run.path / DETAILS, test.details())
            self.run.write_summary({"task": self._task, **summary})


@contextmanager
def opened(request: Request, world: World, progress: Progress) -> Iterator[Journal]:
    """Hold the run, and bring every copy of it to the newest sound checkpoint among them."""
    run = request.run
    _check_alike(request, world)
    with _explaining_a_full_disk(run), ExitStack() as stack:
        if keeps := _keeps(run, world):
            stack.enter_context(run.locked(patience=30 if world.is_restarted_for_us else 1))
        journal = _caught_up(request, keeps, world, progress)
        if keeps and request.runtime.tensorboard:
            step = journal.start.position.step if journal.start else 0
            journal.also_log = stack.enter_context(board.logging(run.path / "tensorboard", step))
        yield journal


def _identity(config: Config, local: tuple[str, ...]) -> dict[str, Any]:
    """What makes two runs the same. A stretched one is known by its first length."""
    lengths = [*(s["from_epochs"] for s in config["stretches"]), config["recipe"]["epochs"]]
    recipe = config["recipe"] | {"epochs": lengths[0]}
    options = {f"--{n.replace('_', '-')}": v for n, v in recipe.items() if n not in local}
    found = {
        "task": config["task"],
        "the data's fingerprint": config["data"]["fingerprint"],
        **options,
    }
    return json.loads(json.dumps(found))


def _check_alike(request: Request, world: World) -> None:
    versions = request.config.get("versions", {})
    own = {f"the version of {name}": versions.get(name) for name in ("abreast", "torch")}
    world.check_alike(
        own | _identity(request.config, request.local) | {"--epochs now": request.epochs}
    )


def _keeps(run: RunFolder, world: World) -> bool:
    """A machine's first rank does, unless it sees the mark of an earlier machine's."""
    if world.machine.leads:
        files.make_folder(run.path)
    if not world.spans_machines:
        return world.leads
    marks = [run.path / f".{name}.partial" for name in world.texts(secrets.token_hex(8))]
    if world.machine.leads:
        marks[world.rank].touch()
    world.barrier()
    keeps = world.machine.leads and not any(mark.exists() for mark in marks[: world.rank])
    world.barrier()
    if world.machine.leads:
        marks[world.rank].unlink(missing_ok=True)
    return keeps


def _own_config(request: Request) -> Config:
    """The request's, with the length that the run in this folder has reached."""
    run, config = request.run, request.config
    if not (request.continues and (run.path / CONFIG).exists()):
        run.check_vacant()
        return config
    found = run.config()
    if difference := first_difference(*(_identity(c, request.local) for c in (found, config))):
        raise InputError(
            f"{run.path}: holds a run that differs from this one in {difference}.\n"
            "Choose another --out, or delete it."
        )
    return _with_length(config, found["recipe"]["epochs"], found["stretches"])


def _with_length(config: Config, epochs: int, stretches: list[Stretch]) -> Config:
    return config | {"recipe": config["recipe"] | {"epochs": epochs}, "stretches": stretches}


def _caught_up(request: Request, keeps: bool, world: World, progress: Progress) -> Journal:
    run, config = request.run, _own_config(request) if keeps else request.config
    content, damaged = checkpoint.newest_sound(run.checkpoints) if keeps else (b"", [])
    at = checkpoint.position_in(content) if content else Position()
    own = [keeps, at.step, at.epochs_ended, len(config["stretches"])]
    claims = [json.loads(claim) for claim in world.texts(json.dumps(own))]
    source = claims.index(max(claims))
    content = world.bytes_of(source, content)
    if keeps and not content and (damaged or (run.path / SUMMARY).exists()):
        problem = "its checkpoints are all damaged" if damaged else "has no checkpoint"
        raise InputError(f"{run.path}: {problem}.\nRestore one from a copy, or train again.")
    at = checkpoint.position_in(content) if content else Position()
    length = json.dumps([config["recipe"]["epochs"], config["stretches"]]).encode()
    config = _with_length(config, *json.loads(world.bytes_of(source, length)))
    config = _lengthened(config, request, at)
    for path in damaged:
        progress.warn(f"{path} is damaged. Going on from step {at.step:,}, the newest sound one")
        path.replace(path.with_suffix(".damaged"))
    if keeps:
        run.rewind(config, at.step, at.epochs_ended)
    if content and sum(claim[0] for claim in claims) > 1:
        _copy_from(source, content, request, keeps, world)
    return Journal(request, keeps, config, content)


def _lengthened(config: Config, request: Request, at: Position) -> Config:
    epochs, before = request.epochs, config["recipe"]["epochs"]
    if epochs is None or epochs == before:
        return config
    if epochs < at.epoch:
        raise InputError(
            f"{request.run.path}: has reached epoch {at.epoch}, which is past --epochs {epochs}.\n"
            "Give the length of the whole run, not how many to add."
        )
    return _with_length(config, epochs, stretched(config["stretches"], at.step, before, epochs))


def _copy_from(source: int, content: bytes, request: Request, keeps: bool, world: World) -> None:
    """The logs go first, so that no folder ever has a checkpoint without them."""
    run, sends = request.run, world.rank == source
    for path in (run.path / STEPS, run.path / EPOCHS):
        log = world.bytes_of(source, path.read_bytes() if sends else b"")
        if keeps and not sends:
            with files.replacing(path) as partial:
                partial.write_bytes(log)
    if keeps and not sends:
        checkpoint.write(run.checkpoints, content, request.runtime.keep_checkpoints)


@contextmanager
def _explaining_a_full_disk(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in files.NO_ROOM:
            raise
        raise RunError(
            f"{run.path}: there is no room to write ({error.strerror}). Earlier checkpoints are "
            "intact.\nFree some space, or move the run to a larger disk."
        ) from None
