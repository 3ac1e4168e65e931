"""One process of a job: the other end of `launch`."""

import os
import pickle
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import IO, Any

import cloudpickle
import torch.distributed as dist

from abreast.engine.launch import Assignment, run_here
from abreast.engine.stalls import SECONDS_BETWEEN_PULSES, pulse_of
from abreast.engine.stopping import Stopped
from abreast.errors import InputError, RunError
from abreast.processes import claim_stdout, send_to_parent
from abreast.progress import Progress
from abreast.world import World, join_group


class Channel(Progress):
    """The way back to the launcher, which shows the progress."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._lock = pipe, threading.Lock()

    def send(self, kind: str, content: Any) -> None:
        message = cloudpickle.dumps((kind, content))
        with self._lock:
            send_to_parent(self._pipe, message)

    def warn(self, text: str) -> None:
        self.send("warn", text)

    def note(self, text: str) -> None:
        self.send("note", text)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        self.send("advance", (activity, done, total, detail))


def main() -> None:
    channel, leftovers = Channel(claim_stdout()), list[Path]()
    watcher = threading.Thread(target=_exit_with_launcher, args=[leftovers])
    try:
        try:
            assignment = pickle.load(sys.stdin.buffer)
            leftovers.append(assignment.meeting_file.parent)
        finally:
            watcher.start()
        threading.Thread(target=_give_pulse, args=[assignment.world, channel], daemon=True).start()
        result = _work(assignment, channel)
        sys.stdout.flush()
        channel.send("result", result)
    except (InputError, RunError, Stopped) as error:
        channel.send("refused", error)
    except Exception:
        channel.send("failed", traceback.format_exc().rstrip())
    # Leaving now would break the connections of peers that are still at work, and bury this
    # rank's error under theirs. The launcher ends all workers together.
    watcher.join()


def _work(assignment: Assignment, channel: Channel) -> Any:
    world = assignment.world
    join_group(world, dist.FileStore(str(assignment.meeting_file), world.size))  # type: ignore[attr-defined]
    progress = channel if world.leads else Progress()
    result = run_here(assignment.job, world, assignment.devices, progress)
    return result if world.leads else None


def _give_pulse(world: World, channel: Channel) -> None:
    while True:
        channel.send("pulse", pulse_of(world))
        time.sleep(SECONDS_BETWEEN_PULSES)


def _exit_with_launcher(leftovers: list[Path]) -> None:
    """Standard input closes when the launcher ends, even if it is killed."""
    while os.read(0, 1):
        pass
    for folder in leftovers:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
