"""Timing Abreast and a peer in turn, each in a process of its own."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

WARM_UP = 5  # steps that neither side counts


def abreast_step(arguments: list[object], steps: int) -> float:
    """Mean seconds a step. A mean over a stretch counts all loading, prefetched or not."""
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "abreast", "train", *arguments, "--out", run, "--quiet"]
        # The last steps have no later batch to load, so they aren't counted.
        command += ["--devices", "cpu:1", "--eval", "none", "--max-steps", steps + 3 * WARM_UP]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        lines = Path(run, "steps.jsonl").read_text().splitlines()[WARM_UP : WARM_UP + steps]
    return statistics.mean(json.loads(line)["seconds"] for line in lines)


def peer_step(python: str, script: str, arguments: list[object], steps: int) -> float:
    """Mean seconds a step, from a script in `peers/` that prints each step's."""
    command = [python, Path(__file__).parent / "peers" / script, *arguments, WARM_UP + steps]
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return statistics.mean(json.loads(output.splitlines()[-1])[WARM_UP:])


def compare(contenders: dict[str, Callable[[], float]], rounds: int) -> None:
    """Print each one's median and range over the rounds, and its ratio to the first."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            times[name].append(measure())
    first = statistics.median(next(iter(times.values())))
    for name, seconds in times.items():
        median = statistics.median(seconds)
        spread = f"{min(seconds):.4f} to {max(seconds):.4f}"
        print(f"{name:10} {median:.4f} s a step ({spread})  {median / first:.2f}x")
