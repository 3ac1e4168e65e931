"""The hashes of `abreast.keys` on int64 tensors, whose arithmetic wraps as unsigned does."""

import torch
from torch import Tensor

from abreast import keys

LOW_HALF = 0xFFFFFFFF


def _signed(constant: int) -> int:
    return constant - 2**64 if constant >= 2**63 else constant


def _shifted(x: Tensor, bits: int) -> Tensor:
    """`x >> bits` without the sign's extension."""
    return (x >> bits) & (2 ** (64 - bits) - 1)


def high_half(x: Tensor) -> Tensor:
    return _shifted(x, 32)


def number(key: Tensor | int, index: Tensor) -> Tensor:
    x = (index + 1) * _signed(keys.GOLDEN) + key
    x = (x ^ _shifted(x, 30)) * _signed(keys.MIX_1)
    x = (x ^ _shifted(x, 27)) * _signed(keys.MIX_2)
    return x ^ _shifted(x, 31)


def channel_draws(row_numbers: Tensor, width: int) -> Tensor:
    """[rows, width] draws of 32 bits."""
    rows = row_numbers[:, None]
    x = (rows + torch.arange(width, device=rows.device) * keys.CHANNEL_STEP) & LOW_HALF
    x = ((x ^ (x >> 16)) * keys.CHANNEL_MIX_1 + high_half(rows)) & LOW_HALF
    return ((x ^ (x >> 15)) * keys.CHANNEL_MIX_2) & LOW_HALF
