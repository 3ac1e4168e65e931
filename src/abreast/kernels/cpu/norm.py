"""The passes of batch norm on the CPU, fused with the activation that follows it."""

import numpy as np
import torch
from torch import Tensor

from abreast.kernels.activation import Activation
from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.compiling import Array, compiled, masked, number
from abreast.kernels.cpu.masking import Rule, mask_rows, unpacked
from abreast.kernels.cpu.threads import as_array, over_rows, sum_over_rows

ROWS_PER_RUN = 64


def moments(x: Tensor) -> Tensor:
    if len(x) == 0:
        return torch.zeros(2, x.shape[1], dtype=torch.float64)
    sums = sum_over_rows(_shifted_sums, len(x), x.numel(), x)
    _centre(as_array(sums), as_array(x))
    return sums


@compiled
def _shifted_sums(start: int, stop: int, x: Array) -> Array:
    """Sums and squares of the distance from the first row, which doesn't cancel as raw ones do."""
    origin, sums = x[0].astype(np.float64), np.zeros((2, x.shape[1]))
    for i in range(start, stop):
        for channel in range(x.shape[1]):
            distance = x[i, channel] - origin[channel]
            sums[0, channel] += distance
            sums[1, channel] += distance * distance
    return sums


@compiled
def _centre(sums: Array, x: Array) -> None:
    for channel in range(x.shape[1]):
        shift = sums[0, channel] / len(x)
        sums[1, channel] -= shift * sums[0, channel]
        sums[0, channel] = x[0, channel] + shift


def normalize(
    x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, activation: Activation
) -> Tensor:
    out = buffers.empty(x.dtype, *x.shape)
    arguments = x, mean, scale, bias, *unpacked(activation, x.dtype), out
    over_rows(_normalize, len(x), x.numel(), *arguments)
    return out


@compiled
def _normalize(
    start: int,
    stop: int,
    x: Array,
    mean: Array,
    scale: Array,
    bias: Array,
    row_ids: Array,
    key: int,
    rule: Rule,
    out: Array,
) -> None:
    for i in range(start, stop):
        row_number = number(key, row_ids[i])
        for channel in range(x.shape[1]):
            value = (x[i, channel] - mean[channel]) * scale[channel] + bias[channel]
            out[i, channel] = masked(value, value, row_number, channel, rule)


def normalize_sums(
    gradient: Tensor, out: Tensor, x: Tensor, mean: Tensor, activation: Activation
) -> tuple[Tensor, Tensor]:
    g = buffers.empty(x.dtype, *x.shape)
    arguments = gradient, out, x, mean, *unpacked(activation, x.dtype), g
    return g, sum_over_rows(_normalize_sums, len(x), x.numel(), *arguments).to(x.dtype)


@compiled
def _normalize_sums(
    start: int,
    stop: int,
    gradient: Array,
    out: Array,
    x: Array,
    mean: Array,
    row_ids: Array,
    key: int,
    rule: Rule,
    g: Array,
) -> Array:
    # Runs of rows add up in the input's type, which vectorises twice as wide.
    sums, width = np.zeros((2, x.shape[1])), x.shape[1]
    for first in range(start, stop, ROWS_PER_RUN):
        last = min(stop, first + ROWS_PER_RUN)
        mask_rows(first, last, gradient, out, row_ids, key, rule, g)
        plain, weighted = np.zeros(width, x.dtype), np.zeros(width, x.dtype)
        for i in range(first, last):
            for channel in range(width):
                plain[channel] += g[i, channel]
                weighted[channel] += g[i, channel] * (x[i, channel] - mean[channel])
        sums[0] += plain
        sums[1] += weighted
    return sums


def normalize_gradient(g: Tensor, x: Tensor, mean: Tensor, scale: Tensor, fit: Tensor) -> Tensor:
    over_rows(_normalize_gradient, len(x), x.numel(), g, x, mean, scale, fit)
    return g


@compiled
def _normalize_gradient(
    start: int, stop: int, g: Array, x: Array, mean: Array, scale: Array, fit: Array
) -> None:
    for i in range(start, stop):
        for channel in range(x.shape[1]):
            explained = fit[0, channel] + fit[1, channel] * (x[i, channel] - mean[channel])
            g[i, channel] = (g[i, channel] - explained) * scale[channel]
