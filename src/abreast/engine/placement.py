"""Which ranks compute which micro-batches. It changes the speed, never the result."""

from torch import Tensor

from abreast.world import World, even_part


class Placement:
    """Ranks form teams, and each team takes a run of consecutive micro-batches.

    With at least as many micro-batches as ranks, a team is one rank and its micro-batches stay
    whole. With fewer, each has a team of its own, whose ranks split it.
    """

    def __init__(self, micro_batches: int, world: World, may_split: bool = True) -> None:
        """Unless it `may_split` them, only a team's first rank works."""
        self.micro_batches, self.world = micro_batches, world
        self.teams = min(micro_batches, world.size)
        self.splits = may_split and self.teams < world.size
        index = sum(leader <= world.rank for leader in self.leaders) - 1
        self.team = world.divided(self.teams)[1] if self.splits else World(device=world.device)
        is_idle = not self.splits and world.rank not in self.leaders
        self.own = range(0 if is_idle else micro_batches)[
            even_part(micro_batches, self.teams, index)
        ]

    @property
    def leaders(self) -> list[int]:
        """Each team's first rank, in the order of their micro-batches."""
        return [even_part(self.world.size, self.teams, team).start for team in range(self.teams)]

    def shares(self, ids: Tensor) -> list[Tensor]:
        """This rank's part of each of its team's micro-batches of `ids`. Parts may be empty."""
        wholes = [ids[even_part(len(ids), self.micro_batches, index)] for index in self.own]
        return [whole[self.team.share(len(whole))] for whole in wholes]

    def __str__(self) -> str:
        if self.splits:
            whole = "each batch" if self.teams == 1 else f"each of {self.teams} micro-batches"
            return f"{whole} is split among {_each(self.world.size, self.teams)} processes"
        if self.teams < self.world.size:
            return f"only {self.teams} of {self.world.size} processes can take a whole micro-batch"
        count = _each(self.micro_batches, self.teams)
        return f"each process takes {count} whole micro-batch{'es' * (count != '1')}"


def _each(total: int, parts: int) -> str:
    fewest, rest = divmod(total, parts)
    return f"{fewest} or {fewest + 1}" if rest else str(fewest)
