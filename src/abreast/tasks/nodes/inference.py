"""Exact inference: all neighbours, one layer at a time, for only the nodes that matter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from abreast.engine.sharing import Sharing
from abreast.tasks.nodes.graph import Graph
from abreast.tasks.nodes.model import NodeModel
from abreast.tasks.nodes.recipe import ALL_NEIGHBORS

NODES_PER_CHUNK = 8192


def exact_logits(
    graph: Graph, model: NodeModel, nodes: Tensor, sharing: Sharing
) -> Callable[[Tensor], Tensor]:
    """Compute the hidden layers that `nodes` need; return a function from some to their logits."""

    def outputs(layer: nn.Module, table: Tensor, rows: Tensor | None, ids: Tensor) -> Tensor:
        block = graph.block(ids, ALL_NEIGHBORS, key=0)
        if rows is not None:
            block = replace(block, sources=rows.index_select(0, block.sources).long())
        out = layer(sharing.to_device(graph.collect(table, block)))
        return out if layer is model.convs[-1] else out.relu_()

    compute = partial(outputs, model.convs[0], graph.features, None)
    masks = dependencies(graph, nodes, len(model.convs) - 1)
    for layer, mask in zip(model.convs[1:], reversed(masks), strict=True):
        table = sharing.map_table(compute, mask.nonzero().flatten(), NODES_PER_CHUNK)
        dtype = torch.int32 if len(table) < 2**31 else torch.int64
        compute = partial(outputs, layer, table, mask.cumsum(0, dtype=dtype).sub_(1))
    return compute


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
