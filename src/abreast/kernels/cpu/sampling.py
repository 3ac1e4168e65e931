"""Neighbour sampling on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abreast import keys
from abreast.kernels.cpu import buffers
from abreast.kernels.cpu.compiling import Array, compiled, number, prefetch_one, prefetch_run
from abreast.kernels.cpu.threads import as_array, over_rows
from abreast.kernels.edges import offsets_of

WORK_PER_EDGE = 20  # a random read costs about as much as this many values in order
MOST_RANKED_BY_COUNTING = 128
NODES_AHEAD, MOST_PREFETCHED = 4, 32


def sample(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _sampled_by(_sample, *arguments)


def sample_shared(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _sampled_by(_sample_shared, *arguments)


def _sampled_by(
    loop: Callable[..., None],
    neighbors: Tensor,
    nodes: Tensor,
    starts: Tensor,
    counts: Tensor,
    fanout: int,
    key: int,
) -> tuple[Tensor, Tensor]:
    offsets = offsets_of((counts if fanout < 0 else counts.clamp(max=fanout)) + 1)
    sources = buffers.empty(torch.int64, int(offsets[-1]))
    arguments = neighbors, nodes, starts, counts, key, offsets, sources
    over_rows(loop, len(nodes), len(sources) * WORK_PER_EDGE, *arguments)
    return offsets, sources


@compiled
def _sample(
    start: int,
    stop: int,
    neighbors: Array,
    nodes: Array,
    starts: Array,
    counts: Array,
    key: int,
    offsets: Array,
    sources: Array,
) -> None:
    # Places are chosen some nodes before they are read, so that cache misses overlap the choosing.
    for ahead in range(start, stop + NODES_AHEAD):
        if ahead < stop:
            first, last = offsets[ahead] + 1, offsets[ahead + 1]
            _choose(sources, first, last - first, counts[ahead], number(key, nodes[ahead]))
            for edge in range(first, min(last, first + MOST_PREFETCHED)):
                prefetch_one(neighbors, starts[ahead] + sources[edge])
        i = ahead - NODES_AHEAD
        if i >= start:
            sources[offsets[i]] = nodes[i]
            for edge in range(offsets[i] + 1, offsets[i + 1]):
                sources[edge] = neighbors[starts[i] + sources[edge]]


@compiled
def _choose(places: Array, first: int, taken: int, count: int, node_number: np.uint64) -> None:
    """Write `taken` distinct places below `count`, from `places[first]` on."""
    if taken == count:
        for place in range(taken):
            places[first + place] = place
        return
    for draw in range(taken):
        last = count - taken + draw
        bits = number(node_number, draw) >> np.uint64(32)
        chosen = np.int64((bits * np.uint64(last + 1)) >> np.uint64(32))
        is_taken = False
        for earlier in range(draw):
            is_taken |= places[first + earlier] == chosen
        places[first + draw] = last if is_taken else chosen


@compiled
def _sample_shared(
    start: int,
    stop: int,
    neighbors: Array,
    nodes: Array,
    starts: Array,
    counts: Array,
    key: int,
    offsets: Array,
    sources: Array,
) -> None:
    """A candidate's rank is its number's top 31 bits, and then its place."""
    ranks = np.empty(counts[start:stop].max() if stop > start else 0, np.int64)
    for i in range(start, stop):
        if i + 2 < stop:
            prefetch_run(neighbors, starts[i + 2], counts[i + 2])
        own, taken = neighbors[starts[i] : starts[i] + counts[i]], offsets[i + 1] - offsets[i] - 1
        for place in range(len(own)):
            ranks[place] = np.int64(number(key, own[place]) >> np.uint64(33)) << 32 | place
        # Few ranks are as low as the chosen ones must be, and only those need sorting.
        limit, few = np.int64(min(1.0, (2 * taken + 2) / max(1, len(own))) * (2.0**63 - 1024)), 0
        for place in range(len(own)):
            few += ranks[place] <= limit
        limit, few = limit if few >= taken else np.int64(2**63 - 1), 0
        for place in range(len(own)):
            ranks[few] = rank = ranks[place]
            few += rank <= limit
        sources[offsets[i]] = nodes[i]
        if few > MOST_RANKED_BY_COUNTING:
            ranks[:few].sort()
        for candidate in range(few):
            below = candidate
            if few <= MOST_RANKED_BY_COUNTING:  # which has no branch to mispredict
                below = 0
                for other in range(few):
                    below += ranks[other] < ranks[candidate]
            if below < taken:
                sources[offsets[i] + 1 + below] = own[ranks[candidate] & 0xFFFFFFFF]


def relabel(nodes: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    both = torch.cat([nodes, sources])
    bits = (2 * len(both) + 1).bit_length()
    table = torch.full((2**bits,), -1, dtype=torch.int32 if bits < 32 else torch.int64)
    ids = torch.empty_like(both)
    count = _relabel(as_array(both), as_array(table), bits, as_array(ids))
    return ids[:count].clone(), both[len(nodes) :]


@compiled
def _relabel(values: Array, table: Array, bits: int, ids: Array) -> int:
    """Replace each value by its place in `ids`, which is filled through a hash table of places."""
    count = 0
    for i in range(len(values)):
        slot = np.int64((np.uint64(values[i]) * np.uint64(keys.GOLDEN)) >> np.uint64(64 - bits))
        while table[slot] >= 0 and ids[table[slot]] != values[i]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], ids[count] = count, values[i]
            count += 1
        values[i] = table[slot]
    return count
