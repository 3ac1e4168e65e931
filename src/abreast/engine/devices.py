"""Which devices a job uses, and how a process settles on its own."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import joblib
import torch

from abreast import torchrun
from abreast.engine.recipe import Runtime
from abreast.errors import InputError, RunError, counted
from abreast.kernels.cpu import buffers
from abreast.progress import Progress

OUT_OF_MEMORY = r"can't allocate memory|out of memory|_STATUS_ALLOC_FAILED"
# glibc's mallopt parameters, and their defaults
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DEFAULT_TRIM_THRESHOLD, DEFAULT_MMAP_MAX = 128 * 1024, 65536


@dataclass(frozen=True)
class Devices:
    each: tuple[torch.device, ...]  # one for each process
    threads: int  # of each process
    memory_fraction: float | None = None  # of each GPU
    data_on: str = "auto"
    stall_timeout: float = Runtime.stall_timeout

    def __len__(self) -> int:
        return len(self.each)

    def __str__(self) -> str:
        threads = counted(self.threads, "thread")
        if self.each[0].type == "cuda":
            return f"{', '.join(map(str, self.each))} with {threads} each"
        return f"{len(self)} CPU process{'es' * (len(self) > 1)} of {threads}"

    def note_unused_options(self, places_data: bool, progress: Progress) -> None:
        """They aren't refused, so that a script runs on any machine."""
        on_gpu = self.each[0].type == "cuda"
        if self.memory_fraction and not on_gpu:
            progress.note("--memory-fraction has no effect on the CPU")
        if self.data_on in ("gpu", "pinned") and not (on_gpu and places_data):
            reason = "on this task" if on_gpu else "on the CPU"
            progress.note(f"--data-on {self.data_on} has no effect {reason}")


def choose_devices(runtime: Runtime) -> Devices:
    """Under torchrun, those of this machine's processes."""
    gpus, cores = torch.cuda.device_count(), joblib.cpu_count()  # joblib sees a container's limit
    if own := torchrun.seat():
        each = _one_each(runtime.devices, gpus, own.local_size)
    else:
        each = parse_devices(runtime.devices, gpus)
    # torchrun sets OMP_NUM_THREADS=1 by itself, which would starve a GPU of batches.
    if not (own and own.local_size > 1 and torch.get_num_threads() == 1):
        cores = min(cores, torch.get_num_threads())
    threads = runtime.threads or max(1, cores // len(each))
    return Devices(each, threads, runtime.memory_fraction, runtime.data_on, runtime.stall_timeout)


def _one_each(text: str, gpus: int, processes: int) -> tuple[torch.device, ...]:
    counts = {"auto": str(processes), "cuda": str(processes), "cpu": f"cpu:{processes}"}
    each = parse_devices(counts.get(text.lower(), text), gpus)
    if len(each) != processes:
        raise InputError(
            f"--devices {text} gives {len(each)}, but torchrun started {processes} here.\n"
            "Leave it out: --nproc-per-node sets the count."
        )
    return each


def parse_devices(text: str, gpus: int) -> tuple[torch.device, ...]:
    """The meaning of `--devices` on a machine with this many GPUs."""
    wanted = text.lower().replace(" ", "")
    wanted = {"auto": str(gpus or 1), "cpu": "cpu:1", "cuda": "cuda:0"}.get(wanted, wanted)
    if count := re.fullmatch(r"(cpu:)?([1-9]\d{0,3})", wanted):
        if count[1] or not gpus:
            return (torch.device("cpu"),) * int(count[2])
        cards = list(range(int(count[2])))
    elif re.fullmatch(r"cuda:\d+(,(cuda:)?\d+)*", wanted):
        cards = [int(card) for card in re.findall(r"\d+", wanted)]
    else:
        raise InputError(
            f"--devices {text} isn't understood.\n"
            "Give auto, a count from 1 up, cpu:COUNT, or cards such as cuda:0,2."
        )
    if len(set(cards)) < len(cards):
        raise InputError(f"--devices {text} names a GPU twice.\nName each once.")
    if max(cards) >= gpus:
        fix = f"Choose among cuda:0 to cuda:{gpus - 1}, or pass" if gpus else "Pass"
        raise InputError(
            f"--devices {text} needs cuda:{max(cards)}, but PyTorch {torch.__version__} sees "
            f"{gpus or 'no'} GPU{'s' * (gpus > 1)} here.\n{fix} --devices cpu:{len(cards)}."
        )
    return tuple(torch.device("cuda", card) for card in cards)


def supports_bf16(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8


@contextmanager
def working_on(
    device: torch.device, threads: int, memory_fraction: float | None = None
) -> Iterator[None]:
    """Set this process up for a job, and undo that after it."""
    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with _on_card(device, memory_fraction), _reusing_memory():
            yield
    except (MemoryError, RuntimeError) as error:
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory and not re.search(OUT_OF_MEMORY, str(error)):
            raise
        advice = "Raise --micro-batches, lower --batch-size, or choose a smaller model."
        if device.type == "cuda":
            advice += " --precision bf16 needs less, and for nodes so does --data-on host."
        if device.type == "cuda" and memory_fraction:
            advice += f" --memory-fraction allows only {memory_fraction:.0%} of the card."
        raise RunError(f"Out of memory on {device}.\n{advice}") from error
    finally:
        release_memory()
        torch.set_num_threads(threads_before)


def release_memory() -> None:
    """Give the system back what was kept for reuse, before work of another shape."""
    buffers.release()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def _on_card(device: torch.device, memory_fraction: float | None) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device):
        if memory_fraction is None:
            yield
            return
        before = allowed_fraction(device)
        torch.cuda.set_per_process_memory_fraction(memory_fraction, device)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(before, device)


def allowed_fraction(device: torch.device) -> float:
    """Of a card's memory. Where there is no limit, cudaMallocAsync reports far more than 1."""
    return min(1.0, torch.cuda.get_per_process_memory_fraction(device))


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Have glibc keep freed memory. Else every large tensor is mapped and faulted in afresh."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX)
        libc.mallopt(M_TRIM_THRESHOLD, DEFAULT_TRIM_THRESHOLD)
