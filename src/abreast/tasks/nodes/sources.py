"""Finding a graph's parts in a user's files: tables, NumPy arrays, or OGB's node layouts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from abreast.data import ogb, sparse
from abreast.data.arrays import ArrayRows, Rows, open_npy
from abreast.data.npz import NpzRows, npz_names
from abreast.data.splits import SPLITS
from abreast.errors import InputError
from abreast.tasks.nodes.recipe import NodeReading

SPLIT_NAMES = {
    split: [f"{word}_{form}" for word in words for form in ("idx", "mask")]
    for split, words in zip(SPLITS, (["train"], ["valid", "val"], ["test"]), strict=True)
}
ARRAY_NAMES = ["x", "y", "edge_index", *(name for names in SPLIT_NAMES.values() for name in names)]
TABLE_ENDINGS = ("csv", "tsv", "txt", "tab", "parquet", "pq", "edgelist")
OGB_COUNTS = {"nodes": "num-node-list", "edges": "num-edge-list"}
Array = ArrayRows | NpzRows


@dataclass(frozen=True)
class NodeSource:
    """A graph whose nodes are numbered from 0."""

    features: Rows | None  # [nodes, width]
    labels: Rows | None  # [nodes, targets]
    edges: Rows  # [edges, 2] source and target
    splits: dict[str, Rows]  # [nodes in the split, 1]; all three or none
    stated_counts: dict[str, Rows] = field(default_factory=dict)  # of "nodes" and "edges", if any


def tables_of(data: Path, reading: NodeReading) -> tuple[Path, Path] | None:
    """The tables of nodes and of edges, if that is the form of the data."""
    found = {"nodes": reading.nodes, "edges": reading.edges}
    paths = [Path(given) if given else _table_in(data, name) for name, given in found.items()]
    if not any(paths):
        return None
    for name, path in zip(found, paths, strict=True):
        if path is None:
            raise InputError(f"{data}: comes without a table of {name}.\nName one with --{name}.")
        if not path.is_file():
            raise InputError(f"{path}: no such file.\nCheck the path after --{name}.")
    return Path(paths[0] or ""), Path(paths[1] or "")


def _table_in(folder: Path, name: str) -> Path | None:
    names = {f"{name}.{ending}{gz}" for ending in TABLE_ENDINGS for gz in ("", ".gz")}
    found = sorted(path for path in folder.glob("*") if path.name.lower() in names)
    if len(found) > 1:
        raise InputError(
            f"{folder}: has both {found[0].name} and {found[1].name}.\nName one with --{name}."
        )
    return found[0] if found else None


def source_files(data: Path, reading: NodeReading) -> list[Path]:
    if tables := tables_of(data, reading):
        return list(tables)
    if data.is_file():
        return [data]
    if (data / "raw").is_dir():
        return sorted(path for part in ("raw/*", "split/*/*") for path in data.glob(part))
    return sorted([*data.glob("*.npy"), *data.glob("*.npz")])


def open_source(data: Path, scratch: Path) -> NodeSource:
    if (data / "raw" / "data.npz").is_file():
        return _open_binary_ogb(data, scratch)
    if (data / "raw").is_dir():
        return _open_ogb(data)
    if paths := {path.stem: path for path in data.glob("*.npy")}:
        return _open_arrays(data, paths, lambda n: ArrayRows(str(paths[n]), open_npy(paths[n])))
    inside = (
        [data] if data.suffix.lower() == ".npz" and data.is_file() else list(data.glob("*.npz"))
    )
    if len(inside) != 1:
        raise InputError(
            f"{data}: isn't a graph that Abreast can read.\nGive --nodes and --edges tables, or a "
            "folder with nodes.csv and edges.csv, one .npz file, .npy files, or OGB's layout."
        )
    names = npz_names(inside[0])
    opener = _open_sparse if _sparse_parts("adj", names) else _open_arrays
    return opener(inside[0], names, lambda name: NpzRows(inside[0], name, scratch))


def _ogb_splits(root: Path) -> dict[str, Rows]:
    paths = ogb.split_files(root) if (root / "split").exists() else {}
    return {split: ogb.CsvRows(path) for split, path in paths.items()}


def _open_ogb(root: Path) -> NodeSource:
    raw, labels = root / "raw", ogb.find(root / "raw", "node-label")
    return NodeSource(
        features=ogb.find_rows(raw, "node-feat"),
        labels=ogb.CsvRows(labels, blank_rows=True) if labels else None,
        edges=ogb.CsvRows(ogb.require(raw, "edge", "source,target on each line")),
        splits=_ogb_splits(root),
        stated_counts={
            w: rows for w, name in OGB_COUNTS.items() if (rows := ogb.find_rows(raw, name))
        },
    )


def _open_binary_ogb(root: Path, scratch: Path) -> NodeSource:
    path, labels = root / "raw" / "data.npz", root / "raw" / "node-label.npz"
    names, counts = npz_names(path), {"nodes": "num_nodes_list", "edges": "num_edges_list"}
    return NodeSource(
        features=NpzRows(path, "node_feat", scratch) if "node_feat" in names else None,
        labels=NpzRows(labels, "node_label", scratch) if labels.exists() else None,
        edges=_edge_rows(NpzRows(path, "edge_index", scratch)),
        splits=_ogb_splits(root),
        stated_counts={
            w: NpzRows(path, name, scratch) for w, name in counts.items() if name in names
        },
    )


def _open_arrays(data: Path, present: Collection[str], read: Callable[[str], Array]) -> NodeSource:
    known = [name for name in ARRAY_NAMES if name in present]
    # An array under another name is more likely misnamed than meant to be left out.
    needed = ["edge_index"] + ["x"] * (len(known) < len(present))
    if missing := [name for name in needed if name not in present]:
        raise InputError(
            f"{data}: has no array named {missing[0]} (it has {', '.join(present)}).\n"
            "Save x, y and edge_index, and for a split train_idx, valid_idx and test_idx."
        )
    features, labels = (read(name) if name in present else None for name in "xy")
    return NodeSource(
        features, labels, _edge_rows(read("edge_index")), _splits(data, present, read)
    )


def _sparse_parts(matrix: str, present: Collection[str]) -> list[str]:
    for prefix in (f"{matrix}_", f"{matrix}_matrix."):
        if all(prefix + part in present for part in sparse.PARTS):
            return [prefix + part for part in sparse.PARTS]
    return []


def _open_sparse(data: Path, present: Collection[str], read: Callable[[str], Array]) -> NodeSource:
    features: Rows | None = read("attr_matrix") if "attr_matrix" in present else None
    if parts := _sparse_parts("attr", present):
        features = sparse.SparseRows(f"{data}, matrix attr", *map(read, parts))
    edges = sparse.SparseEdges(f"{data}, matrix adj", *map(read, _sparse_parts("adj", present)))
    labels = read("labels") if "labels" in present else None
    return NodeSource(features, labels, edges, _splits(data, present, read))


def _splits(data: Path, present: Collection[str], read: Callable[[str], Array]) -> dict[str, Rows]:
    found = {s: read(name) for s, names in SPLIT_NAMES.items() for name in names if name in present}
    if found and (missing := [split for split in SPLITS if split not in found]):
        raise InputError(
            f"{data}: has no array named {missing[0]}_idx.\n"
            "Save all three splits, or none to have them drawn at random."
        )
    for rows in found.values():
        if rows.shape[:-1] == (1,):  # as numpy.where gives them
            rows.transpose("row")
    return dict(found)


def _edge_rows(edges: Array) -> Rows:
    if len(edges.shape) != 2 or 2 not in edges.shape:
        raise InputError(
            f"{edges.name}: has shape {list(edges.shape)}.\nGive [2, edges]: sources, then targets."
        )
    if edges.shape[0] == 2:
        edges.transpose("edge")
    return edges
