"""Batch norm's running statistics, as if one process had seen every micro-batch in order."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from abreast.engine.placement import Placement
from abreast.world import World


@runtime_checkable
class Norm(Protocol):
    """A layer that normalises over a micro-batch, and leaves its running statistics to the engine.

    They then stay fixed during a step, so a micro-batch that reads them gets the same values
    whichever others ran before it on its rank.
    """

    team: World  # the ranks that share its micro-batches
    observed: list[Tensor]  # [2, channels] mean and variance of this step's micro-batches so far
    momentum: float
    running_mean: Tensor
    running_var: Tensor


class RunningStatistics:
    def __init__(self, model: nn.Module, placement: Placement) -> None:
        self._norms = [module for module in model.modules() if isinstance(module, Norm)]
        self._placement = placement
        self.is_synchronised = placement.splits and bool(self._norms)
        for norm in self._norms:
            norm.team = placement.team

    def update(self) -> None:
        """Apply every team's updates, in the order of their micro-batches."""
        if not self._norms:
            return
        changes = torch.cat([_change(norm) for norm in self._norms], 1)
        if self._placement.teams > 1:
            in_order = self._placement.world.stack(changes)[self._placement.leaders]
        else:
            in_order = changes[None]
        means, variances = (
            [n.running_mean for n in self._norms],
            [n.running_var for n in self._norms],
        )
        values = torch.stack([torch.cat(means), torch.cat(variances)])
        for change in in_order:
            values = torch.addcmul(change[:2], values, change[2])
        widths = [len(mean) for mean in means]
        torch._foreach_copy_(means + variances, values[0].split(widths) + values[1].split(widths))

    def forget(self) -> None:
        """End the step."""
        for norm in self._norms:
            norm.observed.clear()


def _change(norm: Norm) -> Tensor:
    """[3, channels] a team's updates in one: `value -> change[:2] + change[2] * value`."""
    change = norm.running_mean.new_zeros(3, len(norm.running_mean))
    for moments in norm.observed:
        change[:2].lerp_(moments, norm.momentum)
    change[2] = (1 - norm.momentum) ** len(norm.observed)
    return change
