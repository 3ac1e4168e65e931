"""Neighbour sampling on a GPU: places by node, then ids by edge, so that a hub is shared out."""

import triton
import triton.language as tl
from torch import Tensor

from abreast.kernels.cuda.launching import VALUES_PER_TILE, launch, number, own_row
from abreast.kernels.edges import destinations_of, offsets_of
from abreast.kernels.reference.sampling import write_places

LARGEST_FANOUT_IN_REGISTERS = 256


def sample(
    neighbors: Tensor, nodes: Tensor, starts: Tensor, counts: Tensor, fanout: int, key: int
) -> tuple[Tensor, Tensor]:
    offsets = offsets_of((counts if fanout < 0 else counts.clamp(max=fanout)) + 1)
    edges = int(offsets[-1])
    places, sources = nodes.new_empty(edges), nodes.new_empty(edges)
    if fanout > LARGEST_FANOUT_IN_REGISTERS:
        write_places(places, offsets, nodes, counts, fanout, key)
    elif fanout > 0:
        draws = max(2, triton.next_power_of_2(fanout))
        rows = VALUES_PER_TILE // draws
        arguments = len(nodes), nodes, counts, offsets, fanout, key, places
        launch(_choose, (triton.cdiv(len(nodes), rows),), *arguments, ROWS=rows, DRAWS=draws)
    lists = neighbors, nodes, starts, counts, offsets, destinations_of(offsets, edges), places
    grid = (triton.cdiv(edges, VALUES_PER_TILE),)
    launch(_look_up, grid, edges, *lists, sources, ROWS=VALUES_PER_TILE)
    return offsets, sources


@triton.jit(do_not_specialize=["count", "fanout", "key"])
def _choose(
    count,
    nodes,
    counts,
    offsets,
    fanout,
    key: tl.int64,
    places,
    ROWS: tl.constexpr,
    DRAWS: tl.constexpr,
):
    """Floyd's algorithm, for the nodes that have more neighbours than `fanout`."""
    rows, columns = own_row() * ROWS + tl.arange(0, ROWS), tl.arange(0, DRAWS)[None, :]
    choices = tl.load(counts + rows, rows < count, other=0)
    crowded = choices > fanout
    numbers = number(key.to(tl.uint64), tl.load(nodes + rows, crowded, other=0).to(tl.uint64))
    chosen = tl.full((ROWS, DRAWS), -1, tl.int64)
    draw = tl.full((), 0, tl.int64)
    while draw < fanout:
        last = choices - fanout + draw
        bits = number(numbers, draw.to(tl.uint64)) >> 32
        place = ((bits * (last + 1).to(tl.uint64)) >> 32).to(tl.int64)
        is_taken = tl.max((chosen == place[:, None]).to(tl.int32), 1) > 0
        chosen = tl.where(columns == draw, tl.where(is_taken, last, place)[:, None], chosen)
        draw += 1
    first = tl.load(offsets + rows, crowded, other=0) + 1
    tl.store(places + first[:, None] + columns, chosen, crowded[:, None] & (columns < fanout))


@triton.jit(do_not_specialize=["count"])
def _look_up(
    count,
    neighbors,
    nodes,
    starts,
    counts,
    offsets,
    destinations,
    places,
    sources,
    ROWS: tl.constexpr,
):
    """`places` are unset for a node that takes all its neighbours."""
    edges = own_row() * ROWS + tl.arange(0, ROWS)
    wanted = edges < count
    rows = tl.load(destinations + edges, wanted, other=0)
    first = tl.load(offsets + rows) + 1
    is_neighbor = wanted & (edges >= first)
    is_chosen = is_neighbor & (tl.load(offsets + rows + 1) - first < tl.load(counts + rows))
    place = tl.where(is_chosen, tl.load(places + edges, is_chosen, other=0), edges - first)
    ids = tl.load(neighbors + tl.load(starts + rows) + place, is_neighbor, other=0).to(tl.int64)
    tl.store(sources + edges, tl.where(is_neighbor, ids, tl.load(nodes + rows)), wanted)
