"""Reading neighbourhoods from a mapped graph, in the form that one kind of layer needs."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from abreast import kernels, keys
from abreast.data.store import Store
from abreast.nn.block import Block, GraphLayer
from abreast.nn.gat import Gat
from abreast.tasks.nodes.model import Neighborhood


class Graph:
    def __init__(
        self, store: Store, layer: type[GraphLayer[Any]], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.features = store.tensor("features")  # [nodes, width]
        self._offsets = store.tensor("offsets")  # [nodes + 1]
        self._neighbors = store.tensor("neighbors")  # [edges] a node's self-loops come first
        self._degrees = store.tensor("degrees")  # [nodes] without self-loops
        self._layer, self._dtype = layer, dtype
        # Other layers collect sums. This one collects the table itself, which only the CPU reaches.
        self._must_gather = layer is Gat and device.type != "cpu"

    def __len__(self) -> int:
        return len(self.features)

    def sample(self, nodes: Tensor, fanout: int, key: int) -> tuple[Tensor, Tensor]:
        """Offsets and ids: each node, followed by up to `fanout` of its neighbours."""
        stops = self._offsets.index_select(0, nodes + 1)
        if self._layer.keeps_self_loops:
            counts = stops - self._offsets.index_select(0, nodes)
        else:
            counts = self._degrees.index_select(0, nodes).long()
        return kernels.sample(self._neighbors, nodes, stops - counts, counts, fanout, key)

    def block(self, nodes: Tensor, fanout: int, key: int) -> Block:
        """A block whose sources are ids in the whole graph."""
        offsets, ids = self.sample(nodes, fanout, key)
        return Block(offsets, ids, self._layer.weigh(offsets, ids, self._degrees, self._dtype))

    def collect(self, table: Tensor, block: Block) -> Any:
        """What a layer needs from a mapped table, small enough to send to the device."""
        if self._must_gather:
            rows, sources = kernels.relabel(block.sources[:0], block.sources)
            table, block = table.index_select(0, rows), replace(block, sources=sources)
        return self._layer.collect(table, block)

    def neighborhood(self, nodes: Tensor, fanouts: tuple[int, ...], key: int) -> Neighborhood:
        """Sample outwards from distinct `nodes`. Every hop samples every node afresh."""
        blocks: list[Block] = []
        node_ids: list[Tensor] = []
        for hop, fanout in enumerate(fanouts):
            block = self.block(nodes, fanout, keys.derive(key, "neighbors", hop))
            # The outermost hop has most of the edges. Its rows are read in place, never listed.
            if hop + 1 < len(fanouts):
                nodes, sources = kernels.relabel(nodes, block.sources)
                blocks.insert(0, replace(block, sources=sources))
                node_ids.insert(0, nodes)
        return Neighborhood(self.collect(self.features, block), blocks, node_ids, key)
