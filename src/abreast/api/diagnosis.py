"""`abreast doctor`: what is installed, and whether it computes the right thing here."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import torch

from abreast import kernels
from abreast.engine.backends import triton_kernels
from abreast.engine.devices import Devices, choose_devices, supports_bf16
from abreast.engine.launch import launch
from abreast.engine.recipe import Runtime
from abreast.engine.site import available_memory
from abreast.errors import RunError, gigabytes
from abreast.kernels import checking
from abreast.options import collect
from abreast.progress import Progress
from abreast.version import __version__
from abreast.world import World

LIBRARIES = ("torch", "numpy", "numba", "pyarrow", "triton", "rdkit", "opencv-python-headless")


@dataclass(frozen=True)
class Finding:
    text: str
    is_fault: bool = False


def diagnose(**runtime: Any) -> Iterator[Finding]:
    devices = choose_devices(Runtime.take_from(collect([Runtime], runtime)))
    yield Finding(
        f"abreast {__version__}, Python {platform.python_version()}, {platform.platform()}"
    )
    yield Finding(", ".join(map(_version, LIBRARIES)))
    yield Finding(f"Devices: {devices}; {gigabytes(available_memory())} of RAM is free")
    if not torch.cuda.device_count():
        cause = "sees none" if torch.version.cuda else "is built without CUDA"
        yield Finding(f"No GPU: this PyTorch {cause}")
    yield from _kernel_findings("CPU, Numba", kernels.cpu, torch.device("cpu"))
    if len(devices) == 1 and devices.each[0].type == "cpu":
        devices = Devices(devices.each * 2, threads=1)
    try:
        yield from launch(_examine, devices, Progress())
    except RunError as error:
        yield Finding(f"The check on {devices} FAILED: {error}", is_fault=True)


def _version(library: str) -> str:
    try:
        return f"{library} {metadata.version(library)}"
    except metadata.PackageNotFoundError:
        return f"no {library}"


def _examine(world: World, progress: Progress) -> list[Finding]:
    own = list(_gpu_findings(world.device)) if world.device.type == "cuda" else []
    lines = "".join(world.texts("".join(f"{int(f.is_fault)}{f.text}\n" for f in own)))
    findings = [Finding(line[1:], line[0] == "1") for line in lines.splitlines()]
    sums = world.sum(torch.full((2**20,), world.rank + 1.0, device=world.device))
    is_right = bool((sums == world.size * (world.size + 1) / 2).all())
    text = f"All-reduce across {world.size} processes: {'ok' if is_right else 'WRONG'}"
    return findings + [Finding(text, not is_right)] * (world.size > 1)


def _gpu_findings(device: torch.device) -> Iterator[Finding]:
    card, (free, total) = torch.cuda.get_device_properties(device), torch.cuda.mem_get_info(device)
    yield Finding(
        f"{device}: {card.name}, sm_{card.major}{card.minor}, CUDA {torch.version.cuda}, "
        f"{gigabytes(free)} of {gigabytes(total)} free"
    )
    backend, reason = triton_kernels(device)
    if backend is None:
        yield Finding(f"{reason}. Training will use slower kernels in plain PyTorch", is_fault=True)
    else:
        yield from _kernel_findings(f"{device}, Triton", backend, device)


def _kernel_findings(title: str, backend: Any, device: torch.device) -> Iterator[Finding]:
    dtypes = [torch.float32, torch.float64]
    if device.type == "cuda":
        dtypes += [torch.float16, *[torch.bfloat16] * supports_bf16(device)]
    for dtype in dtypes:
        found, where = checking.problems(backend, device, dtype), f"{title}, {str(dtype)[6:]}"
        if right := [name for name, problem in found.items() if not problem]:
            yield Finding(f"Kernels on {where}, equal to the reference: {', '.join(right)}")
        for name in sorted(found.keys() - right):
            yield Finding(f"Kernel {name} on {where}, is WRONG: {found[name]}", is_fault=True)
