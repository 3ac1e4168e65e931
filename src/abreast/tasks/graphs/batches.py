"""Cutting batches of graphs from a mapped store, by offsets alone."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from abreast.data.store import Store
from abreast.kernels.edges import destinations_of
from abreast.nn.gin import Edges
from abreast.tasks.graphs.molecules import BOND_SIZES


@dataclass(frozen=True)
class GraphBatch:
    """Some graphs as one, which has no edges between them."""

    features: Tensor  # [nodes, width] categories of atoms, or floats
    edges: Edges
    offsets: Tensor  # [graphs + 1] where each graph's nodes start
    node_ids: Tensor  # [nodes] places in the whole store, which key dropout
    graph_ids: Tensor  # [graphs] likewise
    key: int


@dataclass(frozen=True)
class PygBatch:
    """The same under the names of PyG's `Batch`, for a user's own model."""

    x: Tensor  # [nodes, width]
    edge_index: Tensor  # [2, edges]
    edge_attr: Tensor  # [edges, width]
    batch: Tensor  # [nodes] each one's graph
    ptr: Tensor  # [graphs + 1] where each graph's nodes start
    num_graphs: int

    @classmethod
    def of(cls, graphs: GraphBatch) -> Self:
        edges, x = graphs.edges, graphs.features
        ends = torch.stack([edges.sources, destinations_of(edges.offsets, len(edges.sources))])
        owners, features = destinations_of(graphs.offsets, len(x)), edges.features[edges.kinds]
        return cls(x, ends, features.to(x.dtype), owners, graphs.offsets, len(graphs.graph_ids))


class GraphSet:
    def __init__(self, store: Store, dtype: torch.dtype) -> None:
        self._node_offsets = store.array("node_offsets")  # [graphs + 1]
        self._node_features = store.array("node_features")  # [nodes, width]
        self._edge_offsets = store.array("edge_offsets")  # [nodes + 1]
        self._edge_features = store.array("edge_features")  # [edges, width]
        self._sources = store.array("sources")  # [edges] counted within their graph
        self._are_molecules = store.facts["inputs"]["molecules"]
        self._dtype = torch.int64 if self._are_molecules else dtype
        self._every_bond = torch.tensor(list(itertools.product(*map(range, BOND_SIZES))))

    def __len__(self) -> int:
        return len(self._node_offsets) - 1

    def have_nodes(self, graph_ids: Tensor) -> Tensor:
        ids = graph_ids.numpy()
        return torch.from_numpy(self._node_offsets[ids + 1] > self._node_offsets[ids])

    def batch(self, graph_ids: Tensor, key: int) -> GraphBatch:
        ids = graph_ids.numpy()
        starts, stops = self._node_offsets[ids], self._node_offsets[ids + 1]
        nodes, offsets = _ranges(starts, stops)
        edges, edge_offsets = _ranges(self._edge_offsets[nodes], self._edge_offsets[nodes + 1])
        sources = self._sources[edges] + offsets[:-1].repeat(np.diff(edge_offsets[offsets]))
        kinds, kind_features = self._kinds(self._edge_features[edges])
        return GraphBatch(
            features=torch.from_numpy(self._node_features[nodes]).to(self._dtype),
            edges=Edges(
                torch.from_numpy(edge_offsets), torch.from_numpy(sources), kinds, kind_features
            ),
            offsets=torch.from_numpy(offsets),
            node_ids=torch.from_numpy(nodes),
            graph_ids=graph_ids,
            key=key,
        )

    def _kinds(self, features: NDArray[np.generic]) -> tuple[Tensor, Tensor]:
        """Each edge's kind, and each kind's features. There are only 60 kinds of bond."""
        if self._are_molecules:
            columns = tuple(features.astype(np.int64).T)
            return torch.from_numpy(np.ravel_multi_index(columns, BOND_SIZES)), self._every_bond
        if features.shape[1] == 0:
            return torch.zeros(len(features), dtype=torch.int64), torch.empty(1, 0)
        return torch.arange(len(features)), torch.from_numpy(features).to(self._dtype)


def _ranges(
    starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """These ranges end to end, and the offsets at which they start and the last one ends."""
    lengths = stops - starts
    offsets = np.concatenate([[0], lengths.cumsum()])
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths), offsets
