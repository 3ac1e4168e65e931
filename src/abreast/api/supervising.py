"""Seeing a training job through: restarting it, and saying how to go on if it stops."""

import shlex
import signal
from contextlib import suppress
from dataclasses import replace
from functools import partial

from abreast import torchrun
from abreast.engine import checkpoint
from abreast.engine.devices import Devices, choose_devices
from abreast.engine.journal import Request
from abreast.engine.launch import WorkerDied, launch
from abreast.engine.recipe import TrainingRuntime
from abreast.engine.stopping import Stopped
from abreast.errors import Diverged, InputError, RunError, counted
from abreast.extras import require_extra
from abreast.options import flag, paths_among
from abreast.progress import Progress
from abreast.report import write_report
from abreast.tasks import jobs
from abreast.tasks.kind import Given
from abreast.tasks.own import OWN_TASK

REMEMBERED = (
    "checkpoint_every",
    "checkpoint_minutes",
    "keep_checkpoints",
    "max_restarts",
    "stall_timeout",
    "tensorboard",
)
REPEATED = ("devices", "threads", "memory_fraction", "data_on", "max_steps")


def supervise(setup: jobs.AnySetup, request: Request, given: Given, progress: Progress) -> None:
    runtime, run = TrainingRuntime.take_from(given), request.run
    devices, seat = choose_devices(runtime), torchrun.seat()
    config = request.config | {"runtime": {name: getattr(runtime, name) for name in REMEMBERED}}
    request = replace(
        request, config=config, runtime=runtime, local=paths_among(type(setup.recipe))
    )
    if runtime.tensorboard:
        require_extra("tensorboard", "--tensorboard")
    devices.note_unused_options(config["task"] == "nodes", progress)
    progress.note(
        f"Devices: {devices}" + (f" here, of {counted(seat.size, 'rank')}" if seat else "")
    )
    options = [word for name in REPEATED if name in given for word in (flag(name), given[name])]
    command = shlex.join(map(str, ["abreast", "resume", run.path, *options]))
    how = "run the same torchrun command" if seat else f"run: {command}"
    how = "call fit again with resume=True" if config["task"] == OWN_TASK else how
    try:
        _with_restarts(setup, request, devices, progress)
    except BaseException as error:
        if not request.continues:
            run.clear_if_unstarted()
        if isinstance(error, Stopped) and error.step is not None:
            progress.warn(f"Stopped, with a checkpoint at step {error.step:,}. To go on, {how}")
        elif not isinstance(error, InputError | Diverged) and (
            kept := checkpoint.listed_in(run.checkpoints)
        ):
            progress.warn(f"The last checkpoint is {kept[0]}. To go on from there, {how}")
        if isinstance(error, Stopped | RunError) and run.has_begun() and torchrun.speaks():
            with suppress(OSError):  # the disk may be what failed
                write_report(run)
        if not isinstance(error, Stopped):
            raise
        signal.raise_signal(error.number)  # for the caller's own handler, or the default one
        raise RunError(f"Stopped by {signal.Signals(error.number).name}.") from None
    if torchrun.speaks():
        write_report(run)


def _with_restarts(
    setup: jobs.AnySetup, request: Request, devices: Devices, progress: Progress
) -> None:
    runtime = request.runtime
    for restart in range(1, runtime.max_restarts + 2):
        try:
            launch(partial(jobs.train, setup, request), devices, progress, stops_itself=True)
            return
        except WorkerDied as death:
            if restart > runtime.max_restarts:
                raise RunError(f"{death}\nIt has used up --max-restarts {restart - 1}.") from None
            progress.warn(f"{death} Restarting ({restart} of {runtime.max_restarts})")
            request = replace(request, continues=True)
