"""Running a command while watching each of its processes' memory. Linux only."""

import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def measure(*arguments: object) -> None:
    """Private memory is the anonymous pages. Those of mapped files are shared, and evictable."""
    started, peaks = time.perf_counter(), dict[int, int]()
    command = [sys.executable, "-m", "abreast", *map(str, arguments)]
    with psutil.Popen(command) as job:
        while job.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in [job, *job.children(recursive=True)]:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if found := re.search(r"RssAnon:\s*(\d+)", status):
                        peaks[process.pid] = max(peaks.get(process.pid, 0), int(found[1]) * 1024)
            time.sleep(0.05)
    if job.returncode:
        sys.exit(f"abreast {arguments[0]} failed")
    sizes = ", ".join(f"{peak / 1e9:.2f}" for peak in peaks.values())
    seconds = time.perf_counter() - started
    print(f"== {arguments[0]}: {seconds:.0f} s; peak GB of each process: {sizes}", flush=True)
