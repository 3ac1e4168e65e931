"""Which kernels a job runs on a GPU: Triton's if they prove right there, else the reference."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch

from abreast import kernels
from abreast.kernels import checking
from abreast.progress import Progress
from abreast.world import World

NO_BUILD = "CalledProcessError|C compiler"


def triton_kernels(device: torch.device) -> tuple[ModuleType | None, str]:
    """Triton's kernels after a quick check in float32, or None and the reason."""
    try:
        backend = importlib.import_module("abreast.kernels.cuda")
    except Exception as error:
        return None, f"Triton can't be imported ({error})"
    for name, problem in checking.problems(backend, device, torch.float32).items():
        if problem:
            needs = ". It needs a C compiler and Python's headers" * bool(
                re.search(NO_BUILD, problem)
            )
            return None, f"Triton's {name} fails its check on {device} ({problem}){needs}"
    return backend, ""


@contextmanager
def best_kernels(world: World, progress: Progress) -> Iterator[None]:
    """All ranks must enter it, and they choose alike."""
    if world.device.type != "cuda":
        yield
        return
    backend, reason = triton_kernels(world.device)
    if reason := next(filter(None, world.texts(reason)), ""):
        progress.warn(f"Warning: {reason}. Using slower kernels in plain PyTorch")
    with kernels.using(kernels.reference if reason or not backend else backend, world.device):
        yield
