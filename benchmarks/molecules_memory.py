"""Peak private memory of each process, on a synthetic set of ogbg-molpcba's size. Linux only."""

import argparse
import gzip
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from memory import measure
from pyarrow import csv

from abreast.tasks.graphs.molecules import ATOM_SIZES, BOND_SIZES

GRAPHS, TASKS, MISSING = 437_929, 128, 0.6
FRAGMENTS = ["C", "CC", "N", "O", "C(=O)", "C(F)", "c1ccc(cc1)", "C1CCN(CC1)", "c1cnc(s1)"]


def save(path: Path, rows: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {str(i): pa.array(c, from_pandas=True) for i, c in enumerate(np.atleast_2d(rows.T))}
    with gzip.open(path, "wb", compresslevel=1) as file:
        csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False))


def write_folder(root: Path, labels: np.ndarray, random: np.random.Generator) -> None:
    """Rings of 26 random atoms on average, which is molpcba's size."""
    sizes = random.integers(12, 41, GRAPHS)
    atoms = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    splits = np.split(random.permutation(GRAPHS), [350_343, 394_136])
    tables = {
        "raw/num-node-list": sizes,
        "raw/num-edge-list": sizes,
        "raw/edge": np.stack([atoms, (atoms + 1) % sizes.repeat(sizes)], 1),
        "raw/node-feat": random.integers(np.minimum(ATOM_SIZES, 2), size=(len(atoms), 9)),
        "raw/edge-feat": random.integers(np.minimum(BOND_SIZES, 2), size=(len(atoms), 3)),
        "raw/graph-label": labels,
        **dict(zip((f"split/random/{s}" for s in ("train", "valid", "test")), splits, strict=True)),
    }
    for name, rows in tables.items():
        save(root / f"{name}.csv.gz", rows)


def write_table(path: Path, labels: np.ndarray, random: np.random.Generator) -> None:
    """Chains of random fragments, also of about 26 atoms."""
    smiles = ["".join(chain) for chain in random.choice(FRAGMENTS, (GRAPHS, 9))]
    tasks = {f"task{i}": pa.array(column, from_pandas=True) for i, column in enumerate(labels.T)}
    csv.write_csv(pa.table({"smiles": smiles, **tasks}), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["folder", "table"], help="OGB's layout, or SMILES in CSV")
    parser.add_argument("--steps", type=int, default=100)
    given, random = parser.parse_args(), np.random.default_rng(0)
    labels = (random.random((GRAPHS, TASKS)) < 0.02).astype(np.float32)
    labels[random.random(labels.shape) < MISSING] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        data, store, run = (Path(folder, name) for name in ("data", "store", "run"))
        (write_folder if given.form == "folder" else write_table)(data, labels, random)
        measure("prepare", "graphs", data, "--out", store)
        measure("train", "graphs", store, "--out", run, "--devices", 2, "--max-steps", given.steps)


if __name__ == "__main__":
    main()
