"""Running a job on several processes of this machine.

Workers are fresh interpreters that get the job on their standard input, so a script needs no
`if __name__ == "__main__"` guard. They meet through a file and talk over loopback only.
"""

import os
import pickle
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from abreast.engine.backends import best_kernels
from abreast.engine.cluster import membership
from abreast.engine.devices import Devices, working_on
from abreast.engine.stalls import SECONDS_BETWEEN_PULSES, StallWatch
from abreast.engine.stopping import Stopped, StopRequest
from abreast.errors import InputError, RunError
from abreast.processes import Child, children
from abreast.progress import Progress
from abreast.world import World

Result = TypeVar("Result")
Job = Callable[[World, Progress], Result]
Message = tuple[int, str, Any]  # rank, kind, content

SECONDS_TO_NOTICE_A_DEATH = 0.5


class WorkerDied(RunError):
    """A failure that needn't recur."""


@dataclass(frozen=True)
class Assignment:
    """What a worker is told."""

    job: Job[Any]
    world: World
    devices: Devices
    meeting_file: Path


def launch(
    job: Job[Result], devices: Devices, progress: Progress, stops_itself: bool = False
) -> Result:
    """Run `job` once for each device, and return the first rank's result.

    A single device runs in this process, as does a rank under torchrun. However this call ends, no
    worker outlives it. A job that `stops_itself` is passed the first Ctrl-C or SIGTERM.
    """
    with membership(devices) as world:
        if world:
            result = run_here(job, world, devices, progress)
            return pickle.loads(world.bytes_of(0, cloudpickle.dumps(result)))
    if len(devices) == 1:
        return run_here(job, World(device=devices.each[0]), devices, progress)
    return _run_in_workers(job, devices, progress, stops_itself)


def run_here(job: Job[Result], world: World, devices: Devices, progress: Progress) -> Result:
    with (
        working_on(world.device, devices.threads, devices.memory_fraction),
        best_kernels(world, progress),
    ):
        return job(world, progress)


def _run_in_workers(
    job: Job[Result], devices: Devices, progress: Progress, stops_itself: bool
) -> Result:
    messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
    with (
        tempfile.TemporaryDirectory(prefix="abreast-") as folder,
        children("abreast.engine.worker", len(devices), _environment(devices)) as workers,
    ):
        for rank, device in enumerate(devices.each):
            world = World(rank, len(devices), device)
            assignment = Assignment(job, world, devices, Path(folder, "meeting"))
            arguments = rank, workers[rank], cloudpickle.dumps(assignment), messages
            threading.Thread(target=_converse, args=arguments, daemon=True).start()
        stop = StopRequest(on_first=workers[0].process.terminate)
        try:
            with stop.listening() if stops_itself else nullcontext():
                return _supervise(messages, devices, progress)
        except (Stopped, WorkerDied) as ending:  # before the first step, the signal just kills
            if not stop.number:
                raise
            raise Stopped(stop.number, getattr(ending, "step", None)) from None


def _environment(devices: Devices) -> dict[str, str]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(devices.threads),
    }
    if devices.each[0].type == "cpu":
        # A heap for each thread would keep its own peak, and a cache for each holds the small
        # blocks that keep freed tensors from merging. The user's own settings come last, and win.
        tunables = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"
        environment["GLIBC_TUNABLES"] = f"{tunables}:{os.environ.get('GLIBC_TUNABLES', '')}"
    return environment


def _converse(rank: int, worker: Child, order: bytes, messages: queue.SimpleQueue[Message]) -> None:
    """Send a worker its assignment, and pass on what it says until it ends."""
    worker.send(order)
    try:
        while True:
            kind, content = worker.receive()
            messages.put((rank, kind, content))
    except EOFError as how:
        messages.put((rank, "ended", how))
    except Exception as error:  # a result that can't be rebuilt here must not leave us waiting
        messages.put((rank, "failed", repr(error)))


def _supervise(messages: queue.SimpleQueue[Message], devices: Devices, progress: Progress) -> Any:
    results: dict[int, Any] = {}
    watch = StallWatch(range(len(devices)), devices.stall_timeout)
    while len(results) < len(devices):
        watch.check()
        try:
            rank, kind, content = messages.get(timeout=SECONDS_BETWEEN_PULSES)
        except queue.Empty:
            continue
        if kind == "pulse":
            watch.hear(rank, content)
        elif kind in ("note", "warn"):
            getattr(progress, kind)(content)
        elif kind == "advance":
            progress.advance(*content)
        elif kind == "result":
            results[rank] = content
        elif not (isinstance(content, Stopped) and rank):  # the first rank writes the checkpoint
            raise _first_cause((rank, kind, content), messages, len(devices))
    return results[0]


def _first_cause(first: Message, messages: queue.SimpleQueue[Message], size: int) -> BaseException:
    """A worker's death breaks its peers' connections, and their errors may arrive before it."""
    (rank, kind, content), alike = first, 1
    deadline = time.monotonic() + SECONDS_TO_NOTICE_A_DEATH
    with suppress(queue.Empty, ValueError):
        while kind != "ended" and alike < size and not isinstance(content, Stopped):
            later = messages.get(timeout=deadline - time.monotonic())
            alike += later[1] == kind == "refused" and str(later[2]) == str(content)
            if kind == "failed" and later[1] == "ended":
                rank, kind, content = later
    if kind == "ended":
        return WorkerDied(f"Rank {rank} {content}")
    if kind == "failed":
        return RunError(f"Rank {rank} failed:\n{content}")
    if isinstance(content, InputError | RunError) and alike < size:
        return type(content)(f"{content}\n(on rank {rank})")
    return content
