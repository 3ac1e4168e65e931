"""Matrix products on the CPU, as 1x1 convolutions.

That is how PyTorch reaches oneDNN with ordinary tensors. oneDNN uses AVX-512 on AMD processors
too, where it is up to twice as fast as the MKL behind `torch.mm`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from abreast.kernels import reference

FEWEST_ROWS = 512
# oneDNN generates code for each new shape, in about a millisecond. Rows are therefore taken in
# tiles, by padding wherever the copy is quicker than that.
TILE = 32
MOST_VALUES_PADDED = 1_000_000


def linear(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    if x.dtype == torch.float32 and len(x) >= FEWEST_ROWS and torch.backends.mkldnn.is_available():
        return _Linear.apply(x, weight, bias, groups)
    return reference.linear(x, weight, bias, groups)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
        padded = _padded(x)
        ctx.save_for_backward(padded, weight)
        ctx.groups = groups
        return _product(padded, weight, bias, groups)[: len(x)]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        padded, to_x = _with_rows(gradient, len(x)), None
        if ctx.needs_input_grad[0]:
            transposed = weight.unflatten(0, (ctx.groups, -1)).mT.flatten(0, 1).contiguous()
            to_x = _product(padded, transposed, None, ctx.groups)[: len(gradient)]
        return to_x, *_parameter_gradients(x, padded, weight, ctx.groups), None


def _padded(x: Tensor) -> Tensor:
    return _with_rows(x, len(x) + (-len(x) % TILE if x.numel() <= MOST_VALUES_PADDED else 0))


def _with_rows(x: Tensor, rows: int) -> Tensor:
    return x.contiguous() if len(x) == rows else functional.pad(x, (0, 0, 0, rows - len(x)))


def _as_images(x: Tensor, images: int) -> Tensor:
    """View rows as the pixels of channels-last images."""
    return x.view(images, -1, 1, x.shape[1]).permute(0, 3, 1, 2)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    filters = _as_images(weight.contiguous(), len(weight))
    out = torch.mkldnn_convolution(_as_images(x, 1), filters, bias, (0, 0), (1, 1), (1, 1), groups)
    return out.permute(0, 2, 3, 1).reshape(len(x), -1)


def _parameter_gradients(
    x: Tensor, gradient: Tensor, weight: Tensor, groups: int
) -> tuple[Tensor, Tensor]:
    """oneDNN shares this sum among threads by image, so each tile is one; the rest is added."""
    tiles = len(x) // TILE
    tiled = tiles * TILE
    _, to_filters, to_bias = torch.ops.aten.convolution_backward(
        _as_images(gradient[:tiled], tiles),
        _as_images(x[:tiled], tiles),
        _as_images(weight.contiguous(), len(weight)),
        bias_sizes=[len(weight)],
        stride=(1, 1),
        padding=(0, 0),
        dilation=(1, 1),
        transposed=False,
        output_padding=(0, 0),
        groups=groups,
        output_mask=(False, True, True),
    )
    to_weight = to_filters.reshape(weight.shape)
    if tiled < len(x):
        rest = (part[tiled:].unflatten(1, (groups, -1)) for part in (gradient, x))
        to_weight += torch.einsum("ngo,ngi->goi", *rest).flatten(0, 1)
        to_bias += gradient[tiled:].sum(0)
    return to_weight, to_bias
