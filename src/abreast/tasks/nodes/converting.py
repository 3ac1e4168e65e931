"""Checking a user's graph and writing it as a store."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from abreast.data import ogb
from abreast.data.arrays import Rows, not_whole_below, shown
from abreast.data.features import finite_features
from abreast.data.splits import count_splits, describe_splits, read_splits
from abreast.data.store import Facts, StoreWriter
from abreast.errors import InputError, more_like_it
from abreast.progress import Progress
from abreast.tasks.nodes.recipe import NodeReading
from abreast.tasks.nodes.sources import NodeSource, open_source
from abreast.tasks.nodes.topology import write_topology

UNLABELLED = -1


def convert(data: Path, reading: NodeReading, writer: StoreWriter, progress: Progress) -> Facts:
    source = open_source(data)
    features = finite_features(source.features, progress)
    nodes, width = writer.write("features", np.float32, features)
    _check_count(source, "nodes", nodes, source.features)
    labels = _read_labels(source.labels, nodes)
    labelled = labels != UNLABELLED
    writer.write("labels", np.int64, [labels])
    splits = read_splits(source.splits, labelled, "node")
    for split, ids in splits.items():
        writer.write(split, np.int64, [ids])
    topology = write_topology(source.edges, nodes, reading.directed, writer, progress)
    _check_count(source, "edges", topology["edges_read"], source.edges)
    return {
        "nodes": nodes,
        "features": width,
        **topology,
        "unlabelled": int((~labelled).sum()),
        "classes": np.unique(labels[labelled]).tolist(),
        "splits": count_splits(splits, labelled),
    }


def describe(facts: Facts) -> list[str]:
    kind = "directed" if facts["directed"] else "undirected"
    edges = f"Edges: {facts['edges']:,} {kind} ({facts['self_loops']:,} self-loops"
    if merged := facts["edges_read"] - facts["edges"]:
        edges += f"; {merged:,} repeated or reversed ones merged"
    classes = f"{len(facts['classes']):,} classes"
    if facts["classes"][-1] >= len(facts["classes"]):  # a stray one may be meant as "no label"
        classes += f" (numbered from {facts['classes'][0]} to {facts['classes'][-1]})"
    return [
        f"Nodes: {facts['nodes']:,} ({facts['isolated']:,} isolated, {facts['unlabelled']:,} "
        f"unlabelled), with {facts['features']:,} features and {classes}",
        edges + ")",
        describe_splits(facts["splits"], facts["nodes"]),
    ]


def _check_count(source: NodeSource, what: str, found: int, found_in: Rows) -> None:
    if what not in source.stated_counts:
        return
    rows = source.stated_counts[what]
    counts = rows.column("count")
    if len(counts) != 1:
        raise InputError(
            f"{rows.name}: lists {len(counts):,} graphs.\nNode classification takes one graph."
        )
    if counts[0] != found:
        raise InputError(
            f"{found_in.name}: has {found:,} {what}, but {rows.name} says {shown(counts[0])}.\n"
            "Check that the file is whole, or correct the count."
        )


def _read_labels(rows: Rows, nodes: int) -> NDArray[np.int64]:
    table = ogb.read_labels(rows, nodes, "nodes with features (one a row)", np.float64)
    if rows.width != 1:
        raise InputError(
            f"{rows.name}: has {rows.width} columns.\n"
            "Give one class for each node; of one-hot rows, take the argmax."
        )
    values = table[:, 0]
    unknown = np.isnan(values) | (values == UNLABELLED)
    if len(bad := np.flatnonzero(not_whole_below(values, 2**53) & ~unknown)):
        raise InputError(
            f"{rows.place(bad[0])}: {shown(values[bad[0]])} is not a class"
            f"{more_like_it(len(bad))}.\nUse whole numbers from 0, and NaN or -1 for no label."
        )
    if len(np.unique(values[~unknown])) < 2:
        raise InputError(
            f"{rows.name}: has fewer than two classes.\n"
            "Label nodes of at least two, numbered from 0: -1 means no label."
        )
    return np.where(unknown, UNLABELLED, values).astype(np.int64)
