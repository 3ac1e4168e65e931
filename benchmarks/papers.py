"""Time and private memory on a synthetic graph in ogbn-papers100M's layout, at part of its size."""

import argparse
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from memory import measure

NODES, EDGES, FEATURES, CLASSES = 111_059_956, 1_615_685_872, 128, 172
SPLITS = {"train": 1_207_179, "valid": 125_265, "test": 214_338}
CHUNK = 2**18


def write_array(
    archive: zipfile.ZipFile,
    name: str,
    dtype: str,
    shape: tuple[int, ...],
    parts: Iterable[np.ndarray],
) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        for part in parts:
            member.write(part.astype(dtype).tobytes())


def edge_ends(nodes: int, edges: int, end: int) -> Iterator[np.ndarray]:
    """Early nodes are cited most, and most edges join nodes of one class, `node % CLASSES`."""
    for first in range(0, edges, CHUNK):
        random, count = np.random.default_rng(first), min(CHUNK, edges - first)
        sources = random.integers(nodes, size=count)
        rounds = (random.random(count) ** 2 * (nodes // CLASSES)).astype(np.int64)
        classes = np.where(random.random(count) < 0.7, sources, random.integers(nodes, size=count))
        yield (sources, rounds * CLASSES + classes % CLASSES)[end]


def features(nodes: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.15, (CLASSES, FEATURES)).astype(np.float32)
    for first in range(0, nodes, CHUNK):
        ids = np.arange(first, min(nodes, first + CHUNK))
        yield centres[ids % CLASSES] + random.standard_normal((len(ids), FEATURES), np.float32)


def write_graph(root: Path, fraction: float) -> None:
    nodes, edges = round(NODES * fraction), round(EDGES * fraction)
    for folder in ("raw", "split/time"):
        (root / folder).mkdir(parents=True)
    with zipfile.ZipFile(root / "raw/data.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        ends = (part for end in (0, 1) for part in edge_ends(nodes, edges, end))
        write_array(file, "edge_index", "<i8", (2, edges), ends)
        write_array(file, "node_feat", "<f4", (nodes, FEATURES), features(nodes))
        write_array(file, "node_year", "<i8", (nodes, 1), [np.full(nodes, 2000)])
        write_array(file, "num_nodes_list", "<i8", (1,), [np.array([nodes])])
        write_array(file, "num_edges_list", "<i8", (1,), [np.array([edges])])
    labels, order = np.full((nodes, 1), np.nan), np.random.default_rng(1).permutation(nodes)
    for split, size in SPLITS.items():
        ids, order = np.split(order, [round(size * fraction)])
        labels[ids, 0] = ids % CLASSES
        np.savetxt(root / f"split/time/{split}.csv.gz", ids, fmt="%d")
    np.savez_compressed(root / "raw/node-label.npz", node_label=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one gets the graph")
    parser.add_argument("--fraction", type=float, default=0.1, help="of the size; 0.1 takes 6 GB")
    given = parser.parse_args()
    if not given.folder.exists():
        write_graph(given.folder, given.fraction)
    with tempfile.TemporaryDirectory(dir=given.folder.parent) as folder:
        store, run = Path(folder, "store"), Path(folder, "run")
        measure("prepare", "nodes", given.folder, "--out", store, "--memory-limit", "2GB")
        print(f"== store: {sum(path.stat().st_size for path in store.iterdir()) / 1e9:.2f} GB")
        measure("train", "nodes", store, "--out", run, "--devices", 2, "--epochs", 1)


if __name__ == "__main__":
    main()
