"""Checking a user's graph and writing it as a store."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data import splits
from abreast.data.arrays import Rows, shown
from abreast.data.features import finite_features
from abreast.data.store import Facts, StoreWriter
from abreast.errors import InputError, counted
from abreast.options import flag
from abreast.progress import Progress
from abreast.tasks import targets
from abreast.tasks.nodes.edge_table import EdgeTable
from abreast.tasks.nodes.labelling import numbered_labels, write_labels
from abreast.tasks.nodes.node_table import NodeTable
from abreast.tasks.nodes.recipe import NodeReading
from abreast.tasks.nodes.sources import NodeSource, open_source, tables_of
from abreast.tasks.nodes.structure import ids_digest, structural_features
from abreast.tasks.nodes.topology import checked_pairs, write_topology

OPTIONS_OF_TABLES = [
    "id_column",
    "label_column",
    "feature_columns",
    "split_column",
    "source_column",
    "target_column",
    "features_like",
]


def convert(
    data: Path,
    reading: NodeReading,
    writer: StoreWriter,
    progress: Progress,
    has_labels: bool = True,
) -> Facts:
    """A graph that is only for prediction needs no labels."""
    if tables := tables_of(data, reading):
        facts = _from_tables(*tables, reading, writer, progress, has_labels)
    else:
        facts = _from_arrays(data, reading, writer, progress, has_labels)
    facts["structural"] = "features" not in writer
    if facts["structural"]:
        facts["ids_digest"] = ids_digest(writer, facts["nodes"])
        _write_features(structural_features(writer, facts["nodes"]), reading, writer, data)
    return facts | {"features": writer.read_back("features").shape[1]}


def _from_tables(
    nodes: Path,
    edges: Path,
    reading: NodeReading,
    writer: StoreWriter,
    progress: Progress,
    has_labels: bool,
) -> Facts:
    table = NodeTable(nodes, reading, has_labels, writer.scratch, progress)
    links = EdgeTable(edges, reading, table.index, table.good, nodes.name)
    facts: Facts = {"nodes": int(table.good.sum())}
    if table.labels:
        labels, given = replace(table.labels, values=table.labels.values[table.good]), None
        if table.assignment is not None:
            given = splits.assigned(table.assignment[table.good])
        facts |= write_labels(labels, given, reading, str(nodes), writer)
    table.write_ids(writer)
    chunks, facts["feature_columns"] = table.features()
    if chunks:
        _write_features(chunks, reading, writer, nodes)
    facts |= write_topology(links.pairs(), facts["nodes"], reading.directed, writer, progress)
    return facts | {"notes": table.notes + links.notes}


def _from_arrays(
    data: Path, reading: NodeReading, writer: StoreWriter, progress: Progress, has_labels: bool
) -> Facts:
    source = open_source(data, writer.scratch)
    for name in OPTIONS_OF_TABLES:
        if getattr(reading, name):
            raise InputError(
                f"{data}: isn't in tables, so {flag(name)} has no effect.\nLeave it out."
            )
    if source.labels is None and (has_labels or source.features is None):
        lack = "labels" if has_labels else "features or labels"
        raise InputError(f"{data}: has no {lack}.\nAdd them: y, or in OGB's layout node-label.")
    if source.features:
        nodes = _write_features(finite_features(source.features, progress), reading, writer, data)
        _check_count(source, "nodes", nodes, source.features)
    elif source.labels:
        nodes = sum(map(len, source.labels.chunks()))
    facts: Facts = {"nodes": nodes, "notes": []}
    if has_labels and source.labels:
        labels = numbered_labels(source.labels, nodes, reading.target_kind, writer)
        given = splits.read_splits(source.splits, labels.any_known, "node")
        facts |= write_labels(labels, given, reading, source.labels.name, writer)
    pairs = checked_pairs(source.edges, nodes)
    facts |= write_topology(pairs, nodes, reading.directed, writer, progress)
    _check_count(source, "edges", facts["edges_read"], source.edges)
    return facts


def _write_features(
    chunks: Iterable[NDArray[Any]], reading: NodeReading, writer: StoreWriter, source: Path
) -> int:
    features, largest = (
        writer.array("features", reading.feature_type),
        np.finfo(reading.feature_type).max,
    )
    extent = 0.0
    for chunk in chunks:
        if (extent := max(extent, chunk.max(initial=0), -chunk.min(initial=0))) > largest:
            row, column = np.argwhere(np.abs(chunk) > largest)[0]
            raise InputError(
                f"{source}: feature {column} of node {features.shape[0] + row} is "
                f"{shown(chunk[row, column])}, beyond {reading.feature_type}.\n"
                "Scale the features down, or pass --feature-type float32."
            )
        features.append(chunk)
    if 0 < extent < np.finfo(reading.feature_type).smallest_normal:
        raise InputError(
            f"{source}: no feature is larger than {extent:g}, which {reading.feature_type} can't "
            "hold well.\nScale the features up, or pass --feature-type float32."
        )
    return features.shape[0]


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


def describe(facts: Facts) -> list[str]:
    kind = "directed" if facts["directed"] else "undirected"
    edges = f"Edges: {facts['edges']:,} {kind} ({counted(facts['self_loops'], 'self-loop')}"
    if merged := facts["edges_read"] - facts["edges"]:
        edges += f"; {merged:,} repeated or reversed ones merged"
    features = counted(facts["features"], "feature")
    if facts["structural"]:
        features = f"no features, so {facts['features']} are made from the edges"
    if "targets" not in facts:
        return [f"Nodes: {facts['nodes']:,}, with {features}", edges + ")", *facts["notes"]]
    how = " at random, by class" * (facts["split_by"] == "random")
    return [
        f"Nodes: {facts['nodes']:,} ({facts['isolated']:,} isolated, {facts['unlabelled']:,} "
        f"unlabelled), with {features}",
        edges + ")",
        targets.describe(facts["targets"]),
        splits.describe_splits(facts["splits"], facts["nodes"], how),
        *facts["notes"],
    ]
