"""Telling a rank that is stuck from one that is slow.

A thread of each rank gives a pulse. A step must end within the timeout; preparation, evaluation
and checkpoints may take any time, as long as the pulse goes on.
"""

import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from abreast.errors import RunError
from abreast.world import World

SECONDS_BETWEEN_PULSES = 0.25
LONGEST_TICK = 1.0  # a longer gap means that the watcher was suspended too
SECONDS_TO_START = 600


class Pulse(NamedTuple):
    step: int | None  # the one under way, if the rank is held to the timeout
    place: str  # in the code


def pulse_of(world: World) -> Pulse:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    code = frame.f_code
    return Pulse(
        world.pace.step, f"{code.co_name} ({Path(code.co_filename).name}:{frame.f_lineno})"
    )


class StallWatch:
    def __init__(self, ranks: Iterable[int], timeout: float) -> None:
        self._timeout, self._clock, self._last_check = timeout, 0.0, time.monotonic()
        self._heard = dict.fromkeys(ranks, float(SECONDS_TO_START))  # when, by that clock
        self._pulses: dict[int, Pulse] = {}
        self._step_starts: dict[int, float] = {}

    def hear(self, rank: int, pulse: Pulse) -> None:
        if rank not in self._pulses or self._pulses[rank].step != pulse.step:
            self._step_starts[rank] = self._clock
        self._heard[rank], self._pulses[rank] = self._clock, pulse

    def check(self) -> None:
        """Raises `RunError` if a rank has stalled."""
        now = time.monotonic()
        self._clock, self._last_check = self._clock + min(now - self._last_check, LONGEST_TICK), now
        quietest = min(self._heard, key=self._heard.__getitem__)
        silence = self._clock - self._heard[quietest]
        late = [
            pulse.step
            for rank, pulse in self._pulses.items()
            if pulse.step and self._clock - self._step_starts[rank] > self._timeout
        ]
        if silence > self._timeout / (2 if late else 1):
            problem = f"Rank {quietest} has stalled: it gave no sign of life for {silence:.0f} s."
        elif late:
            places = [
                f"\n  rank {rank} is in {p.place}" for rank, p in sorted(self._pulses.items())
            ]
            problem = f"Step {min(late)} has stalled for over {self._timeout:g} s:{''.join(places)}"
        else:
            return
        raise RunError(f"{problem}\nIf it is only slow, raise --stall-timeout.")
