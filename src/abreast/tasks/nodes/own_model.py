"""What a user's own node model is given: input rows, and each layer's edges as PyG has them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from abreast import kernels
from abreast.kernels.edges import destinations_of
from abreast.tasks.nodes.graph import Graph


@dataclass(frozen=True)
class PygBlock:
    """One layer's edges. Its destinations are the first rows of its input."""

    edge_index: Tensor  # [2, edges] input rows, then destinations; without self-loops
    size: tuple[int, int]  # input rows, destinations
    gcn_edge_index: Tensor  # [2, edges + destinations] with a self-loop for each destination
    gcn_edge_weight: Tensor  # normalised by the whole graph's degrees, as our GCN's are


def inputs_for(
    graph: Graph, nodes: Tensor, fanouts: tuple[int, ...], key: int
) -> tuple[Tensor, list[PygBlock]]:
    """[rows, features], and the blocks from the outermost hop inwards. `nodes` are distinct."""
    outermost, blocks, node_ids = graph.hops(nodes, fanouts, key)
    ids, sources = kernels.relabel(outermost.sources[outermost.offsets[:-1]], outermost.sources)
    x = kernels.gather(graph.features, ids, graph.cache).to(graph.dtype)
    lists = [(outermost, sources, len(ids))]
    lists += [(block, block.sources, len(own)) for block, own in zip(blocks, node_ids, strict=True)]
    found = []
    for block, sources, rows in lists:
        edges = torch.stack([sources, destinations_of(block.offsets, len(sources))])
        size = rows, len(block.offsets) - 1
        found.append(PygBlock(edges[:, edges[0] != edges[1]], size, edges, block.weights))
    return x, found
