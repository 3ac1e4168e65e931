"""Batch norm (Ioffe and Szegedy 2015) over a micro-batch, whichever ranks hold its rows."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from abreast import kernels
from abreast.kernels.activation import Activation
from abreast.world import World


class BatchNorm(nn.Module):
    """`activation((x - mean) / sqrt(variance + eps) * weight + bias)` on [rows, channels].

    In training, the statistics are those of the whole team's rows, and every rank of the team
    must call it, also with no rows. Fewer than two rows use the running statistics and don't
    change them. The engine sets `team`, and updates the running statistics from `observed`.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, momentum: float = 0.1, eps: float = 1e-5) -> None:
        super().__init__()
        self.momentum, self.eps = momentum, eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.team = World()
        self.observed: list[Tensor] = []

    def forward(self, x: Tensor, activation: Activation) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        share: Tensor | float = 0.0  # that each row has in the statistics
        if self.training and self.team.size > 1:
            # The count stays on the device, so whether it is enough is decided there.
            rows, moments = _team_moments(x.detach(), self.team)
            is_enough, moments = rows > 1, moments.to(mean.dtype)
            unbiased = moments[1] / (rows - 1).clamp(min=1)
            self.observed.append(torch.stack([moments[0], unbiased, is_enough.expand_as(mean)]))
            share = (is_enough / rows.clamp(min=1)).to(mean.dtype)
            mean = moments[0].where(is_enough, mean)
            variance = (moments[1] * share).where(is_enough, variance)
        elif self.training and len(x) > 1:
            (mean, squares), share = kernels.moments(x.detach()).to(mean.dtype), 1 / len(x)
            self.observed.append(torch.stack([mean, squares / (len(x) - 1), torch.ones_like(mean)]))
            variance = squares * share
        statistics = mean, (variance + self.eps).rsqrt(), share, self.team
        return _Normalize.apply(x, self.weight, self.bias, activation, statistics)

    def of_images(self, x: Tensor) -> Tensor:
        """The norm alone, on [images, channels, height, width], where every pixel is a row."""
        if self.training and (self.team.size > 1 or x.numel() <= x.shape[1]):
            pixels = x.permute(0, 2, 3, 1)
            rows = pixels.flatten(0, 2)
            nothing = Activation(rows.new_zeros(len(rows), dtype=torch.int64), relu=False)
            return self(rows, nothing).view(pixels.shape).permute(0, 3, 1, 2)
        # With nothing to exchange, PyTorch's kernels are the faster for so few channels.
        mean, variance = self.running_mean, self.running_var
        if self.training:
            self.observed.append(mean.new_ones(3, x.shape[1]))
            mean, variance, _ = self.observed[-1]  # which a momentum of 1 overwrites
        return functional.batch_norm(
            x, mean, variance, self.weight, self.bias, self.training, 1, self.eps
        )


def _team_moments(x: Tensor, team: World) -> tuple[Tensor, Tensor]:
    """The count of all ranks' rows, and [2, channels] their means and sums of centred squares."""
    moments = kernels.moments(x)
    message = torch.cat([moments.new_full((1, x.shape[1]), len(x)), moments])
    counts, means, squares = team.stack(message).unbind(1)
    count = counts[:, 0].sum()
    mean = (counts * means).sum(0) / count.clamp(min=1)
    return count, torch.stack([mean, (squares + counts * (means - mean).square()).sum(0)])


class _Normalize(torch.autograd.Function):
    """`statistics` are the mean, 1 / deviation, each row's share in them, and the team."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        activation: Activation,
        statistics: tuple[Tensor, Tensor, Tensor | float, World],
    ) -> Tensor:
        mean, inverse_deviation, ctx.share, ctx.team = statistics
        scale, ctx.activation = weight * inverse_deviation, activation
        out = kernels.normalize(x, mean, scale, bias, activation)
        ctx.save_for_backward(x, out, mean, inverse_deviation, scale)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, out, mean, inverse_deviation, scale = ctx.saved_tensors
        g, sums = kernels.normalize_sums(gradient, out, x, mean, ctx.activation)
        # The statistics absorb the part of the gradient that is a straight line in x.
        fit = ctx.team.stack(sums).sum(0) * ctx.share  # one round trip, where a reduction has two
        fit[1] *= inverse_deviation.square()
        to_x = kernels.normalize_gradient(g, x, mean, scale, fit)
        return to_x, sums[1] * inverse_deviation, sums[0], None, None
