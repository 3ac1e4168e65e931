"""Child interpreters that talk over their standard streams, and work done ahead in order.

Unlike `multiprocessing`'s, these children never import the user's script, need no shared memory,
and see their input close when the parent dies.
"""

import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from abreast.errors import RunError

Item = TypeVar("Item")
Result = TypeVar("Result")


class Child:
    """A fresh interpreter, with this one's import path, that calls `main` of a module."""

    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        start = (
            "import gc, sys; gc.set_threshold(*gc.get_threshold()[:2], 1000); "  # as in `cli`
            f"sys.path[:] = sys.argv[1:]; from {module} import main; main()"
        )
        command, pipe = [sys.executable, "-c", start, *map(str, sys.path)], subprocess.PIPE
        # It inherits the blocked signal, so that Ctrl-C reaches this process alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self.process: Any = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env={**os.environ, **environment}
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def send(self, pickled: bytes) -> None:
        with suppress(OSError, ValueError):  # it has ended, which `receive` will tell
            self.process.stdin.write(pickled)
            self.process.stdin.flush()

    def receive(self) -> Any:
        """Its next message. Raises EOFError, which says how, if it has ended."""
        try:
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = self.process.wait()
        if status >= 0:
            raise EOFError(f"exited with status {status}.")
        hint = " The machine may have run out of memory." if -status == signal.SIGKILL else ""
        raise EOFError(f"was ended by {signal.Signals(-status).name}.{hint}")


@contextmanager
def children(module: str, count: int, environment: Mapping[str, str]) -> Iterator[list[Child]]:
    """Start children, none of which outlives the block."""
    started: list[Child] = []
    try:
        started.extend(Child(module, environment) for _ in range(count))
        yield started
    finally:
        for child in started:
            child.process.kill()
        for child in started:
            with suppress(OSError), child.process:  # closes the pipes, and waits
                pass


def claim_stdout() -> IO[bytes]:
    """In a child: the stream for its messages. What libraries print goes to stderr instead."""
    stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return stream


def send_to_parent(stream: IO[bytes], pickled: bytes) -> None:
    try:
        stream.write(pickled)
        stream.flush()
    except BrokenPipeError:
        os._exit(1)


def ahead_in_order(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result. At most `ahead` later ones are under way or waiting."""
    started = ((item, pool.submit(function, item)) for item in items)
    waiting = deque(itertools.islice(started, ahead))
    while waiting:
        item, future = waiting.popleft()
        waiting.extend(itertools.islice(started, 1))
        yield item, future.result()


@contextmanager
def mapping_in_children(
    function: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[Iterator[tuple[Item, Result]]]:
    """Yield `ahead_in_order` on `count` processes. The function must be importable."""
    if count == 1:
        yield ((item, function(item)) for item in items)
        return
    idle: queue.SimpleQueue[Child] = queue.SimpleQueue()

    def in_a_child(item: Item) -> Result:
        child = idle.get()
        try:
            child.send(pickle.dumps((function, item)))
            return child.receive()
        except EOFError as how:
            raise RunError(f"A helper process {how}") from None
        finally:
            idle.put(child)

    one_thread = {"OMP_NUM_THREADS": "1"}
    with ThreadPoolExecutor(count) as pool, children(__name__, count, one_thread) as started:
        for child in started:
            idle.put(child)
        yield ahead_in_order(pool, in_a_child, items, 2 * count)


def main() -> None:
    """A child of `mapping_in_children`."""
    stream = claim_stdout()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, item = pickle.load(sys.stdin.buffer)
        send_to_parent(stream, pickle.dumps(function(item)))
