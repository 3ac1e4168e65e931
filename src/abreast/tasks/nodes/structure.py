"""Features for a graph that has none, from its edges alone.

Three describe the degrees of a node and of those near it. The rest say where it lies: a random
signal for each node, keyed by its id, averaged over three hops.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from abreast import kernels, keys
from abreast.data.store import StoreWriter, as_tensor, scratch_array
from abreast.kernels.cpu.lookup import hash_texts

SIGNALS, HOPS = 125, 3
NODES_PER_CHUNK = 2**13


def structural_features(writer: StoreWriter, nodes: int) -> Iterator[NDArray[Any]]:
    """[nodes, 128] in chunks, from the edges and ids that are in the store already."""
    offsets, neighbors, degrees = map(writer.read_back, ("offsets", "neighbors", "degrees"))
    parts = [slice(i, min(nodes, i + NODES_PER_CHUNK)) for i in range(0, nodes, NODES_PER_CHUNK)]
    hashes = _id_hashes(writer)
    values = scratch_array(writer.scratch, np.float32, nodes, 1 + SIGNALS)
    means = scratch_array(writer.scratch, np.float32, nodes, 1 + SIGNALS)
    profile = scratch_array(writer.scratch, np.float32, nodes, HOPS)
    for part in parts:
        draws: NDArray[Any] = hashes(part)[:, None] + np.arange(SIGNALS, dtype=np.uint64)
        values[part, 0] = np.log1p(degrees[part])
        values[part, 1:] = (keys.numbers(0, draws) >> np.uint64(63)) * 2.0 - 1
    for hop in range(HOPS):
        profile[:, hop] = values[:, 0]
        for part in parts:
            bounds = offsets[part.start : part.stop + 1]
            sources = as_tensor(neighbors[bounds[0] : bounds[-1]]).long()
            runs, weights = torch.from_numpy(bounds - bounds[0]), torch.ones(len(sources))
            sums = kernels.aggregate(torch.from_numpy(values), runs, sources, weights).numpy()
            means[part] = (sums + values[part]) / (np.diff(bounds) + 1)[:, None]
        values, means = means, values
    for part in parts:
        signals = values[part, 1:]
        size = np.sqrt(np.square(signals).mean(1, keepdims=True))
        yield np.hstack([profile[part] / 2 - 1, signals / np.maximum(size, 1e-12)])


def ids_digest(writer: StoreWriter, nodes: int) -> str:
    """The same for the same ids in any order."""
    parts = (slice(i, min(nodes, i + NODES_PER_CHUNK)) for i in range(0, nodes, NODES_PER_CHUNK))
    return f"{sum(int(hashes.sum()) for hashes in map(_id_hashes(writer), parts)) % 2**64:x}"


def _id_hashes(writer: StoreWriter) -> Callable[[slice], NDArray[np.uint64]]:
    if "ids_bytes" not in writer:
        return lambda part: keys.numbers(0, np.arange(part.start, part.stop))
    content, offsets = writer.read_back("ids_bytes"), writer.read_back("ids_offsets")
    return lambda part: hash_texts(content, offsets[part.start : part.stop + 1])
