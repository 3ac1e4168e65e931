"""Matrix products on the CPU through oneDNN, as inner products or grouped 1x1 convolutions.

That is how PyTorch reaches it with ordinary tensors. oneDNN uses AVX-512 on AMD processors too,
where it is up to twice as fast as the MKL behind `torch.mm`.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

from abreast.kernels import reference
from abreast.kernels.activation import Activation
from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.masking import activate, masked_rows
from abreast.kernels.cpu.threads import over_chunks

FEWEST_ROWS = 512
# oneDNN generates code for each new shape, in about a millisecond. Rows are therefore taken in
# chunks of one size, of which the last is padded to whole tiles.
CHUNK, TILE = 4096, 32


def linear(
    x: Tensor, weight: Tensor, bias: Tensor, groups: int, activation: Activation | None = None
) -> Tensor:
    """The activation is applied to each chunk while that is in the cache."""
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_float32 and len(x) >= FEWEST_ROWS and torch.backends.mkldnn.is_available():
        return _Linear.apply(x, weight, bias, groups, activation)
    out = reference.linear(x, weight, bias, groups)
    return activate(out.to(weight.dtype), activation) if activation else out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        groups: int,
        activation: Activation | None,
    ) -> Tensor:
        ctx.groups, ctx.activation, ctx.tiled = groups, activation, {}

        def product(rows: slice, out: Tensor | None) -> Tensor:
            ctx.tiled[rows.start] = tiled = _tiled(own := x[rows])
            found = _product(tiled, weight, bias, groups)[: len(own)]
            if activation:
                out = torch.empty_like(found) if out is None else out
                return masked_rows(found, found, activation.of_rows(rows), out)
            return found if out is None else out.copy_(found)

        if len(x) <= CHUNK:
            out = product(slice(0, CHUNK), None).detach()
        else:
            out = buffers.empty(x.dtype, len(x), len(weight))
            over_chunks(lambda rows: product(rows, out[rows]), len(x), CHUNK)
        ctx.save_for_backward(weight, out if activation else None)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight, out), groups, count, to_x = ctx.saved_tensors, ctx.groups, len(gradient), None
        if wants_x := ctx.needs_input_grad[0]:
            transposed = weight.unflatten(0, (groups, -1)).mT.flatten(0, 1)
        if wants_x and count > CHUNK:
            to_x = buffers.empty(gradient.dtype, count, groups * weight.shape[1])

        def from_chunk(rows: slice) -> tuple[Tensor, Tensor]:
            nonlocal to_x
            part = gradient[rows]
            if ctx.activation:
                masked = part.new_empty(part.shape)
                part = masked_rows(part, out[rows], ctx.activation.of_rows(rows), masked)
            tiled = _tiled(part)
            if to_x is not None:
                to_x[rows] = _product(tiled, transposed, None, groups)[: len(part)]
            elif wants_x:
                to_x = _product(tiled, transposed, None, groups)[: len(part)]
            return _parameter_gradients(ctx.tiled.pop(rows.start), tiled, weight, groups)

        to_weight, to_bias = zip(*over_chunks(from_chunk, count, CHUNK), strict=True)
        return to_x, reduce(Tensor.add_, to_weight), reduce(Tensor.add_, to_bias), None, None


def _as_images(x: Tensor, pixels: int) -> Tensor:
    """View rows as the pixels of channels-last images."""
    return x.contiguous().view(-1, pixels, 1, x.shape[1]).permute(0, 3, 1, 2)


def _tiled(x: Tensor) -> Tensor:
    missing = -len(x) % TILE
    return torch.cat([x, x.new_zeros(missing, x.shape[1])]) if missing else x


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    if groups == 1:  # this one reads a transposed weight where it lies
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    image, filters = _as_images(x, len(x)), _as_images(weight, 1)
    out = torch.mkldnn_convolution(image, filters, bias, (0, 0), (1, 1), (1, 1), groups)
    return out.permute(0, 2, 3, 1).reshape(len(x), -1)


def _parameter_gradients(
    x: Tensor, gradient: Tensor, weight: Tensor, groups: int
) -> tuple[Tensor, Tensor]:
    if groups == 1:
        # The first factor is copied to transpose it, so that is the narrower one.
        if gradient.shape[1] <= x.shape[1]:
            return _product(gradient.T, x.T, None, 1), gradient.sum(0)
        return _product(x.T, gradient.T, None, 1).T, gradient.sum(0)
    # oneDNN shares this sum among threads by image, so each tile is one.
    _, to_filters, to_bias = torch.ops.aten.convolution_backward(
        _as_images(gradient, TILE),
        _as_images(x, TILE),
        _as_images(weight, 1),
        bias_sizes=[len(weight)],
        stride=(1, 1),
        padding=(0, 0),
        dilation=(1, 1),
        transposed=False,
        output_padding=(0, 0),
        groups=groups,
        output_mask=(False, True, True),
    )
    return to_filters.reshape(weight.shape), to_bias
