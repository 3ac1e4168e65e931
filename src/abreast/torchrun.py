"""What torchrun tells a process that it has started."""

import os
from dataclasses import dataclass

# A machine's other processes wait so long before they report an error. By then its first has
# usually done so, and torchrun has ended them.
SECONDS_FOR_FIRST_TO_SPEAK = 5.0
VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")


@dataclass(frozen=True)
class Seat:
    rank: int
    size: int
    local_rank: int
    local_size: int
    machine: int


def seat() -> Seat | None:
    if not all(name in os.environ for name in ("TORCHELASTIC_RUN_ID", *VARIABLES)):
        return None
    return Seat(*(int(os.environ[name]) for name in VARIABLES))


def speaks() -> bool:
    """Whether this process prints progress and results: one on each machine does."""
    return (own := seat()) is None or own.local_rank == 0
