"""Running a job on several processes of this machine.

Workers are fresh interpreters that get the job on their standard input, so a script needs no
`if __name__ == "__main__"` guard. They meet through a file and talk over loopback only.
"""

import queue
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from abreast.engine.backends import best_kernels
from abreast.engine.devices import Devices, working_on
from abreast.errors import InputError, RunError
from abreast.processes import Child, children
from abreast.progress import Progress
from abreast.world import World

Result = TypeVar("Result")
Job = Callable[[World, Progress], Result]
Message = tuple[int, str, Any]  # rank, kind, content

SECONDS_TO_NOTICE_A_DEATH = 0.5


@dataclass(frozen=True)
class Assignment:
    """What a worker is told."""

    job: Job[Any]
    world: World
    devices: Devices
    meeting_file: Path


def launch(job: Job[Result], devices: Devices, progress: Progress) -> Result:
    """Run `job` once for each device, and return the first rank's result.

    A single device runs in this process. However this call ends, no worker outlives it.
    """
    if len(devices) == 1:
        world = World(device=devices.each[0])
        with (
            working_on(world.device, devices.threads, devices.memory_fraction),
            best_kernels(world, progress),
        ):
            return job(world, progress)
    messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(devices.threads),
    }
    with (
        tempfile.TemporaryDirectory(prefix="abreast-") as folder,
        children("abreast.engine.worker", len(devices), environment) as workers,
    ):
        for rank, device in enumerate(devices.each):
            world = World(rank, len(devices), device)
            assignment = Assignment(job, world, devices, Path(folder, "meeting"))
            arguments = rank, workers[rank], cloudpickle.dumps(assignment), messages
            threading.Thread(target=_converse, args=arguments, daemon=True).start()
        return _supervise(messages, len(workers), progress)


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


def _supervise(messages: queue.SimpleQueue[Message], size: int, progress: Progress) -> Any:
    results: dict[int, Any] = {}
    while len(results) < size:
        rank, kind, content = messages.get()
        if kind == "note":
            progress.note(content)
        elif kind == "advance":
            progress.advance(*content)
        elif kind == "result":
            results[rank] = content
        else:
            raise _first_cause((rank, kind, content), messages)
    return results[0]


def _first_cause(first: Message, messages: queue.SimpleQueue[Message]) -> Exception:
    """A worker's death breaks its peers' connections, and their errors may arrive before it."""
    rank, kind, content = first
    with suppress(queue.Empty):
        while kind == "failed":
            if (later := messages.get(timeout=SECONDS_TO_NOTICE_A_DEATH))[1] == "ended":
                rank, kind, content = later
    if isinstance(content, InputError | RunError):
        return content
    return RunError(f"Rank {rank} " + (f"failed:\n{content}" if kind == "failed" else str(content)))
