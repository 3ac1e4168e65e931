"""Neighbour sampling in plain PyTorch."""

import torch
from torch import Tensor

from abreast.kernels.edges import destinations_of, offsets_of
from abreast.kernels.reference.hashing import high_half, number


def sample(
    neighbors: Tensor, nodes: Tensor, starts: Tensor, counts: Tensor, fanout: int, key: int
) -> tuple[Tensor, Tensor]:
    taken = counts if fanout < 0 else counts.clamp(max=fanout)
    offsets = offsets_of(taken + 1)
    destination = destinations_of(offsets, int(offsets[-1]))
    place = torch.arange(len(destination), device=nodes.device) - offsets[destination] - 1
    is_neighbor = place >= 0
    if fanout > 0:
        write_places(place, offsets, nodes, counts, fanout, key)
    sources = nodes[destination]
    sources[is_neighbor] = neighbors[(starts[destination] + place)[is_neighbor]].long()
    return offsets, sources


def write_places(
    places: Tensor, offsets: Tensor, nodes: Tensor, counts: Tensor, fanout: int, key: int
) -> None:
    """In `places` [edges], set the choices of the nodes that have over `fanout` neighbours."""
    if len(crowded := (counts > fanout).nonzero().flatten()):
        edges = offsets[crowded, None] + 1 + torch.arange(fanout, device=nodes.device)
        places[edges] = _choose(number(key, nodes[crowded]), counts[crowded], fanout)


def _choose(node_numbers: Tensor, counts: Tensor, fanout: int) -> Tensor:
    """[nodes, fanout] distinct places below each node's count, by Floyd's algorithm."""
    chosen = counts.new_empty(len(counts), fanout)
    for draw in range(fanout):
        last = counts - fanout + draw
        place = high_half(high_half(number(node_numbers, counts.new_full((), draw))) * (last + 1))
        is_taken = (chosen[:, :draw] == place[:, None]).any(1)
        chosen[:, draw] = torch.where(is_taken, last, place)
    return chosen


def keep_lowest(offsets: Tensor, sources: Tensor, fanout: int, key: int) -> tuple[Tensor, Tensor]:
    """Of each node's sources, itself and the `fanout` others with the lowest top 31 bits."""
    ranks = (high_half(number(key, sources)) >> 1) + 1
    ranks.index_fill_(0, offsets[:-1], 0)
    order = ranks.add_(destinations_of(offsets, len(sources)) << 32).argsort(stable=True)
    kept = offsets_of(offsets.diff().clamp(max=fanout + 1))
    shifts = (offsets - kept)[destinations_of(kept, int(kept[-1]))]
    return kept, sources[order[torch.arange(len(shifts), device=kept.device) + shifts]]


def relabel(nodes: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    both = torch.cat([nodes, sources])
    ids, which = both.unique(return_inverse=True)
    places = torch.arange(len(both), device=both.device)
    order = torch.full_like(ids, len(both)).scatter_reduce(0, which, places, "amin").argsort()
    return ids[order], order.argsort()[which[len(nodes) :]]
