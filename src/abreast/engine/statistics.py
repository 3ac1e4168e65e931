"""Batch norm's running statistics, as if one process had seen every micro-batch in order."""

import itertools
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from abreast.engine.mailbox import with_mailbox
from abreast.engine.placement import Placement
from abreast.world import World


@runtime_checkable
class Norm(Protocol):
    """A layer that normalises over a micro-batch, and leaves its running statistics to the engine.

    They then stay fixed during a step, so a micro-batch that reads them gets the same values
    whichever others ran before it on its rank.
    """

    team: World  # the ranks that share its micro-batches
    # [3, channels] for each of this step's micro-batches so far: the mean, the variance, and
    # ones, or zeros if it had too few rows to count.
    observed: list[Tensor]
    momentum: float
    running_mean: Tensor
    running_var: Tensor


class RunningStatistics:
    def __init__(self, model: nn.Module, placement: Placement) -> None:
        self._norms = [module for module in model.modules() if isinstance(module, Norm)]
        self._placement = placement
        self.is_synchronised = placement.splits and bool(self._norms)
        team = with_mailbox(placement.team, placement.world) if self._norms else placement.team
        for norm in self._norms:
            norm.team = team
        momenta = [torch.full_like(norm.running_mean, norm.momentum) for norm in self._norms]
        self._momenta = torch.cat(momenta) if momenta else torch.empty(0)

    def update(self, skips: Tensor) -> None:
        """End the step: unless `skips` [], apply all teams' updates in the micro-batches' order."""
        if not self._norms:
            return
        changes = self._own_changes(skips)
        if self._placement.team.size < self._placement.world.size:
            # Indexing by a list would copy that to the device, and wait for the step.
            stacked = self._placement.world.stack(changes)
            in_order = [stacked[rank] for rank in self._placement.leaders]
        else:
            in_order = [changes]
        means, variances = (
            [n.running_mean for n in self._norms],
            [n.running_var for n in self._norms],
        )
        values = torch.stack([torch.cat(means), torch.cat(variances)])
        for change in in_order:
            values = torch.addcmul(change[:2], values, change[2])
        widths = [len(mean) for mean in means]
        torch._foreach_copy_(means + variances, values[0].split(widths) + values[1].split(widths))

    def _own_changes(self, skips: Tensor) -> Tensor:
        """[3, all channels] a team's updates in one: `value -> change[:2] + change[2] * value`."""
        moments, kept = (
            self._momenta.new_zeros(2, len(self._momenta)),
            torch.ones_like(self._momenta),
        )
        for turn in itertools.zip_longest(*(norm.observed for norm in self._norms)):
            parts = [
                norm.running_mean.new_zeros(3, len(norm.running_mean)) if seen is None else seen
                for norm, seen in zip(self._norms, turn, strict=True)
            ]
            observed = torch.cat(parts, 1).masked_fill_(skips, 0)
            weights = self._momenta * observed[2]
            moments, kept = moments.lerp(observed[:2], weights), kept * (1 - weights)
        for norm in self._norms:
            norm.observed.clear()
        return torch.cat([moments, kept[None]])
