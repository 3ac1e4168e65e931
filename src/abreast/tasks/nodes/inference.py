"""Exact inference: all neighbours, one layer at a time, for only the nodes that matter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.tasks.nodes.graph import Graph
from abreast.tasks.nodes.model import NodeModel
from abreast.tasks.nodes.recipe import ALL_NEIGHBORS

NODES_PER_CHUNK = 8192
SHARE_OF_GPU_FOR_A_LAYER = 0.5
BYTES_PER_PART, BYTES_PER_EDGE = 2**28, 32


@dataclass(frozen=True)
class Inputs:
    """What a layer reads."""

    graph: Graph
    table: Tensor
    rows: Tensor | None  # [nodes] each one's row of the table, unless that is its id
    degrees: Tensor  # [nodes] on the CPU

    def outputs(
        self, layer: nn.Module, sharing: Sharing, ids: Tensor, relu: bool = False
    ) -> Tensor:
        """In parts of bounded size however many neighbours there are, unless one node has more."""
        # On the way to a GPU, an edge may cost a copy of its source's row.
        row_bytes = self.table.shape[1] * self.graph.dtype.itemsize * self.graph.feeds_gpu
        edges = (self.degrees.index_select(0, ids) + 1).cumsum(0)
        parts = edges // max(1, BYTES_PER_PART // (BYTES_PER_EDGE + row_bytes))
        sizes = parts.unique_consecutive(return_counts=True)[1].tolist() or [0]
        outs = [layer(sharing.to_device(self._collected(part))) for part in ids.split(sizes)]
        out = outs[0] if len(outs) == 1 else torch.cat(outs)
        return out.relu_() if relu else out

    def _collected(self, ids: Tensor) -> object:
        block = self.graph.block(ids, ALL_NEIGHBORS, key=0)
        return self.graph.collect(self.table, replace(block, sources=self._places(block.sources)))

    def rows_of(self, ids: Tensor) -> Tensor:
        return self.table[self._places(ids.to(self.table.device))]

    def _places(self, ids: Tensor) -> Tensor:
        return ids if self.rows is None else self.rows.index_select(0, ids).long()


@dataclass(frozen=True)
class Inference:
    """A hidden layer goes to the GPU if it fits. Else the CPU collects from it, and chunks of
    the result stream through the GPU.
    """

    mapped: Graph
    graph: Graph  # the same, where training samples from it
    site: Site

    def logits(
        self, model: NodeModel, nodes: Tensor, sharing: Sharing
    ) -> Callable[[Tensor], Tensor]:
        """Compute the hidden layers that `nodes` need; return a function from some to logits."""
        inputs = self.last_inputs(model, nodes, sharing)
        return partial(inputs.outputs, model.convs[-1], sharing)

    def last_inputs(self, model: NodeModel, nodes: Tensor, sharing: Sharing) -> Inputs:
        """The last hidden layer, for `nodes` and their neighbours."""
        inputs = Inputs(self.graph, self.graph.features, None, self.mapped.degrees)
        masks = dependencies(self.mapped, nodes, len(model.convs) - 1)
        for layer in model.convs[:-1]:
            mask, compute = masks.pop(), partial(inputs.outputs, layer, sharing, relu=True)
            table = sharing.map_table(compute, mask.nonzero().flatten(), NODES_PER_CHUNK)
            del compute, inputs  # so that the layer before leaves the GPU first
            dtype = torch.int32 if len(table) < 2**31 else torch.int64
            inputs = self._placed(table, mask.cumsum(0, dtype=dtype).sub_(1))
        return inputs

    def _placed(self, table: Tensor, rows: Tensor) -> Inputs:
        size, device = table.nbytes + rows.nbytes, self.site.device
        if (
            self.graph.place == "host"
            or size > SHARE_OF_GPU_FOR_A_LAYER * self.site.free_on_device()
        ):
            return Inputs(self.mapped, table, rows, self.mapped.degrees)
        return Inputs(self.graph, table.to(device), rows.to(device), self.mapped.degrees)


def dependencies(graph: Graph, nodes: Tensor, hops: int) -> list[Tensor]:
    """For 1 to `hops` hops, a mask of the nodes that are within so many of `nodes`."""
    reached = torch.zeros(len(graph), dtype=torch.bool).index_fill_(0, nodes, True)
    masks, frontier = [], nodes
    for _ in range(hops):
        before, reached = reached, reached.clone()
        if not before.all():
            for chunk in frontier.split(NODES_PER_CHUNK):
                reached.index_fill_(0, graph.sample(chunk, ALL_NEIGHBORS, key=0)[1], True)
        frontier = (reached & ~before).nonzero().flatten()
        masks.append(reached)
    return masks
