"""Send SIGKILL to training jobs at seeded random moments, and compare each with an unbroken run.

A job restarts by itself when a worker is killed, and is resumed when its launcher is. The graph
is synthetic. Exits with 1 if a run differs, hangs or leaves a process behind.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import safetensors.numpy

from abreast.tasks.nodes.synthetic import synthetic_graph

GRAPH = {"nodes": 4000, "edges": 20_000, "features": 16, "classes": 4, "train": 500, "valid": 2000}
EPOCHS, STEPS_PER_EPOCH = 12, 5
RECIPE = ["--epochs", EPOCHS, "--batch-size", 100, "--fanout", "4,4,4", "--schedule", "cosine"]
RUNTIME = ["--devices", "cpu:2", "--threads", 1, "--checkpoint-every", 4, "--quiet"]
MOMENTS, VICTIMS = ("checkpoint", "evaluation", "step", "start"), ("rank 0", "launcher", "rank 1")
SECONDS_FOR_A_RUN = 300


def start(*arguments: object) -> psutil.Popen:
    command = [sys.executable, "-m", "abreast", *map(str, [*arguments, *RUNTIME])]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def logged(run: Path, log: str) -> int:
    path = run / f"{log}.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def is_at(moment: str, run: Path, step: int) -> bool:
    if moment == "start":
        return True
    if (steps := logged(run, "steps")) < step:
        return False
    if moment == "checkpoint":
        return any(run.glob("checkpoints/.*.partial"))
    return (steps // STEPS_PER_EPOCH > logged(run, "epochs")) == (moment == "evaluation")


def wait_for(condition: Callable[[], bool], problem: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(problem)
        time.sleep(0.0005)


def strike(job: psutil.Popen, victim: str, is_time: Callable[[], bool]) -> list[psutil.Process]:
    """The workers are frozen while the moment is checked again, so that it is really hit."""
    workers = sorted(job.children(), key=lambda worker: (worker.create_time(), worker.pid))
    has_struck = False
    while not has_struck:
        wait_for(lambda: is_time() or job.poll() is not None, "The job hangs", SECONDS_FOR_A_RUN)
        if job.poll() is not None:
            sys.exit(f"The job ended before the moment came.\n{job.stderr.read()}")
        for worker in workers:
            worker.suspend()
        target = job if victim == "launcher" else workers[int(victim[-1])]
        if has_struck := is_time():
            target.kill()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.resume()
    return workers


def has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def finish(job: psutil.Popen, seen: list[psutil.Process]) -> str:
    """Wait for the job and for every process that it ever had. Returns what it said."""

    def is_over() -> bool:
        with suppress(psutil.NoSuchProcess):
            seen.extend(child for child in job.children() if child not in seen)
        time.sleep(0.1)
        return job.poll() is not None

    wait_for(is_over, "The job hangs", SECONDS_FOR_A_RUN)
    wait_for(lambda: all(map(has_ended, seen)), "A process is left", 60)
    return job.stderr.read()


def result(run: Path) -> list[object]:
    """The losses, the scores, and the bytes of the best and of the last weights."""
    steps = map(json.loads, (run / "steps.jsonl").read_text().splitlines())
    paths = run / "model.safetensors", max(run.glob("checkpoints/*.safetensors"))
    weights = [{n: w.tobytes() for n, w in safetensors.numpy.load_file(p).items()} for p in paths]
    summary = (run / "summary.json").read_text()
    return [
        [(line["step"], line["loss"]) for line in steps],
        logged(run, "epochs"),
        summary,
        weights,
    ]


def trial(train: list[object], run: Path, moment: str, victim: str, draw: random.Random) -> str:
    step, delay = draw.randint(1, (EPOCHS - 4) * STEPS_PER_EPOCH), draw.random()
    job = start(*train, run)
    try:
        wait_for(lambda: len(job.children()) == 2, "No workers started", SECONDS_FOR_A_RUN)
        time.sleep(3 * delay if moment == "start" else 0)
        workers = strike(job, victim, lambda: is_at(moment, run, step))
        reached, said = logged(run, "steps"), finish(job, workers)
        if victim == "launcher":
            job = start("resume", run) if (run / "config.json").exists() else start(*train, run)
            said += finish(job, [])
        elif "Restarting" not in said:
            sys.exit(f"The job didn't notice the death.\n{said}")
        if job.returncode:
            sys.exit(f"The job failed.\n{said}")
    finally:
        if job.poll() is None:
            job.kill()
    return f"{victim} during {moment}, with {reached} steps logged"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    draw, cases = (
        random.Random(given.seed),
        zip(*map(itertools.cycle, (MOMENTS, VICTIMS)), strict=True),
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "graph.npz"), **synthetic_graph(**GRAPH))
        train, unbroken = ["train", "nodes", data, *RECIPE, "--out"], Path(folder, "unbroken")
        print(finish(start(*train, unbroken), []), end="")
        for number, case in enumerate(itertools.islice(cases, given.kills), 1):
            what = trial(train, run := Path(folder, str(number)), *case, draw)
            if result(run) != result(unbroken):
                sys.exit(f"{number}. Killed {what}: the result DIFFERS")
            print(f"{number}. Killed {what}: same result", flush=True)


if __name__ == "__main__":
    main()
