"""A PyTorch trace of a few steps."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from abreast.progress import Progress

STEPS_SKIPPED, STEPS_TRACED = 5, 5


@contextmanager
def tracing(path: Path | None, steps: int, progress: Progress) -> Iterator[Callable[[], None]]:
    """Yield what to call after each of `steps`. Without a path, it does nothing."""
    if path is None:
        yield lambda: None
        return

    def write(trace: profiler.profile) -> None:
        trace.export_chrome_trace(str(path))
        progress.note(f"Wrote {path}, which Perfetto or chrome://tracing opens")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Profiler won.t be using warmup|.*Profiler clears events")
        skipped = min(STEPS_SKIPPED, max(0, steps - STEPS_TRACED))
        schedule = profiler.schedule(wait=0, warmup=skipped, active=STEPS_TRACED, repeat=1)
        with profiler.profile(schedule=schedule, on_trace_ready=write, record_shapes=True) as trace:
            yield trace.step
