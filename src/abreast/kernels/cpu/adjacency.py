"""Turning a list of edges into sorted lists of neighbours, while a store is prepared."""

import numpy as np

from abreast.kernels.cpu.compiling import Array, compiled
from abreast.kernels.cpu.threads import over_rows


@compiled
def count_edges(destinations: Array, counts: Array) -> None:
    """Add each edge to its destination's count."""
    for destination in destinations:
        counts[destination] += 1


@compiled
def place_edges(sources: Array, destinations: Array, cursors: Array, neighbors: Array) -> None:
    """Write each source at its destination's cursor, and move the cursor on."""
    for edge in range(len(sources)):
        neighbors[cursors[destinations[edge]]] = sources[edge]
        cursors[destinations[edge]] += 1


def tidy_lists(
    neighbors: Array, offsets: Array, first_node: int, distinct: bool
) -> tuple[Array, Array, Array]:
    """Sort consecutive nodes' lists, self-loops first, and drop repeats if `distinct`.

    Returns the lists end to end, each one's length, and its length without self-loops.
    """
    lengths = np.diff(offsets)
    places = np.repeat(np.arange(len(lengths)), lengths)
    # One vectorised sort of (node, neighbour) pairs beats a small sort for each node.
    span = int(neighbors.max(initial=0)) + 2
    pairs = places * span + np.where(neighbors == places + first_node, 0, neighbors + np.int64(1))
    parts = over_rows(_sorted_part, len(lengths), len(pairs) * 10, pairs, offsets)
    lengths, degrees = np.zeros_like(lengths), np.zeros_like(lengths)
    kept = np.empty_like(neighbors)
    count = _unpack(np.concatenate(parts), span, first_node, distinct, kept, lengths, degrees)
    return kept[:count], lengths, degrees


def _sorted_part(start: int, stop: int, pairs: Array, offsets: Array) -> Array:
    return np.sort(pairs[offsets[start] : offsets[stop]])


@compiled
def _unpack(
    pairs: Array,
    span: int,
    first_node: int,
    distinct: bool,
    kept: Array,
    lengths: Array,
    degrees: Array,
) -> int:
    count = 0
    for i in range(len(pairs)):
        if distinct and i > 0 and pairs[i] == pairs[i - 1]:
            continue
        place, code = divmod(pairs[i], span)
        kept[count] = code - 1 if code else first_node + place
        lengths[place] += 1
        degrees[place] += code > 0
        count += 1
    return count
