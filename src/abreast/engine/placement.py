"""Which ranks compute which micro-batches. It changes the speed, never the result."""

from torch import Tensor

from abreast.world import World, even_part


class Placement:
    """Ranks form teams, and each team takes a run of consecutive micro-batches.

    With at least as many micro-batches as ranks, a team is one rank and its micro-batches stay
    whole. With fewer, each has a team of its own, whose ranks split it.
    """

    def __init__(self, micro_batches: int, world: World) -> None:
        self.micro_batches, self.world = micro_batches, world
        self.teams = min(micro_batches, world.size)
        index, self.team = world.divided(self.teams)
        self._own = range(micro_batches)[even_part(micro_batches, self.teams, index)]

    @property
    def splits(self) -> bool:
        """Whether any micro-batch is split. All ranks give the same answer."""
        return self.teams < self.world.size

    @property
    def leaders(self) -> list[int]:
        """Each team's first rank, in the order of their micro-batches."""
        return [even_part(self.world.size, self.teams, team).start for team in range(self.teams)]

    def shares(self, ids: Tensor) -> list[Tensor]:
        """This rank's part of each of its team's micro-batches of `ids`. Parts may be empty."""
        wholes = [ids[even_part(len(ids), self.micro_batches, index)] for index in self._own]
        return [whole[self.team.share(len(whole))] for whole in wholes]

    def __str__(self) -> str:
        if self.splits:
            whole = "each batch" if self.teams == 1 else f"each of {self.teams} micro-batches"
            return f"{whole} is split among {_each(self.world.size, self.teams)} processes"
        count = _each(self.micro_batches, self.teams)
        return f"each process takes {count} whole micro-batch{'es' * (count != '1')}"


def _each(total: int, parts: int) -> str:
    fewest, rest = divmod(total, parts)
    return f"{fewest} or {fewest + 1}" if rest else str(fewest)
