"""Reading neighbourhoods from a graph, in the form that one kind of layer needs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from abreast import kernels, keys
from abreast.data.store import Store
from abreast.engine.site import available_memory
from abreast.kernels.row_cache import RowCache
from abreast.nn.block import Block, GraphLayer
from abreast.nn.gat import Gat
from abreast.tasks.nodes.model import Neighborhood


@dataclass(frozen=True)
class Graph:
    """It samples on the device that `offsets` is on, and takes nodes from any."""

    features: Tensor  # [nodes, width]
    neighbors: Tensor  # [edges] a node's self-loops come first
    offsets: Tensor  # [nodes + 1]
    degrees: Tensor  # [nodes] without self-loops
    layer: type[GraphLayer[Any]]
    dtype: torch.dtype
    feeds_gpu: bool
    shares_neighbors: bool = False  # whether it samples as LABOR does
    place: str = "host"  # of the features and neighbours: or "gpu", or "pinned"
    cache: RowCache | None = None  # of pinned features

    @classmethod
    def mapped(
        cls, store: Store, layer: type[GraphLayer[Any]], dtype: torch.dtype, feeds_gpu: bool
    ) -> Self:
        names = "features", "neighbors", "offsets", "degrees"
        fits = 2 * sum(store.array(name).nbytes for name in names) <= available_memory()
        features, neighbors, offsets, degrees = (store.tensor(name, fits) for name in names)
        return cls(features, neighbors, offsets, degrees, layer, dtype, feeds_gpu)

    def __len__(self) -> int:
        return len(self.features)

    def sample(self, nodes: Tensor, fanout: int, key: int) -> tuple[Tensor, Tensor]:
        """Offsets and ids: each node, followed by up to `fanout` of its neighbours."""
        nodes = nodes.to(self.offsets.device)
        stops = self.offsets.index_select(0, nodes + 1)
        if self.layer.keeps_self_loops:
            counts = stops - self.offsets.index_select(0, nodes)
        else:
            counts = self.degrees.index_select(0, nodes).long()
        sample = kernels.sample_shared if self.shares_neighbors else kernels.sample
        return sample(self.neighbors, nodes, stops - counts, counts, fanout, key)

    def block(self, nodes: Tensor, fanout: int, key: int) -> Block:
        """A block whose sources are ids in the whole graph."""
        offsets, ids = self.sample(nodes, fanout, key)
        return Block(offsets, ids, self.layer.weigh(offsets, ids, self.degrees, self.dtype))

    def collect(self, table: Tensor, block: Block) -> Any:
        """What a layer needs from a whole table, small enough to send to the device."""
        # A pinned row should cross the bus only once, and attention collects the table itself.
        is_pinned = self.place == "pinned" and table is self.features
        if is_pinned or (self.layer is Gat and self.feeds_gpu):
            ids, sources = kernels.relabel(block.sources[:0], block.sources)
            table = kernels.gather(table, ids, self.cache if is_pinned else None)
            block = replace(block, sources=sources)
        return self.layer.collect(table, block)

    def neighborhood(self, nodes: Tensor, fanouts: tuple[int, ...], key: int) -> Neighborhood:
        """Sample outwards from distinct `nodes`. Every hop samples every node afresh."""
        outermost, blocks, node_ids = self.hops(nodes, fanouts, key)
        return Neighborhood(self.collect(self.features, outermost), blocks, node_ids, key)

    def rows_read(self, nodes: Tensor, fanouts: tuple[int, ...], key: int) -> Tensor:
        """The distinct rows of the features that `neighborhood` reads."""
        return self.hops(nodes, fanouts, key)[0].sources.unique()

    def hops(
        self, nodes: Tensor, fanouts: tuple[int, ...], key: int
    ) -> tuple[Block, list[Block], list[Tensor]]:
        """The outermost block, whose sources are ids in the graph; the others; and their inputs."""
        blocks: list[Block] = []
        node_ids: list[Tensor] = []
        nodes = nodes.to(self.offsets.device)
        for hop, fanout in enumerate(fanouts):
            block = self.block(nodes, fanout, keys.derive(key, "neighbors", hop))
            # The outermost hop has most of the edges. Its rows are read in place, never listed.
            if hop + 1 < len(fanouts):
                nodes, sources = kernels.relabel(nodes, block.sources)
                blocks.insert(0, replace(block, sources=sources))
                node_ids.insert(0, nodes)
        return block, blocks, node_ids
