"""Writing graphs into a store, end to end, with each node's incoming edges together."""

import numpy as np
from numpy.typing import NDArray

from abreast.data.store import Facts, StoreWriter
from abreast.tasks.graphs.molecules import Graphs


def first_nodes(graphs: Graphs) -> NDArray[np.int64]:
    """[edges] the place, among all the nodes, of the first node of each edge's graph."""
    return (graphs.node_counts.cumsum() - graphs.node_counts).repeat(graphs.edge_counts)


class GraphWriter:
    def __init__(self, store: StoreWriter, are_molecules: bool) -> None:
        dtype = np.uint8 if are_molecules else np.float32
        self._are_molecules = are_molecules
        self._node_offsets = store.array("node_offsets", np.int64)
        self._node_features = store.array("node_features", dtype)
        self._edge_offsets = store.array("edge_offsets", np.int64)
        self._edge_features = store.array("edge_features", dtype)
        self._sources = store.array("sources", np.int32)
        self._node_offsets.append(np.zeros(1))
        self._edge_offsets.append(np.zeros(1))

    def append(self, graphs: Graphs) -> None:
        destinations = graphs.edges[:, 1] + first_nodes(graphs)
        order = np.argsort(destinations, kind="stable")
        degrees = np.bincount(destinations, minlength=len(graphs.node_features))
        self._node_offsets.append(self._node_features.shape[0] + graphs.node_counts.cumsum())
        self._edge_offsets.append(self._sources.shape[0] + degrees.cumsum())
        self._node_features.append(graphs.node_features)
        self._edge_features.append(graphs.edge_features[order])
        self._sources.append(graphs.edges[order, 0])

    def facts(self) -> Facts:
        (nodes, node_width), (edges, edge_width) = (
            self._node_features.shape,
            self._edge_features.shape,
        )
        return {
            "graphs": self._node_offsets.shape[0] - 1,
            "nodes": nodes,
            "edges": edges,
            "inputs": {"molecules": self._are_molecules, "node": node_width, "edge": edge_width},
        }
