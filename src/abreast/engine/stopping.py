"""Ctrl-C and SIGTERM, put off until the run can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Stopped(BaseException):
    """A job ended because of a signal, with a checkpoint at `step` if that isn't None."""

    def __init__(self, number: int, step: int | None = None) -> None:
        super().__init__(number, step)
        self.number, self.step = number, step


class StopRequest:
    def __init__(self, on_first: Callable[[], object] = lambda: None) -> None:
        self.number = 0  # of the signal, once there has been one
        self._on_first, self._is_urgent = on_first, False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Note the first signal, and let a second Ctrl-C through. Only the main thread can."""
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        heeded = [n for n in before if is_main and before[n] not in (signal.SIG_IGN, None)]
        for number in heeded:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number in heeded:
                signal.signal(number, before[number])

    @contextmanager
    def urgent(self) -> Iterator[None]:
        """In this block, which must be safe to abandon, a signal raises `Stopped`."""
        self._is_urgent = True
        try:
            if self.number:
                raise Stopped(self.number)
            yield
        finally:
            self._is_urgent = False

    def _handle(self, number: int, _: Any) -> None:
        if self.number and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.number:  # schedulers and launchers may each send a SIGTERM
            self.number = number
            self._on_first()
            if self._is_urgent:
                raise Stopped(number)
