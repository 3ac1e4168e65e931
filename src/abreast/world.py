"""The processes of one job, and what they can exchange. One process is a world of size one."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# PyTorch's own limit would end a rank that waits for another's long evaluation.
EXCHANGE_TIMEOUT = timedelta(days=7)


def even_part(total: int, parts: int, index: int) -> slice:
    """Part `index` of `range(total)`, cut into runs whose lengths differ by at most one."""
    length, longer = divmod(total, parts)
    start = index * length + min(index, longer)
    return slice(start, start + length + (index < longer))


@dataclass(frozen=True)
class World:
    """This process's place among its peers. Every rank must make the same exchanges in order."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    group: Any = None  # PyTorch's process group; None is the whole job's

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
        # Every rank must take part in making every group, also those that it isn't in.
        groups = [
            dist.new_group(list(ranks), EXCHANGE_TIMEOUT) if len(ranks) > 1 else None
            for ranks in members
        ]
        own = next(team for team, ranks in enumerate(members) if self.rank in ranks)
        return own, World(
            members[own].index(self.rank), len(members[own]), self.device, groups[own]
        )

    def sum(self, values: Tensor) -> Tensor:
        """Replace `values`, which are on this rank's device, by their sum over the ranks."""
        if self.size > 1:
            dist.all_reduce(values, group=self.group)
        return values

    def stack(self, values: Tensor) -> Tensor:
        """Every rank's `values`, of one shape, as [ranks, ...] on this rank's device."""
        values = values.to(self.device).contiguous()
        if self.size == 1:
            return values[None]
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

    def barrier(self) -> None:
        """Wait until every rank gets here."""
        self.sum(torch.zeros(1, device=self.device)).item()
