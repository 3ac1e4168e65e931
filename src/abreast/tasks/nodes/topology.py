"""From a list of edges to each node's sorted list of neighbours, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data.arrays import Rows, chunks_of, not_whole_below, shown
from abreast.data.sorting import Keys, Sorter
from abreast.data.store import Facts, StoreWriter, scratch_array
from abreast.errors import InputError, more_like_it
from abreast.progress import Progress

MOST_NODES = 2**32 - 2
MOST_KEYS_SORTED_AT_ONCE, SHARE_OF_MEMORY_FOR_KEYS = 2**25, 0.25
HALF = np.uint64(32)


def write_topology(
    pairs: Iterable[NDArray[Any]],
    nodes: int,
    directed: bool,
    writer: StoreWriter,
    progress: Progress,
) -> Facts:
    """Write `offsets`, `neighbors` and `degrees`. A node's neighbours are its edges' sources."""
    if nodes > MOST_NODES:
        raise InputError(f"The graph has {nodes:,} nodes, and the limit is {MOST_NODES:,}.")
    capacity = min(MOST_KEYS_SORTED_AT_ONCE, int(writer.memory * SHARE_OF_MEMORY_FOR_KEYS) // 8)
    sorter, read = Sorter(writer.scratch / "edges", capacity), 0
    sends = scratch_array(writer.scratch, bool, nodes)  # to another node, if directed
    for chunk in pairs:
        sources, targets = chunk.T.astype(np.uint64, order="C")
        sorter.add(_keys(sources, targets))
        if directed:
            sends[sources[sources != targets]] = True
        else:
            sorter.add(_keys(targets, sources))
        read += len(chunk)
        progress.advance("Reading edges", read, 0)
    progress.advance("Reading edges", read, read)
    stored, degrees = _write_lists(sorter, nodes, not directed, writer, progress)
    loops = stored - int(degrees.sum())
    connected = zip(chunks_of(degrees), chunks_of(sends), strict=True)
    return {
        "directed": directed,
        "edges_read": read,
        "edges": stored if directed else (stored + loops) // 2,
        "self_loops": loops,
        "isolated": sum(int(((degree == 0) & ~out).sum()) for degree, out in connected),
    }


def _keys(sources: Keys, targets: Keys) -> Keys:
    """Edges as numbers that sort by target, and then by source with self-loops first."""
    return (targets << HALF) | ((sources + np.uint64(1)) * (sources != targets))


def _write_lists(
    sorter: Sorter, nodes: int, distinct: bool, writer: StoreWriter, progress: Progress
) -> tuple[int, NDArray[np.int32]]:
    """Returns how many neighbours were written, and the degrees."""
    neighbors = writer.array("neighbors", np.int32 if nodes <= 2**31 else np.int64)
    ends = scratch_array(writer.scratch, np.int64, nodes + 1)  # at first, the lists' lengths
    degrees, last, done = scratch_array(writer.scratch, np.int32, nodes), None, 0
    for keys in (keys for part in sorter.in_order() for keys in chunks_of(part)):
        done += len(keys)
        if distinct:
            keys, last = keys[np.append(keys[0] != last, keys[1:] != keys[:-1])], keys[-1]
        if len(keys):
            targets, codes = (keys >> HALF).view(np.int64), keys.astype(np.uint32)
            neighbors.append(np.where(codes, codes - np.uint32(1), targets))
            starts = np.flatnonzero(np.append(True, targets[1:] != targets[:-1]))
            ends[targets[starts] + 1] += np.diff(starts, append=len(keys))
            degrees[targets[starts]] += np.add.reduceat(codes > 0, starts, dtype=np.int32)
        progress.advance("Sorting edges", done, len(sorter))
    writer.write("offsets", np.int64, chunks_of(np.cumsum(ends, out=ends)))
    writer.write("degrees", np.int32, chunks_of(degrees))
    return neighbors.shape[0], degrees


def checked_pairs(edges: Rows, nodes: int) -> Iterator[NDArray[Any]]:
    """Edges given as nodes' indices."""
    if edges.width not in (0, 2):
        raise InputError(f"{edges.name}: has {edges.width} columns.\nGive source,target a line.")
    done, bad_edges, first_problem = 0, 0, ""
    for chunk in edges.chunks():
        bad = not_whole_below(chunk, nodes)
        if not bad.any():
            yield chunk
        else:
            row, column = np.argwhere(bad)[0]
            first_problem = first_problem or (
                f"{edges.place(done + row)}: {('source', 'target')[column]} "
                f"{shown(chunk[row, column])} is not a node"
            )
            bad_edges += int(bad.any(1).sum())
        done += len(chunk)
    if bad_edges:
        raise InputError(
            f"{first_problem}{more_like_it(bad_edges)}.\nThe nodes are 0 to {nodes - 1}. If the "
            "edges count from 1, subtract 1; else add the missing nodes, or remove these edges."
        )
