"""A step's exchanges among the CPU processes of one machine, through memory that they share.

Gloo copies through sockets, on threads that must first win a core from the ones that compute. That
takes a millisecond or more each time, and synchronised batch norm makes hundreds in a step.
"""

import ctypes
import os
import platform
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from abreast.engine.shared_memory import in_memory
from abreast.world import World

SLOT_BYTES, HEADER_BYTES = 2**20, 64
SECONDS_BEFORE_SLEEPING, NAP_SECONDS = 0.005, 0.0002


def with_mailbox(team: World, job: World) -> World:
    """All of the team must call it. It keeps to gloo or NCCL wherever a mailbox can't work."""
    if team.size == 1 or team.shortcut or job.spans_machines or not _is_possible(team.device):
        return team
    try:
        return replace(team, shortcut=Mailbox(team))
    except OSError:
        return team


def _is_possible(device: torch.device) -> bool:
    """Only x86 shows a process's writes to others in their order."""
    return device.type == "cpu" and (sys.platform, platform.machine()) == ("linux", "x86_64")


class Mailbox:
    """Each rank has a count of its messages, and two slots that it writes in turn.

    It reuses a slot only after all have posted the next message, and so have read that slot.
    """

    def __init__(self, team: World) -> None:
        shape = torch.Size([team.size, HEADER_BYTES + 2 * SLOT_BYTES])
        memory = in_memory(shape, torch.uint8, team)
        self._counts = memory.numpy()[:, :8].view("int64")[:, 0]
        self._slots = memory[:, HEADER_BYTES:].unflatten(1, (2, SLOT_BYTES)).unbind(1)
        self._processes = team.stack(torch.tensor(os.getpid())).tolist()
        self._team, self._count = team, 0
        self._give_way = ctypes.CDLL(None).sched_yield  # unlike os's, it lets go of the GIL

    def stack(self, values: Tensor) -> Tensor:
        rows = [self._posted(part)[:, : len(part)].clone() for part in _parts(values)]
        return (torch.cat(rows, 1) if rows[1:] else rows[0]).view(self._team.size, *values.shape)

    def sum(self, values: Tensor) -> None:
        """Each rank adds up one share, so the work doesn't grow with their number."""
        for part in _parts(values):
            own = self._posted(part)[:, self._team.share(len(part))].sum(0)
            for share, found in zip(
                part.tensor_split(self._team.size), self._posted(own), strict=True
            ):
                share.copy_(found[: len(share)])

    def _posted(self, message: Tensor) -> Tensor:
        """[ranks, a slot's length], in which each row starts with that rank's message."""
        self._count += 1
        slots = self._slots[self._count % 2].view(message.dtype)
        slots[self._team.rank, : len(message)] = message
        self._counts[self._team.rank] = self._count
        patient_until = time.perf_counter() + SECONDS_BEFORE_SLEEPING
        while self._counts.min() < self._count:
            self._give_way() if time.perf_counter() < patient_until else self._nap()
        return slots

    def _nap(self) -> None:
        time.sleep(NAP_SECONDS)
        for rank, process in enumerate(self._processes):
            if not Path(f"/proc/{process}").exists() and self._counts[rank] < self._count:
                raise RuntimeError(f"Connection closed by peer: process {process} has ended")


def _parts(values: Tensor) -> tuple[Tensor, ...]:
    return values.view(-1).split(SLOT_BYTES // values.itemsize)
