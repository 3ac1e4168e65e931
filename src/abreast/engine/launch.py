"""Running a job on several processes of this machine.

Workers are fresh interpreters that get the job on their standard input, so a script needs no
`if __name__ == "__main__"` guard. They meet through a file and talk over loopback only.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from abreast.engine.devices import Devices, working_on
from abreast.errors import InputError, RunError
from abreast.progress import Progress
from abreast.world import World

Result = TypeVar("Result")
Job = Callable[[World, Progress], Result]
Message = tuple[int, str, Any]  # rank, kind, content

SECONDS_TO_NOTICE_A_DEATH = 0.5

# The worker takes over this process's import path first, so that it finds what the job refers to.
WORKER = "import sys; sys.path[:] = sys.argv[1:]; from abreast.engine.worker import main; main()"


@dataclass(frozen=True)
class Assignment:
    """What a worker is told."""

    job: Job[Any]
    world: World
    threads: int
    meeting_file: Path


def launch(job: Job[Result], devices: Devices, progress: Progress) -> Result:
    """Run `job` once for each device, and return the first rank's result.

    A single device runs in this process. However this call ends, no worker outlives it.
    """
    if len(devices) == 1:
        with working_on(devices.each[0], devices.threads):
            return job(World(device=devices.each[0]), progress)
    messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="abreast-")))
        workers: list[subprocess.Popen[bytes]] = []
        stack.callback(_end, workers)
        for _ in devices.each:
            _start_worker(workers, devices.threads)
        for rank, device in enumerate(devices.each):
            world = World(rank, len(devices), device)
            order = cloudpickle.dumps(Assignment(job, world, devices.threads, folder / "meeting"))
            arguments = rank, workers[rank], order, messages
            threading.Thread(target=_converse, args=arguments, daemon=True).start()
        return _supervise(messages, len(workers), progress)


def _start_worker(workers: list[subprocess.Popen[bytes]], threads: int) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(threads),
    }
    command = [sys.executable, "-c", WORKER, *map(str, sys.path)]
    # A worker inherits the blocked signal, so that Ctrl-C reaches this process alone.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        pipe = subprocess.PIPE
        workers.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _converse(
    rank: int, worker: subprocess.Popen[bytes], order: bytes, messages: queue.SimpleQueue[Message]
) -> None:
    """Send a worker its assignment, and pass on what it says until it ends."""
    assert worker.stdin
    assert worker.stdout
    try:
        with worker.stdout:
            worker.stdin.write(order)
            worker.stdin.flush()
            while True:
                kind, content = pickle.load(worker.stdout)
                messages.put((rank, kind, content))
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        messages.put((rank, "ended", worker.wait()))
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
    if kind == "failed":
        return RunError(f"Rank {rank} failed:\n{content}")
    if content >= 0:
        return RunError(f"Rank {rank} exited with status {content}.")
    hint = " The machine may have run out of memory." if -content == signal.SIGKILL else ""
    return RunError(f"Rank {rank} was ended by {signal.Signals(-content).name}.{hint}")


def _end(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.wait()
        with suppress(OSError):
            assert worker.stdin
            worker.stdin.close()
