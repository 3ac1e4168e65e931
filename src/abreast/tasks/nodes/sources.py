"""Finding a graph's parts in a user's files: OGB's node layout, or NumPy arrays."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from abreast.data import arrays, ogb
from abreast.data.arrays import ArrayRows, Rows
from abreast.data.splits import SPLITS
from abreast.errors import InputError

ARRAY_NAMES = ("x", "y", "edge_index", *(f"{split}_idx" for split in SPLITS))
OGB_FILES = {
    "node-feat": "a line of features for each node",
    "node-label": "a class for each node",
    "edge": "source,target on each line",
}
OGB_COUNTS = {"nodes": "num-node-list", "edges": "num-edge-list"}


@dataclass(frozen=True)
class NodeSource:
    features: Rows  # [nodes, width]
    labels: Rows  # [nodes, 1]
    edges: Rows  # [edges, 2] source and target
    splits: dict[str, Rows]  # [nodes in the split, 1]
    stated_counts: dict[str, Rows]  # how many "nodes" and "edges" the files say there are, if so


def source_files(data: Path, reading: object) -> list[Path]:
    if data.is_file():
        return [data]
    if (data / "raw").is_dir():
        return list(_ogb_files(data).values())
    return sorted(path for name in ARRAY_NAMES if (path := data / f"{name}.npy").is_file())


def open_source(data: Path) -> NodeSource:
    if (data / "raw").is_dir():
        return _open_ogb(data)
    if data.is_file() and data.suffix.lower() == ".npz":
        names = arrays.npz_names(data)
        return _open_arrays(data, names, lambda n: (f"{data}, array {n}", arrays.read_npz(data, n)))
    if paths := {path.stem: path for path in data.glob("*.npy")}:
        return _open_arrays(data, paths, lambda n: (str(paths[n]), arrays.open_npy(paths[n])))
    inside = sorted(data.glob("*.npz"))
    hint = f"\nDid you mean {inside[0]}?" if inside else ""
    raise InputError(
        f"{data}: isn't a graph that Abreast can read.\nGive a folder in OGB's layout (raw/ and "
        f"split/), or an .npz file or a folder of .npy files named {', '.join(ARRAY_NAMES)}.{hint}"
    )


def _ogb_files(root: Path) -> dict[str, Path]:
    raw = root / "raw"
    required = {name: ogb.require(raw, name, holds) for name, holds in OGB_FILES.items()}
    counts = {what: path for what, name in OGB_COUNTS.items() if (path := ogb.find(raw, name))}
    return required | counts | ogb.split_files(root)


def _open_ogb(root: Path) -> NodeSource:
    paths = _ogb_files(root)
    return NodeSource(
        features=ogb.CsvRows(paths["node-feat"]),
        labels=ogb.CsvRows(paths["node-label"], blank_rows=True),
        edges=ogb.CsvRows(paths["edge"]),
        splits={split: ogb.CsvRows(paths[split]) for split in SPLITS},
        stated_counts={what: ogb.CsvRows(paths[what]) for what in OGB_COUNTS if what in paths},
    )


def _open_arrays(
    data: Path, present: Collection[str], read: Callable[[str], tuple[str, NDArray[Any]]]
) -> NodeSource:
    if missing := [name for name in ARRAY_NAMES if name not in present]:
        raise InputError(
            f"{data}: has no array named {', '.join(missing)} (it has {', '.join(present)}).\n"
            f"Save these: {', '.join(ARRAY_NAMES)}. A split may be a mask, under that name."
        )
    return NodeSource(
        features=ArrayRows(*read("x")),
        labels=ArrayRows(*read("y")),
        edges=_edge_rows(*read("edge_index")),
        splits={split: _index_rows(*read(f"{split}_idx")) for split in SPLITS},
        stated_counts={},
    )


def _index_rows(name: str, indices: NDArray[Any]) -> Rows:
    """`numpy.where` gives indices as one row."""
    return ArrayRows(name, indices.ravel() if indices.shape[:-1] == (1,) else indices)


def _edge_rows(name: str, edges: NDArray[Any]) -> Rows:
    if edges.ndim != 2 or 2 not in edges.shape:
        raise InputError(
            f"{name}: has shape {list(edges.shape)}.\nGive [2, edges]: sources, then targets."
        )
    return ArrayRows(name, edges.T if len(edges) == 2 else edges, row_word="edge")
