"""Being one process of a job that torchrun started, on one machine or several."""

import functools
import json
import os
import secrets
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.rendezvous import rendezvous

from abreast.engine.devices import Devices
from abreast.engine.stalls import SECONDS_BETWEEN_PULSES, Pulse, StallWatch, pulse_of
from abreast.engine.stopping import Stopped
from abreast.errors import InputError, RunError
from abreast.torchrun import SECONDS_FOR_FIRST_TO_SPEAK, Seat, seat
from abreast.world import World, join_group

CAUSE = "cause"  # the key of the first failure's message
SECONDS_TO_MEET = 300


@contextmanager
def membership(devices: Devices) -> Iterator[World | None]:
    """This process's world under torchrun, else None. In the block, one rank's failure ends all."""
    if (own := seat()) is None:
        yield None
        return
    member = _member(own, devices.each[own.local_rank])
    with member.at_work(devices.stall_timeout):
        yield member.world


class _Member:
    def __init__(self, own: Seat, device: torch.device) -> None:
        self._seat = own
        self._timeout: float | None = None  # while it is at work
        self.world = World(own.rank, own.size, device, is_restarted_for_us=True)
        threading.Thread(target=_exit_with_agent, args=[os.getppid()], daemon=True).start()
        if own.size == 1:
            return
        store = next(rendezvous("env://", timeout=timedelta(seconds=SECONDS_TO_MEET)))[0]
        attempt = _meet(store, own)
        # Connections of their own, because a wait on one holds up its other users.
        self._notices = PrefixStore(f"{attempt}/notices", store.clone())
        threading.Thread(target=self._watch, daemon=True).start()
        join_group(self.world, PrefixStore(f"{attempt}/group", store))
        self.world = self.world.on_machines(own.machine)

    @contextmanager
    def at_work(self, timeout: float) -> Iterator[None]:
        if self._timeout is not None or self.world.size == 1:
            yield
            return
        self._timeout = timeout
        try:
            yield
        except (Stopped, KeyboardInterrupt, SystemExit):
            self._timeout = None
            self._first_cause(f"Rank {self.world.rank} was stopped by a signal.")
            raise
        except (InputError, RunError) as error:
            self._timeout = None
            self._first_cause(f"{error}\n(on rank {self.world.rank})")
            raise
        except Exception as error:  # perhaps only a broken connection to the rank that failed
            self._timeout = None
            cause = f"Rank {self.world.rank} failed:\n{traceback.format_exc().rstrip()}"
            if _is_a_lost_peer(error):
                cause = f"Rank {self.world.rank} lost its connection to another, which has died."
            raise RunError(self._first_cause(cause)) from None
        finally:
            self._timeout = None

    def _first_cause(self, own: str) -> str:
        with suppress(dist.DistError):
            return self._notices.compare_set(CAUSE, "", own).decode()
        return own

    def _watch(self) -> None:
        """Each rank watches itself and the next. A rank stuck in an exchange can't unwind."""
        world, neighbor = self.world, (self.world.rank + 1) % self.world.size
        watch, last_heard = None, b""
        while True:
            time.sleep(SECONDS_BETWEEN_PULSES)
            try:
                self._notices.set(str(world.rank), json.dumps([time.time(), *pulse_of(world)]))
                if (timeout := self._timeout) is None:
                    watch = None
                    continue
                watch = watch or StallWatch([world.rank, neighbor], timeout)
                watch.hear(world.rank, pulse_of(world))
                if (heard := self._notice(str(neighbor))) != last_heard:
                    watch.hear(neighbor, Pulse(*json.loads(last_heard := heard)[1:]))
                if cause := self._notice(CAUSE):
                    self._abandon(cause.decode())
                watch.check()
            except RunError as stall:
                self._abandon(self._first_cause(str(stall)))
            except dist.DistError:
                self._abandon("The machine that the ranks meet through has gone.")
                return

    def _notice(self, key: str) -> bytes:
        return self._notices.get(key) if self._notices.check([key]) else b""

    def _abandon(self, cause: str) -> None:
        time.sleep(1 if self._seat.local_rank == 0 else SECONDS_FOR_FIRST_TO_SPEAK)
        while self.world.pace.is_saving:
            time.sleep(SECONDS_BETWEEN_PULSES)
        if self._timeout is not None:  # else the main thread has got out by itself
            _exit(cause)


_member = functools.cache(_Member)  # a process can join only once


def _is_a_lost_peer(error: Exception) -> bool:
    signs = ("Connection closed by peer", "Connection reset by peer", "Broken pipe")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def _meet(store: Any, own: Seat) -> str:
    """A name for this attempt, because torchrun's store keeps the keys of earlier ones.

    Its count of restarts differs among machines, so rank 0 answers numbered tickets instead.
    """
    absent = RunError(
        f"Not all {own.size} ranks arrived within {SECONDS_TO_MEET} s.\nSee the others' logs."
    )
    if own.rank:
        try:
            attempt = store.get(f"abreast/answer/{store.add('abreast/tickets', 1)}").decode()
        except dist.DistError:
            raise absent from None
        store.add(f"{attempt}/arrived", 1)
        return attempt
    attempt, answered = f"abreast/{secrets.token_hex(8)}", 0
    deadline = time.monotonic() + SECONDS_TO_MEET
    while store.add(f"{attempt}/arrived", 0) < own.size - 1:
        if time.monotonic() > deadline:
            raise absent
        while answered < store.add("abreast/tickets", 0):
            answered += 1
            store.set(f"abreast/answer/{answered}", attempt)
        time.sleep(0.02)
    return attempt


def _exit_with_agent(agent: int) -> None:
    """torchrun's workers outlive an agent that is killed, and would go on with its peers."""
    while os.getppid() == agent:
        time.sleep(SECONDS_BETWEEN_PULSES)
    _exit("")


def _exit(cause: str) -> NoReturn:
    if cause:
        print(f"Error: {cause}", file=sys.stderr, flush=True)
    os._exit(1)
