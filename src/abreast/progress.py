"""Telling the user how work is going, on stderr: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from abreast import torchrun

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Where progress goes. This one discards it."""

    def note(self, text: str) -> None:
        """Say something that should stay on the screen."""

    def warn(self, text: str) -> None:
        """Say something that even a user who asked for quiet must see."""
        self.note(text)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        """Say how far an activity is. It ends at `done == total`; a total of 0 is unknown."""


class Quiet(Progress):
    def warn(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class Lines(Progress):
    """Plain lines, few enough to read in a log."""

    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)
        self._last_line = time.monotonic()

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        if time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self.note(f"{activity} {_fraction(done, total)}  {detail}".rstrip())


class Bars(Progress):
    """A bar for each activity under way, below the notes."""

    def __init__(self, console: Console) -> None:
        self.display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=20),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._bars: dict[str, bars.TaskID] = {}

    def note(self, text: str) -> None:
        self.display.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        if activity not in self._bars:
            self._bars[activity] = self.display.add_task(activity, total=total or None, detail="")
        detail = f"{_fraction(done, total)}  {detail}"
        self.display.update(self._bars[activity], completed=done, detail=detail)
        if done == total:
            self.display.remove_task(self._bars.pop(activity))


def _fraction(done: int, total: int) -> str:
    return f"{done:,}/{total:,}" if total else f"{done:,}"


@contextmanager
def showing_progress(quiet: bool = False) -> Iterator[Progress]:
    """The kind of progress that suits stderr."""
    console = Console(stderr=True)
    if not torchrun.speaks():
        yield Progress()
    elif quiet:
        yield Quiet()
    elif sys.stderr.isatty() and not console.is_dumb_terminal:
        progress = Bars(console)
        with progress.display:
            yield progress
    else:
        yield Lines()
