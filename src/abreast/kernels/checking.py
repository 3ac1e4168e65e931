"""Checking a backend's kernels against the reference, on the device that they will run on."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from abreast.kernels import reference
from abreast.kernels.activation import Activation
from abreast.kernels.edges import offsets_of
from abreast.kernels.row_cache import RowCache

TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
KEY = 2**62 + 12345
ROWS, ODD_WIDTH = 9, 133  # wider than a tile, and no multiple of one
ALIGNED_WIDTH = 256  # for which a GPU runs other machine code, with vector loads


def problems(backend: ModuleType, device: torch.device, dtype: torch.dtype) -> dict[str, str]:
    """For each kernel, what is wrong with its result or gradients on input of `dtype`, or ""."""
    found: dict[str, str] = {}
    widths = (ODD_WIDTH, ALIGNED_WIDTH) if device.type == "cuda" else (ODD_WIDTH,)
    # The caller may have turned gradients off, or autocast on.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        for name, arguments in (case for width in widths for case in _cases(device, dtype, width)):
            try:
                ours = _results(getattr(backend, name), arguments)
                theirs = _results(getattr(reference, name), tuple(map(_widened, arguments)))
                found[name] = found.get(name) or _difference(ours, theirs, _tolerance(name, dtype))
            except Exception as error:  # a compiler or a driver can fail in any way
                found[name] = f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    return found


def _tolerance(kernel: str, dtype: torch.dtype) -> float:
    """A caller may allow TF32 in matrix products, which has the mantissa of float16."""
    is_rounded = torch.backends.cuda.matmul.fp32_precision == "tf32" and dtype == torch.float32
    return TOLERANCES[torch.float16 if is_rounded and kernel in ("attend", "linear") else dtype]


def _cases(
    device: torch.device, dtype: torch.dtype, width: int
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    random = torch.Generator().manual_seed(0)
    wide = torch.promote_types(dtype, torch.float32)

    def floats(*shape: int, dtype: torch.dtype = wide) -> Tensor:
        # Multiples of 1/8 add exactly in every type, so no rounding decides what ReLU cuts.
        values = torch.randint(-16, 17, shape, generator=random) / 8
        return values.to(device, dtype).requires_grad_()

    def below(limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=random).to(device)

    counts = torch.tensor([3, 0, 70, 1, 12, 0, 2, 9, 5], device=device)
    offsets, edges, ids = offsets_of(counts), 102, below(2**40, ROWS)
    x, sources = floats(ROWS, width, dtype=dtype), below(ROWS, edges)
    activation, affine = Activation(ids, True, 0.3, KEY), floats(3, width).detach()
    yield "sample", (below(2**31, edges).int(), ids, offsets[:-1], counts, 5, KEY)
    yield "relabel", (sources.unique()[:2], sources)
    yield "gather", (x.detach(), sources, None)
    slots = torch.arange(ROWS, dtype=torch.int32, device=device).flip(0).sub(4).clamp(min=-1)
    yield "gather", (x.detach(), sources, RowCache(x.detach()[:5].flip(0), slots))
    yield "aggregate", (x, offsets, sources, floats(edges).detach())
    queries = [(floats(2, width) / 16).detach().requires_grad_() for _ in range(2)]
    yield "attend", (x, offsets.unique(), sources, *queries)
    table = floats(4, width, dtype=dtype)
    yield "pass_messages", (x, floats(1), table, offsets, sources, below(4, edges))
    yield "pool", (floats(edges, width, dtype=dtype), offsets)
    yield "add_to_runs", (floats(edges, width, dtype=dtype), floats(ROWS, width), offsets)
    yield "activate", (x, activation)
    yield "moments", (x.detach(),)
    yield "normalize", (x.detach(), *affine, activation)
    yield "normalize_sums", (*floats(3, ROWS, width, dtype=dtype).detach(), affine[0], activation)
    yield "linear", (floats(600, 10), floats(7, 10), floats(7), 1)


def _widened(argument: Any) -> Any:
    return argument.float() if isinstance(argument, Tensor) and argument.itemsize == 2 else argument


def _results(kernel: Any, arguments: tuple[Any, ...]) -> list[Tensor]:
    out = kernel(*arguments)
    if isinstance(out, tuple):
        return list(out)
    trained = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    upstream = torch.arange(out.numel(), device=out.device).view(out.shape) % 7 - 3
    return [out, *(torch.autograd.grad(out, trained, upstream.to(out.dtype)) if trained else ())]


def _difference(found: list[Tensor], expected: list[Tensor], tolerance: float) -> str:
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape:
            return f"a result has shape {list(ours.shape)}, not {list(theirs.shape)}"
        allowed = tolerance * theirs.abs().max().item() if theirs.is_floating_point() else 0
        if not (largest := (ours - theirs).abs().max().item()) <= allowed:
            return f"a result is off by {largest:.2g}"
    return ""
