"""Seeing a training job through: restarting it, and saying how to go on if it stops."""

import shlex
import signal
from dataclasses import replace
from functools import partial

from abreast import torchrun
from abreast.engine import checkpoint
from abreast.engine.devices import Devices, choose_devices
from abreast.engine.journal import Request
from abreast.engine.launch import WorkerDied, launch
from abreast.engine.recipe import TrainingRuntime
from abreast.engine.stopping import Stopped
from abreast.errors import InputError, RunError
from abreast.options import flag, paths_among
from abreast.progress import Progress
from abreast.tasks import jobs
from abreast.tasks.kind import Given

REMEMBERED = ("checkpoint_every", "checkpoint_minutes", "max_restarts", "stall_timeout")
REPEATED = ("devices", "threads", "memory_fraction", "data_on", "max_steps")


def supervise(setup: jobs.Setup, request: Request, given: Given, progress: Progress) -> None:
    runtime, run = TrainingRuntime.take_from(given), request.run
    devices, seat = choose_devices(runtime), torchrun.seat()
    config = request.config | {"runtime": {name: getattr(runtime, name) for name in REMEMBERED}}
    request = replace(request, config=config, local=paths_among(setup.kind.recipe))
    devices.note_unused_options(setup.kind.name == "nodes", progress)
    progress.note(f"Devices: {devices}" + (f" here, of {seat.size} ranks" if seat else ""))
    options = [word for name in REPEATED if name in given for word in (flag(name), given[name])]
    command = shlex.join(map(str, ["abreast", "resume", run.path, *options]))
    how = "run the same torchrun command" if seat else f"run: {command}"
    try:
        _with_restarts(setup, request, runtime, devices, progress)
    except BaseException as error:
        if not request.continues:
            run.clear_if_unstarted()
        if isinstance(error, Stopped) and error.step is not None:
            progress.warn(f"Stopped, with a checkpoint at step {error.step:,}. To go on, {how}")
        elif not isinstance(error, InputError) and (kept := checkpoint.listed_in(run.checkpoints)):
            progress.warn(f"The last checkpoint is {kept[0]}. To go on from there, {how}")
        if not isinstance(error, Stopped):
            raise
        signal.raise_signal(error.number)  # for the caller's own handler, or the default one
        raise RunError(f"Stopped by {signal.Signals(error.number).name}.") from None


def _with_restarts(
    setup: jobs.Setup,
    request: Request,
    runtime: TrainingRuntime,
    devices: Devices,
    progress: Progress,
) -> None:
    for restart in range(1, runtime.max_restarts + 2):
        try:
            launch(
                partial(jobs.train, setup, request, runtime), devices, progress, stops_itself=True
            )
            return
        except WorkerDied as death:
            if restart > runtime.max_restarts:
                raise RunError(f"{death}\nIt has used up --max-restarts {restart - 1}.") from None
            progress.warn(f"{death} Restarting ({restart} of {runtime.max_restarts})")
            request = replace(request, continues=True)
