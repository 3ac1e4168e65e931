"""Small exchanges among the CPU processes of one machine, through memory that they share.

Synchronised batch norm makes hundreds in a step, and gloo takes a millisecond over each.
"""

import os
import platform
import sys
import time
from dataclasses import replace

import torch
from torch import Tensor

from abreast.engine.shared_memory import in_memory
from abreast.world import World

SLOT_BYTES, COUNTER_BYTES = 2**17, 64
SECONDS_BEFORE_SLEEPING, NAP_SECONDS = 0.005, 0.0002


def with_mailbox(team: World, job: World) -> World:
    """All of the team must call it. Only x86 shows a process's writes to others in their order."""
    can = team.device.type == "cpu" and (sys.platform, platform.machine()) == ("linux", "x86_64")
    if team.size == 1 or job.spans_machines or not can:
        return team
    return replace(team, shortcut=Mailbox(team).stack)


class Mailbox:
    """Each rank has a count of its messages, and two slots that it writes in turn.

    It reuses a slot only after all have posted the next message, and so have read that slot.
    """

    def __init__(self, team: World) -> None:
        memory = in_memory(
            torch.Size([team.size, COUNTER_BYTES + 2 * SLOT_BYTES]), torch.uint8, team
        )
        self._counts = memory.numpy()[:, :8].view("int64")[:, 0]
        self._slots = memory[:, COUNTER_BYTES:].unflatten(1, (2, SLOT_BYTES))
        self._rank, self._count = team.rank, 0

    def stack(self, values: Tensor) -> Tensor | None:
        """As `World.stack`, or None if they don't fit."""
        if values.nbytes > SLOT_BYTES:
            return None
        self._count += 1
        slots = self._slots[:, self._count % 2, : values.nbytes].view(values.dtype)
        slots[self._rank] = values.flatten()
        self._counts[self._rank] = self._count
        patient_until = time.perf_counter() + SECONDS_BEFORE_SLEEPING
        while self._counts.min() < self._count:
            os.sched_yield() if time.perf_counter() < patient_until else time.sleep(NAP_SECONDS)
        return slots.clone(memory_format=torch.contiguous_format).view(-1, *values.shape)
