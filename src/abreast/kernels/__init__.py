"""The hot loops, behind one interface: Numba on the CPU, Triton or plain PyTorch on a GPU.

Edges are grouped by destination: destination `i` reads the rows `sources[offsets[i]:offsets[i+1]]`.
Ids and offsets are int64. Results never depend on a row's position or on the other rows, which
is what lets any process compute any of them. Given 16-bit floats, a kernel computes in
float32 and may return that; only `linear` follows autocast.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

from abreast.kernels import cpu, reference
from abreast.kernels.activation import Activation
from abreast.kernels.reference.sampling import keep_lowest
from abreast.kernels.row_cache import RowCache

__all__ = ["cpu", "reference"]

_backends: dict[str, ModuleType] = {"cpu": cpu}  # by type of device


@contextmanager
def using(backend: ModuleType, device: torch.device) -> Iterator[None]:
    """Run these kernels on this type of device, in every thread."""
    before, _backends[device.type] = _backends.get(device.type, reference), backend
    try:
        yield
    finally:
        _backends[device.type] = before


def runs_triton(device: torch.device) -> bool:
    return _backends.get(device.type, reference) not in (cpu, reference)


def _backend(tensor: Tensor) -> ModuleType:
    return _backends.get(tensor.device.type, reference)


def _readable(x: Tensor) -> Tensor:
    """Only Triton's kernels all read 16-bit floats."""
    return x if x.itemsize > 2 or runs_triton(x.device) else x.float()


def _readable_table(x: Tensor) -> Tensor:
    """Float16 may be a whole mapped table, which every backend reads in place."""
    return x if x.dtype == torch.float16 else _readable(x)


def sample(
    neighbors: Tensor, nodes: Tensor, starts: Tensor, counts: Tensor, fanout: int, key: int
) -> tuple[Tensor, Tensor]:
    """For each node, list the node itself and then up to `fanout` of its neighbours (-1: all).

    Node `nodes[i]` chooses among `neighbors[starts[i]:starts[i] + counts[i]]`, uniformly and
    without replacement (Floyd's algorithm), by `key` and its id alone. Returns offsets
    [nodes + 1] and node ids [edges]. For Triton, `neighbors` may be in pinned host memory.
    """
    return _backend(nodes).sample(neighbors, nodes, starts, counts, fanout, key)


def sample_shared(
    neighbors: Tensor, nodes: Tensor, starts: Tensor, counts: Tensor, fanout: int, key: int
) -> tuple[Tensor, Tensor]:
    """Like `sample`, but nodes tend to choose the same neighbours (Balin and Çatalyürek 2023).

    A neighbour's number follows from `key` and its own id, and each node takes its `fanout`
    neighbours with the lowest, in that order. That is still a uniform sample for each node.
    """
    if fanout > 0 and _backend(nodes) is cpu:
        return cpu.sample_shared(neighbors, nodes, starts, counts, fanout, key)
    offsets, sources = sample(neighbors, nodes, starts, counts, -1, key)
    return (offsets, sources) if fanout < 0 else keep_lowest(offsets, sources, fanout, key)


def relabel(nodes: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    """Number the distinct `nodes`, and then the other ids in `sources` as they first appear.

    Returns the ids in that order, and `sources` as positions in them.
    """
    return _backend(nodes).relabel(nodes, sources)


def gather(x: Tensor, ids: Tensor, cache: RowCache | None = None) -> Tensor:
    """`x[ids]`, on the device of `ids`. For Triton, `x` may be in pinned host memory."""
    return _backend(ids).gather(x, ids, cache)


def aggregate(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    """`out[i] = sum of weights[e] * x[sources[e]]` over destination `i`'s edges `e`.

    `x` [rows, width] may be a whole mapped table, of which only the rows named are read.
    Returns [destinations, width] in the dtype of `weights`. Differentiable in `x`.
    """
    return _backend(x).aggregate(_readable_table(x), offsets, sources, weights)


def attend(
    x: Tensor, offsets: Tensor, sources: Tensor, source_query: Tensor, own_query: Tensor
) -> Tensor:
    """Average each destination's sources by attention. Its first source must be its own row.

    With queries of [heads, width], source `j` of destination `i` has in head `h` the weight
    `softmax_j(leaky_relu(x[j] . source_query[h] + x[i] . own_query[h], 0.2))`. Returns
    [destinations, heads, width] in the queries' dtype. Differentiable in `x` and the queries.
    """
    with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
        return _backend(x).attend(_readable_table(x), offsets, sources, source_query, own_query)


def pass_messages(
    x: Tensor, own_weight: Tensor, table: Tensor, offsets: Tensor, sources: Tensor, kinds: Tensor
) -> Tensor:
    """`out[i] = own_weight * x[i] + sum of relu(x[sources[e]] + table[kinds[e]])` over `i`'s edges.

    Differentiable in `x` [rows, width], `own_weight` [1] and `table` [kinds, width].
    """
    x, table = _readable(x), _readable(table)
    return _backend(x).pass_messages(x, own_weight, table, offsets, sources, kinds)


def pool(x: Tensor, offsets: Tensor) -> Tensor:
    """[runs, width] the sum of each run of rows, `x[offsets[i]:offsets[i + 1]]`. Differentiable."""
    return _backend(x).pool(_readable(x), offsets)


def add_to_runs(x: Tensor, values: Tensor, offsets: Tensor) -> Tensor:
    """`x` with `values[i]` added to every row of run `i`. Differentiable in both."""
    return _backend(x).add_to_runs(_readable(x), _readable(values), offsets)


def activate(x: Tensor, activation: Activation) -> Tensor:
    """ReLU and keyed dropout on [rows, width]. Differentiable."""
    return _backend(x).activate(_readable(x), activation)


def moments(x: Tensor) -> Tensor:
    """[2, width] in float64: the columns' means, and their sums of centred squares (0 if empty)."""
    return _backend(x).moments(_readable(x))


def normalize(
    x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, activation: Activation
) -> Tensor:
    """`activate((x - mean) * scale + bias)`. The next two kernels are its backward pass."""
    return _backend(x).normalize(_readable(x), mean, scale, bias, activation)


def normalize_sums(
    gradient: Tensor, out: Tensor, x: Tensor, mean: Tensor, activation: Activation
) -> tuple[Tensor, Tensor]:
    """The gradient `g` before the activation, and [2, width] sums of `g` and `g * (x - mean)`."""
    return _backend(x).normalize_sums(gradient, out, _readable(x), mean, activation)


def normalize_gradient(g: Tensor, x: Tensor, mean: Tensor, scale: Tensor, fit: Tensor) -> Tensor:
    """`(g - fit[0] - fit[1] * (x - mean)) * scale`, which may overwrite `g`."""
    return _backend(x).normalize_gradient(g, _readable(x), mean, scale, fit)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor, groups: int = 1, activation: Activation | None = None
) -> Tensor:
    """`x @ weight.T + bias` for `x` of [rows, groups * inputs] and `weight` of [outputs, inputs].

    Each of the `groups` parts of the output is computed from its own part of the input.
    """
    if _backend(x) is cpu:
        return cpu.linear(x, weight, bias, groups, activation)
    out = _backend(x).linear(x, weight, bias, groups)
    return activate(out, activation) if activation else out
