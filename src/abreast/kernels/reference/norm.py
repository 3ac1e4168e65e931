"""The passes of batch norm in plain PyTorch."""

import torch
from torch import Tensor

from abreast.kernels.activation import Activation
from abreast.kernels.reference.layers import activate, dropped


def moments(x: Tensor) -> Tensor:
    x = x.double()
    mean = x.sum(0) / max(len(x), 1)
    return torch.stack([mean, (x - mean).square().sum(0)])


def normalize(
    x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, activation: Activation
) -> Tensor:
    return activate(torch.addcmul(bias, x - mean, scale), activation)


def normalize_sums(
    gradient: Tensor, out: Tensor, x: Tensor, mean: Tensor, activation: Activation
) -> tuple[Tensor, Tensor]:
    g = dropped(gradient.masked_fill(out <= 0, 0) if activation.relu else gradient, activation)
    return g, torch.stack([g.sum(0), (g * (x - mean)).sum(0)])


def normalize_gradient(g: Tensor, x: Tensor, mean: Tensor, scale: Tensor, fit: Tensor) -> Tensor:
    return (g - fit[0] - fit[1] * (x - mean)) * scale
