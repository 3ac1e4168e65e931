"""One process of a job: the other end of `launch`."""

import os
import pickle
import sys
import threading
import traceback
from typing import IO, Any

import cloudpickle
import torch.distributed as dist

from abreast.engine.backends import best_kernels
from abreast.engine.devices import working_on
from abreast.engine.launch import Assignment
from abreast.errors import InputError, RunError
from abreast.processes import claim_stdout, send_to_parent
from abreast.progress import Progress
from abreast.world import EXCHANGE_TIMEOUT


class Channel(Progress):
    """The way back to the launcher, which shows the progress."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def send(self, kind: str, content: Any) -> None:
        send_to_parent(self._pipe, cloudpickle.dumps((kind, content)))

    def note(self, text: str) -> None:
        self.send("note", text)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        self.send("advance", (activity, done, total, detail))


def main() -> None:
    channel = Channel(claim_stdout())
    watcher = threading.Thread(target=_exit_with_launcher)
    try:
        try:
            assignment = pickle.load(sys.stdin.buffer)
        finally:
            watcher.start()
        result = _work(assignment, channel)
        sys.stdout.flush()
        channel.send("result", result)
    except (InputError, RunError) as error:
        channel.send("refused", error)
    except Exception:
        channel.send("failed", traceback.format_exc().rstrip())
    # Leaving now would break the connections of peers that are still at work, and bury this
    # rank's error under theirs. The launcher ends all workers together.
    watcher.join()


def _work(assignment: Assignment, channel: Channel) -> Any:
    world, devices = assignment.world, assignment.devices
    progress = channel if world.leads else Progress()
    with working_on(world.device, devices.threads, devices.memory_fraction):
        on_gpu = world.device.type == "cuda"
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=dist.FileStore(str(assignment.meeting_file), world.size),  # type: ignore[attr-defined]
            timeout=EXCHANGE_TIMEOUT,
            rank=world.rank,
            world_size=world.size,
            device_id=world.device if on_gpu else None,
        )
        with best_kernels(world, progress):
            result = assignment.job(world, progress)
    return result if world.leads else None


def _exit_with_launcher() -> None:
    """Standard input closes when the launcher ends, even if it is killed."""
    while os.read(0, 1):
        pass
    os._exit(1)
