"""From a list of edges to each node's sorted list of neighbours, by way of files."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast import files
from abreast.data.arrays import Rows, not_whole_below, shown
from abreast.data.store import ArrayWriter, Facts, StoreWriter
from abreast.errors import InputError, more_like_it
from abreast.kernels.cpu import adjacency
from abreast.progress import Progress

EDGES_PER_CHUNK = 2**22


def write_topology(
    edges: Rows, nodes: int, directed: bool, writer: StoreWriter, progress: Progress
) -> Facts:
    """Write `offsets`, `neighbors` and `degrees`. A node's neighbours are its edges' sources."""
    spool = ArrayWriter(writer.scratch / "edges.npy", np.int32 if nodes <= 2**31 else np.int64)
    counts, connected = np.zeros(nodes, np.int64), np.zeros(nodes, bool)
    for pairs in _checked_pairs(edges, nodes, spool.dtype, progress):
        spool.append(pairs)
        connected[pairs[pairs[:, 0] != pairs[:, 1]]] = True
        for _, destinations in _directions(pairs, directed):
            adjacency.count_edges(destinations, counts)
    spool.finish()
    offsets = np.concatenate([[0], counts.cumsum()])
    unsorted = _grouped(np.load(spool.path, mmap_mode="r"), offsets, directed, writer, progress)
    stored, loops = _write_lists(unsorted, offsets, directed, writer, progress)
    return {
        "directed": directed,
        "edges_read": spool.shape[0],
        "edges": stored if directed else (stored + loops) // 2,
        "self_loops": loops,
        "isolated": int((~connected).sum()),
    }


def _checked_pairs(
    edges: Rows, nodes: int, dtype: np.dtype[Any], progress: Progress
) -> Iterator[NDArray[Any]]:
    if edges.width not in (0, 2):
        raise InputError(f"{edges.name}: has {edges.width} columns.\nGive source,target a line.")
    done, bad_edges, first_problem = 0, 0, ""
    for chunk in edges.chunks():
        bad = not_whole_below(chunk, nodes)
        if not bad.any():
            yield np.ascontiguousarray(chunk, dtype)
        else:
            row, column = np.argwhere(bad)[0]
            first_problem = first_problem or (
                f"{edges.place(done + row)}: {('source', 'target')[column]} "
                f"{shown(chunk[row, column])} is not a node"
            )
            bad_edges += int(bad.any(1).sum())
        done += len(chunk)
        progress.advance("Reading edges", done, 0)
    if bad_edges:
        raise InputError(
            f"{first_problem}{more_like_it(bad_edges)}.\nThere are features for nodes 0 to "
            f"{nodes - 1}. If the edges count from 1, subtract 1; otherwise add the missing "
            "nodes, or remove these edges."
        )
    progress.advance("Reading edges", done, done)


def _directions(pairs: NDArray[Any], directed: bool) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Sources and destinations of the edges, and unless `directed` of their reverses."""
    sources, destinations = pairs[:, 0].copy(), pairs[:, 1].copy()
    return [(sources, destinations)] + ([] if directed else [(destinations, sources)])


def _grouped(
    pairs: NDArray[Any],
    offsets: NDArray[np.int64],
    directed: bool,
    writer: StoreWriter,
    progress: Progress,
) -> NDArray[Any]:
    """The edges' sources, grouped by destination, in a mapped file."""
    path, length = writer.scratch / "neighbors", max(1, int(offsets[-1]))
    files.reserve(path, length * pairs.itemsize)
    neighbors, cursors = np.asarray(np.memmap(path, pairs.dtype, "r+")), offsets[:-1].copy()
    for start in range(0, len(pairs), EDGES_PER_CHUNK):
        chunk = np.asarray(pairs[start : start + EDGES_PER_CHUNK])
        for sources, destinations in _directions(chunk, directed):
            adjacency.place_edges(sources, destinations, cursors, neighbors)
        progress.advance("Grouping edges", start + len(chunk), len(pairs))
    return neighbors


def _write_lists(
    unsorted: NDArray[Any],
    offsets: NDArray[np.int64],
    directed: bool,
    writer: StoreWriter,
    progress: Progress,
) -> tuple[int, int]:
    """Returns how many neighbours were written, and how many of them are self-loops."""
    out_neighbors = writer.array("neighbors", unsorted.dtype)
    out_offsets, out_degrees = writer.array("offsets", np.int64), writer.array("degrees", np.int32)
    out_offsets.append(np.zeros(1))
    first, nodes, stored, loops = 0, len(offsets) - 1, 0, 0
    while first < nodes:
        fitting = int(np.searchsorted(offsets, offsets[first] + EDGES_PER_CHUNK, "right")) - 1
        stop = min(max(fitting, first + 1), first + EDGES_PER_CHUNK)
        part, bounds = unsorted[offsets[first] : offsets[stop]], offsets[first : stop + 1]
        lists, lengths, degrees = adjacency.tidy_lists(
            part, bounds - bounds[0], first, not directed
        )
        out_neighbors.append(lists)
        out_offsets.append(stored + lengths.cumsum())
        out_degrees.append(degrees)
        first, stored, loops = stop, stored + len(lists), loops + len(lists) - int(degrees.sum())
        progress.advance("Sorting neighbours", first, nodes)
    return stored, loops
