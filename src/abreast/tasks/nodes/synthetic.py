"""Synthetic graphs, for the demo and the benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

EDGES_WITHIN_CLASS = 0.7
CLASS_SIGNAL = 0.15  # against noise of 1, so that a node's own features say little


def synthetic_graph(
    nodes: int, edges: int, features: int, classes: int, train: int, valid: int, seed: int = 0
) -> dict[str, NDArray[Any]]:
    """The arrays of a graph with heavy-tailed degrees, whose edges mostly join like classes."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=nodes)
    # An urn with more copies of popular nodes, in which each class has one stretch.
    by_class = np.argsort(labels, kind="stable").astype(np.int32)
    urn = by_class.repeat(np.ceil(random.lognormal(2, 1.1, nodes)).astype(np.int64))
    class_starts = np.searchsorted(labels[urn], np.arange(classes + 1))
    sources, targets = random.choice(urn, (2, edges))
    within = random.random(edges) < EDGES_WITHIN_CLASS
    wanted = labels[sources[within]]
    targets[within] = urn[random.integers(class_starts[wanted], class_starts[wanted + 1])]
    x = random.standard_normal((nodes, features), np.float32)
    x += random.normal(0, CLASS_SIGNAL, (classes, features)).astype(np.float32)[labels]
    splits = np.split(random.permutation(nodes), [train, train + valid])
    return {
        "x": x,
        "y": labels,
        "edge_index": np.stack([sources, targets]),
        **dict(zip(("train_idx", "valid_idx", "test_idx"), splits, strict=True)),
    }
