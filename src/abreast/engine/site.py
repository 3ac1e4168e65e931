"""What a task may ask about the place where it runs. Every rank must ask, and gets one answer."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from torch import Tensor

from abreast import kernels
from abreast.engine.devices import allowed_fraction
from abreast.engine.shared_memory import pinned_copy
from abreast.progress import Progress
from abreast.world import World

# A container's limit and its usage, under cgroup 2 and 1.
CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "anon|shmem"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss|total_shmem"),
)


@dataclass(frozen=True)
class Site:
    _world: World
    progress: Progress
    data_on: str = "auto"

    @property
    def device(self) -> torch.device:
        return self._world.device

    def has_gpu(self) -> bool:
        return self.device.type == "cuda"

    def reads_pinned(self) -> bool:
        """Whether the kernels in use can read pinned host memory in place."""
        return bool(self._least(kernels.runs_triton(self.device)))

    def free_on_device(self) -> int:
        """Bytes that PyTorch could still allocate, within `--memory-fraction`."""
        free, total = torch.cuda.mem_get_info(self.device)
        allowed = int(total * allowed_fraction(self.device))
        reachable = min(allowed, free + torch.cuda.memory_reserved(self.device))
        return self._least(reachable - torch.cuda.memory_allocated(self.device))

    def free_on_host(self) -> int:
        return self._least(available_memory())

    def pinned(self, tensor: Tensor) -> Tensor:
        """Raises `CannotPin` if the system refuses."""
        return pinned_copy(tensor, self._world)

    def _least(self, value: int) -> int:
        return int(self._world.stack(torch.tensor(int(value))).min())


def available_memory() -> int:
    """Bytes of RAM that this process could take, where cached files count as free."""
    available = psutil.virtual_memory().available
    for folder, limit, kinds in CGROUPS:
        with suppress(OSError, ValueError):  # there is no such group, or its limit is "max"
            used = re.findall(rf"^(?:{kinds}) (\d+)", Path(folder, "memory.stat").read_text(), re.M)
            available = min(available, int(Path(folder, limit).read_text()) - sum(map(int, used)))
    return available
