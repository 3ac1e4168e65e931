"""Running Abreast or a peer once, in processes of its own, and what that measured."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).parent
WARM_UP = 5
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
DGL = "dgl==2.1.0 torch==2.2.1 torchdata==0.7.1 numpy<2 pandas pyyaml pydantic setuptools packaging"
PYG = "python=3.11 pyg-lib=0.4.0=cpu* pytorch=2.7.1=cpu_mkl* pytorch_geometric psutil"
Measured = dict[str, float]


def peer_python(work: Path, name: str) -> Path:
    """The interpreter of a peer's environment, which is installed on first use."""
    folder = work.absolute() / name
    if not (folder / ".installed").exists():
        if name == "dgl":
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", *DGL.split()], check=True)
        elif conda := shutil.which("micromamba") or shutil.which("conda"):
            create = [conda, "create", "--quiet", "--yes", "-p", folder, "-c", "conda-forge"]
            subprocess.run([*create, *PYG.split()], check=True)
        else:
            sys.exit("PyG's sampler comes from conda-forge. Install micromamba or conda.")
        (folder / ".installed").touch()
    return folder / "bin/python"


def _peak_memory(job: psutil.Popen) -> float:
    """GB of proportional set size, which counts the mapped files' pages. Reading it slows a job."""
    peak = 0
    while job.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, job.memory_full_info().pss)
        time.sleep(0.1)
    return peak / 1e9


def script(command: Sequence[object], tuned: bool = False, memory: bool = False) -> Measured:
    """What a script prints as JSON."""
    environment = os.environ | {"DGLBACKEND": "pytorch"} | (TUNED_MALLOC if tuned else {})
    environment["PYTHONWARNINGS"] = "ignore"
    started = time.time()
    with psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment) as job:
        peak = _peak_memory(job) if memory else 0
        found = json.loads(job.stdout.read().splitlines()[-1])
    if "first_step_at" in found:
        found["start"] = found.pop("first_step_at") - started
    return {"memory": peak} if memory else found


def abreast(
    arguments: Sequence[object],
    steps: int,
    parts: Sequence[str] = (),
    jobs: int = 1,
    memory: bool = False,
) -> Measured:
    """The real command's mean step over a steady stretch, which counts all loading.

    Several `jobs` run side by side, and their step is the time for one batch of each.
    """
    with tempfile.TemporaryDirectory() as folder:
        runs, started = [Path(folder, str(job)) for job in range(jobs)], time.time()
        # The last steps have no later batch to load, so they aren't counted.
        command = [sys.executable, "-m", "abreast", "train", "--eval", "none", "--quiet"]
        command[4:4] = map(str, [*arguments, "--max-steps", steps + 2 * WARM_UP])
        running = [
            psutil.Popen([*command, "--out", run, "--seed", run.name], stdout=subprocess.DEVNULL)
            for run in runs
        ]
        if memory:
            return {"memory": _peak_memory(running[0])}
        logs = [run / "steps.jsonl" for run in runs]
        while running[0].poll() is None and not (logs[0].exists() and logs[0].stat().st_size):
            time.sleep(0.01)
        found = {"start": time.time() - started}
        if any(job.wait() for job in running):
            sys.exit(f"{' '.join(command)} failed")
        stretches = [log.read_text().splitlines()[WARM_UP : WARM_UP + steps] for log in logs]
        seconds = [[json.loads(line)["seconds"] for line in stretch] for stretch in stretches]
        found["step"] = statistics.harmonic_mean(map(statistics.mean, seconds))
        if jobs > 1:
            found["lockstep"] = statistics.mean(map(max, *seconds))
        for part in parts:
            found |= script([sys.executable, HERE / "parts.py", part, runs[0]])
    return found
