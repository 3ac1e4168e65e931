"""Reading a set of graphs in OGB's layout."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data import ogb
from abreast.data.arrays import Cursor, Rows, not_whole_below, shown
from abreast.data.features import finite_features
from abreast.data.headers import is_named
from abreast.data.opening import open_table
from abreast.data.splits import SPLITS, Splits, read_splits
from abreast.data.store import Facts, StoreWriter
from abreast.data.tables import listed
from abreast.errors import InputError, more_like_it
from abreast.progress import Progress
from abreast.tasks.graphs.molecules import ATOM_SIZES, BOND_SIZES, Graphs
from abreast.tasks.graphs.writing import GraphWriter, first_nodes
from abreast.tasks.targets import Labels

EDGES_AND_NODES_PER_CHUNK = 2**19
FILES = ("num-node-list", "num-edge-list", "edge", "node-feat", "edge-feat", "graph-label")
# OGB scores these by average precision, and its other sets by their targets' default metric.
SCORED_BY_AP = {"pcba": (437_929, 128), "muv": (93_087, 17)}


def source_files(root: Path) -> list[Path]:
    found = [ogb.find(root / "raw", name) for name in FILES] + [ogb.find(root / "mapping", "mol")]
    return [path for path in found if path] + sorted(root.glob("split/*/*"))


def write_graphs(root: Path, directed: bool, store: StoreWriter, progress: Progress) -> Facts:
    raw = root / "raw"
    node_counts = _counts(ogb.require(raw, "num-node-list", "each graph's count of nodes"), 1)
    edge_counts = _counts(ogb.require(raw, "num-edge-list", "each graph's count of edges"), 0)
    if len(node_counts) != len(edge_counts) or len(node_counts) == 0:
        raise InputError(
            f"{raw}: num-node-list has {len(node_counts):,} graphs and num-edge-list has "
            f"{len(edge_counts):,}.\nGive each a line for every graph."
        )
    edge_rows = ogb.CsvRows(ogb.require(raw, "edge", "source,target on each line"))
    if edge_rows.width not in (0, 2):
        raise InputError(f"{edge_rows.name}: has {edge_rows.width} columns.\nGive source,target.")
    nodes, edges = int(node_counts.sum()), int(edge_counts.sum())
    node_rows, bond_rows = (ogb.find_rows(raw, name) for name in ("node-feat", "edge-feat"))
    are_molecules = _has_categories(node_rows, ATOM_SIZES) and _has_categories(
        bond_rows, BOND_SIZES
    )
    take_nodes = _features(node_rows, nodes, "nodes", ATOM_SIZES if are_molecules else None)
    take_bonds = _features(bond_rows, edges, "edges", BOND_SIZES if are_molecules else None)
    take_edges = Cursor(edge_rows, edge_rows.chunks(), edges, "edges")
    writer = GraphWriter(store, are_molecules)
    for part in _parts(node_counts + edge_counts):
        counts, first_edge = (node_counts[part], edge_counts[part]), take_edges.taken
        nodes, edges = int(counts[0].sum()), int(counts[1].sum())
        pairs = _checked(take_edges.take(edges).reshape(-1, 2), *counts, edge_rows, first_edge)
        x = take_nodes.take(nodes) if take_nodes else np.ones((nodes, 1))
        e = take_bonds.take(edges) if take_bonds else np.ones((edges, 0))
        graphs = Graphs(*counts, x, pairs, e)
        writer.append(graphs if directed else _with_reverses(graphs))
        progress.advance("Reading graphs", part.stop, len(node_counts))
    notes = [] if node_rows else ["There is no node-feat, so every node has the one feature 1"]
    return writer.facts() | {"notes": notes}


def _counts(path: Path, fewest: int) -> NDArray[np.int64]:
    rows = ogb.CsvRows(path)
    counts = rows.column("count")
    if len(bad := np.flatnonzero(not_whole_below(counts - fewest, 2**31))):
        raise InputError(
            f"{rows.place(bad[0])}: {shown(counts[bad[0]])} is not a possible count"
            f"{more_like_it(len(bad))}.\nGive a whole number of at least {fewest}."
        )
    return counts.astype(np.int64)


def _parts(sizes: NDArray[np.int64]) -> Iterator[slice]:
    starts = np.flatnonzero(np.diff(sizes.cumsum() // EDGES_AND_NODES_PER_CHUNK, prepend=-1))
    return map(slice, starts.tolist(), [*starts[1:].tolist(), len(sizes)])


def _has_categories(rows: Rows | None, sizes: tuple[int, ...]) -> bool:
    """Whether the file starts as OGB's molecules do: this many columns of whole numbers."""
    if rows is None or rows.width != len(sizes):
        return False
    first = np.nan_to_num(next(rows.chunks()))
    return bool((first == first.round()).all())


def _features(
    rows: Rows | None, total: int, what: str, sizes: tuple[int, ...] | None
) -> Cursor | None:
    if rows is None:
        return None
    chunks = _categories(rows, sizes) if sizes else finite_features(rows, Progress())
    return Cursor(rows, chunks, total, what)


def _categories(rows: Rows, sizes: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    done = 0
    for chunk in rows.chunks():
        if (bad := not_whole_below(chunk, np.array(sizes))).any():
            row, column = np.argwhere(bad)[0]
            raise InputError(
                f"{rows.cell(done + row, column)}: {shown(chunk[row, column])} is not one of OGB's "
                f"molecular features.\nUse whole numbers from 0 to {sizes[column] - 1}."
            )
        done += len(chunk)
        yield chunk.astype(np.uint8)


def _checked(
    pairs: NDArray[Any],
    node_counts: NDArray[np.int64],
    edge_counts: NDArray[np.int64],
    rows: Rows,
    first_row: int,
) -> NDArray[np.int64]:
    limits = node_counts.repeat(edge_counts)[:, None]
    if (bad := not_whole_below(pairs, limits)).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"{rows.place(first_row + row)}: {shown(pairs[row, column])} is not a node of this "
            f"edge's graph, which has {limits[row, 0]}.\nCount each graph's nodes from 0."
        )
    return pairs.astype(np.int64)


def _with_reverses(graphs: Graphs) -> Graphs:
    """Follow each edge by its reverse, unless the graph has that already."""
    sources, targets = (graphs.edges + first_nodes(graphs)[:, None]).T
    nodes = len(graphs.node_features)
    lacking = ~np.isin(targets * nodes + sources, sources * nodes + targets)
    kept = np.stack([np.ones_like(lacking), lacking], 1)
    graph_of_edge = np.arange(len(graphs.edge_counts)).repeat(graphs.edge_counts)
    added = np.bincount(graph_of_edge[lacking], minlength=len(graphs.edge_counts))
    return replace(
        graphs,
        edge_counts=graphs.edge_counts + added,
        edges=np.stack([graphs.edges, graphs.edges[:, ::-1]], 1)[kept],
        edge_features=graphs.edge_features.repeat(1 + lacking, 0),
    )


def read_labels(root: Path, graphs: int, wanted: tuple[str, ...] | None) -> tuple[Labels, Splits]:
    path = ogb.require(root / "raw", "graph-label", "a line of labels for each graph")
    rows = ogb.CsvRows(path, blank_rows=True)
    values = ogb.read_labels(rows, graphs, "graphs", np.float32)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(f"{rows.cell(row, column)}: the label isn't finite.\nLeave it blank.")
    names = _target_names(root, rows.width)
    if wanted:
        columns = [_column_named(name, names, root) for name in wanted]
        names, values = [names[column] for column in columns], values[:, columns]
    files = ogb.split_files(root)
    sources = {split: ogb.CsvRows(files[split]) for split in SPLITS}
    labels = Labels(names, values, [None] * len(names))
    return labels, read_splits(sources, labels.any_known, "graph")


def _target_names(root: Path, count: int) -> list[str]:
    if mapping := ogb.find(root / "mapping", "mol"):
        columns = open_table(mapping, "smiles").columns
        names = [name for name in columns if name.lower() not in ("smiles", "mol_id")]
        if len(set(names)) == len(names) == count:
            return names
    return ["label"] if count == 1 else [f"label_{target}" for target in range(count)]


def _column_named(name: str, names: list[str], root: Path) -> int:
    for column, found in enumerate(names):
        if is_named(found, name):
            return column
    raise InputError(
        f'{root}: has no target "{name}". It has {listed(names)}.\nName one with --label-column.'
    )


def official_metric(root: Path, labels: Labels) -> str | None:
    """OGB's metric where it isn't the default. A set is known by its folder's name or its size."""
    name = re.sub(r"^ogbg[-_]mol", "", root.resolve().name.lower())
    return "ap" if name in SCORED_BY_AP or labels.values.shape in SCORED_BY_AP.values() else None
