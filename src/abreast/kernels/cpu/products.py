"""Matrix products on the CPU, as 1x1 convolutions.

That is how PyTorch reaches oneDNN with ordinary tensors. oneDNN uses AVX-512 on AMD processors
too, where it is up to twice as fast as the MKL behind `torch.mm`.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from abreast.kernels import reference
from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.threads import over_chunks

FEWEST_ROWS = 512
# oneDNN generates code for each new shape, in about a millisecond. Rows are therefore taken in
# chunks of one size, of which the last is padded to whole tiles.
CHUNK, TILE = 4096, 32


def linear(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_float32 and len(x) >= FEWEST_ROWS and torch.backends.mkldnn.is_available():
        return _Linear.apply(x, weight, bias, groups)
    return reference.linear(x, weight, bias, groups)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.groups = groups
        return _product(x, weight, bias, groups)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        to_x = None
        if ctx.needs_input_grad[0]:
            transposed = weight.unflatten(0, (ctx.groups, -1)).mT.flatten(0, 1)
            to_x = _product(gradient, transposed, None, ctx.groups)
        return to_x, *_parameter_gradients(x, gradient, weight, ctx.groups), None


def _as_images(x: Tensor, pixels: int) -> Tensor:
    """View rows as the pixels of channels-last images."""
    return x.contiguous().view(-1, pixels, 1, x.shape[1]).permute(0, 3, 1, 2)


def _tiled(x: Tensor) -> Tensor:
    missing = -len(x) % TILE
    return torch.cat([x, x.new_zeros(missing, x.shape[1])]) if missing else x


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    filters = _as_images(weight, 1)

    def multiplied(rows: Tensor) -> Tensor:
        tiled = _tiled(rows)
        image = _as_images(tiled, len(tiled))
        out = torch.mkldnn_convolution(image, filters, bias, (0, 0), (1, 1), (1, 1), groups)
        return out.permute(0, 2, 3, 1).reshape(len(tiled), -1)[: len(rows)]

    if len(x) <= CHUNK:
        return multiplied(x).detach()
    out = buffers.empty(x.dtype, len(x), len(weight))
    over_chunks(lambda rows: out[rows].copy_(multiplied(x[rows])), len(x), CHUNK)
    return out


def _parameter_gradients(
    x: Tensor, gradient: Tensor, weight: Tensor, groups: int
) -> tuple[Tensor, Tensor]:
    def from_chunk(rows: slice) -> tuple[Tensor, Tensor]:
        # oneDNN shares this sum among threads by image, so each tile is one.
        return torch.ops.aten.convolution_backward(
            _as_images(_tiled(gradient[rows]), TILE),
            _as_images(_tiled(x[rows]), TILE),
            _as_images(weight, 1),
            bias_sizes=[len(weight)],
            stride=(1, 1),
            padding=(0, 0),
            dilation=(1, 1),
            transposed=False,
            output_padding=(0, 0),
            groups=groups,
            output_mask=(False, True, True),
        )[1:]

    to_filters, to_bias = zip(*over_chunks(from_chunk, len(x), CHUNK), strict=True)
    return reduce(Tensor.add_, to_filters).reshape(weight.shape), reduce(Tensor.add_, to_bias)
