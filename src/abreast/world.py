"""The processes of one job, and what they can exchange. One process is a world of size one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from abreast.errors import InputError, first_difference

# PyTorch's own limit would end a rank that waits for another's long evaluation.
EXCHANGE_TIMEOUT = timedelta(days=7)
BYTES_PER_MESSAGE = 2**26


def even_part(total: int, parts: int, index: int) -> slice:
    """Part `index` of `range(total)`, cut into runs whose lengths differ by at most one."""
    length, longer = divmod(total, parts)
    start = index * length + min(index, longer)
    return slice(start, start + length + (index < longer))


@dataclass
class Pace:
    """What a rank's loop shows the thread that watches for stalls."""

    step: int | None = None  # under way; None during work that may take any time
    is_saving: bool = False  # a checkpoint, which is worth waiting for

    @contextmanager
    def saving(self) -> Iterator[None]:
        self.is_saving = True
        try:
            yield
        finally:
            self.is_saving = False


class Shortcut(Protocol):
    """Quicker forms of two of a `World`'s exchanges, for contiguous values."""

    def sum(self, values: Tensor) -> None: ...

    def stack(self, values: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class World:
    """This process's place among its peers. Every rank must make the same exchanges in order."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    group: Any = None  # PyTorch's process group; None is the whole job's
    neighbors: "World | None" = None  # the ranks on this machine, unless those are all
    is_restarted_for_us: bool = False  # by torchrun, whose earlier workers may linger
    shortcut: Shortcut | None = None
    pace: Pace = field(default_factory=Pace)

    @property
    def machine(self) -> "World":
        return self.neighbors or self

    @property
    def spans_machines(self) -> bool:
        return self.neighbors is not None

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes files and reports progress."""
        return self.rank == 0

    def share(self, total: int) -> slice:
        """This rank's part of `range(total)`."""
        return even_part(total, self.size, self.rank)

    def divided(self, teams: int) -> tuple[int, "World"]:
        """Cut the whole job into teams of consecutive ranks. Returns this rank's: index, world."""
        if teams == 1:
            return 0, self
        members = [range(self.size)[even_part(self.size, teams, team)] for team in range(teams)]
        return self._own_group([list(ranks) for ranks in members])

    def on_machines(self, own: int) -> "World":
        """This world, knowing its machines. Each rank gives the number of its `own`."""
        numbers = self.stack(torch.tensor(own)).tolist()
        members = [[r for r, n in enumerate(numbers) if n == m] for m in sorted(set(numbers))]
        return self if len(members) == 1 else replace(self, neighbors=self._own_group(members)[1])

    def _own_group(self, members: list[list[int]]) -> tuple[int, "World"]:
        # Every rank must take part in making every group, also those that it isn't in.
        groups = [
            dist.new_group(ranks, EXCHANGE_TIMEOUT) if len(ranks) > 1 else None for ranks in members
        ]
        own = next(index for index, ranks in enumerate(members) if self.rank in ranks)
        ranks = members[own]
        return own, World(ranks.index(self.rank), len(ranks), self.device, groups[own])

    def broadcast(self, source: int, values: Tensor) -> Tensor:
        """Rank `source`'s values, on this rank's device. Others give only the shape and type."""
        values = values.to(self.device).contiguous()
        if self.size > 1:
            dist.broadcast(values, group=self.group, group_src=source)
        return values

    def bytes_of(self, source: int, content: bytes) -> bytes:
        """Rank `source`'s content, of any length."""
        if self.size == 1:
            return content
        size = int(self.broadcast(source, torch.tensor(len(content))))
        found = bytearray(content if self.rank == source else size)
        for part in (
            torch.frombuffer(found, dtype=torch.uint8).split(BYTES_PER_MESSAGE) if size else ()
        ):
            part.copy_(self.broadcast(source, part))
        return bytes(found)

    def sum(self, values: Tensor) -> Tensor:
        """Replace `values`, which are on this rank's device, by their sum over the ranks."""
        if self.shortcut:
            self.shortcut.sum(values)
        elif self.size > 1:
            dist.all_reduce(values, group=self.group)
        return values

    def stack(self, values: Tensor) -> Tensor:
        """Every rank's `values`, of one shape, as [ranks, ...] on this rank's device."""
        values = values.to(self.device).contiguous()
        if self.size == 1:
            return values[None]
        if self.shortcut:
            return self.shortcut.stack(values)
        stacked = values.new_empty(self.size, *values.shape)
        dist.all_gather(list(stacked.unbind()), values, group=self.group)
        return stacked

    def concatenate(self, rows: Tensor) -> Tensor:
        """Every rank's rows, however many each has, in rank order on the CPU."""
        if self.size == 1:
            return rows.cpu()
        counts = self.stack(torch.tensor([len(rows)])).flatten().tolist()
        message = rows.new_zeros(max(counts), *rows.shape[1:])
        message[: len(rows)] = rows
        messages = self.stack(message).cpu()
        return torch.cat([part[:count] for part, count in zip(messages, counts, strict=True)])

    def texts(self, text: str) -> list[str]:
        """Every rank's `text`, which has no NUL character."""
        encoded = torch.tensor([*text.encode(errors="replace"), 0], dtype=torch.uint8)
        return self.concatenate(encoded).numpy().tobytes().decode().split("\0")[:-1]

    def check_alike(self, own: dict[str, Any]) -> None:
        """Refuse to go on if machines, which have their own commands and files, differ in any."""
        first, *others = (
            map(json.loads, self.texts(json.dumps(own))) if self.spans_machines else [{}]
        )
        for rank, other in enumerate(others, 1):
            if difference := first_difference(first, other):
                raise InputError(
                    f"Ranks 0 and {rank} differ in {difference}.\n"
                    "Give every machine the same command, files and installation."
                )

    def barrier(self) -> None:
        """Wait until every rank gets here."""
        self.sum(torch.zeros(1, device=self.device)).item()


def join_group(world: World, store: Any) -> None:
    """Connect this process to the others, which it finds through `store`."""
    if on_gpu := world.device.type == "cuda":
        torch.cuda.set_device(world.device)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=store,
        timeout=EXCHANGE_TIMEOUT,
        rank=world.rank,
        world_size=world.size,
        device_id=world.device if on_gpu else None,
    )
