"""Which devices a job uses, and how a process settles on its own."""

import ctypes
import dataclasses
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib
import torch

from abreast.engine.recipe import Runtime
from abreast.errors import InputError, RunError, counted
from abreast.kernels.cpu import buffers

# glibc's mallopt parameters, and their defaults
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DEFAULT_TRIM_THRESHOLD, DEFAULT_MMAP_MAX = 128 * 1024, 65536


@dataclass(frozen=True)
class Devices:
    each: tuple[torch.device, ...]  # one for each process
    threads: int  # of each process

    def __len__(self) -> int:
        return len(self.each)

    def __str__(self) -> str:
        threads = counted(self.threads, "thread")
        if self.each[0].type == "cuda":
            return f"{', '.join(map(str, self.each))} with {threads} each"
        return f"{len(self)} CPU process{'es' * (len(self) > 1)} of {threads}"


def choose_devices(runtime: Runtime) -> Devices:
    each = parse_devices(runtime.devices, torch.cuda.device_count())
    cores = min(torch.get_num_threads(), joblib.cpu_count())  # joblib sees a container's limit
    return Devices(each, runtime.threads or max(1, cores // len(each)))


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


@contextmanager
def working_on(device: torch.device, threads: int) -> Iterator[None]:
    """Set this process up for a job, and undo that after it."""
    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1), _reusing_memory():
            yield
    except (MemoryError, RuntimeError) as error:
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory and "can't allocate memory" not in str(error):
            raise
        raise RunError(
            f"Out of memory on {device}.\n"
            "Raise --micro-batches, lower --batch-size, or choose a smaller model."
        ) from error
    finally:
        buffers.release()
        torch.set_num_threads(threads_before)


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
        libc.malloc_trim(0)


def moved(batch: Any, device: torch.device) -> Any:
    """A batch of tensors, dataclasses, lists and tuples, with its tensors on `device`."""
    if device.type == "cpu":
        return batch
    if isinstance(batch, torch.Tensor):
        return batch.to(device)
    if isinstance(batch, list | tuple):
        return type(batch)(moved(part, device) for part in batch)
    if dataclasses.is_dataclass(batch):
        parts = {f.name: moved(getattr(batch, f.name), device) for f in dataclasses.fields(batch)}
        return dataclasses.replace(batch, **parts)  # type: ignore[type-var]
    return batch
