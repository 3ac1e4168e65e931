"""Seconds a default GraphSAGE step, on a synthetic graph of ogbn-products' size, beside DGL."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import timing
from memory import measure

from abreast.tasks.nodes.synthetic import synthetic_graph

PRODUCTS = {
    "nodes": 2_449_029,
    "edges": 61_859_140,
    "features": 100,
    "classes": 47,
    "train": 196_615,
    "valid": 39_323,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="of .npy files; a new one gets the graph (1.5 GB)"
    )
    parser.add_argument(
        "--dgl", metavar="PYTHON", help="the interpreter of an environment with DGL"
    )
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action="store_true", help="measure that on 1 and 2 processes")
    given = parser.parse_args()
    if not given.folder.exists():
        given.folder.mkdir(parents=True)
        for name, array in synthetic_graph(**PRODUCTS).items():
            np.save(given.folder / f"{name}.npy", array)
    arguments = ["nodes", given.folder, "--weight-decay", 5e-4]
    if given.memory:
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder, "store")
            measure("prepare", "nodes", given.folder, "--out", store)
            for count in (1, 2):
                options = "--devices", f"cpu:{count}", "--max-steps", given.steps
                measure("train", "nodes", store, "--out", Path(folder, str(count)), *options)
        return
    contenders = {"Abreast": lambda: timing.abreast_step(arguments, given.steps)}
    if given.dgl:
        peer = given.dgl, "dgl_sage.py", [given.folder], given.steps
        contenders["DGL"] = lambda: timing.peer_step(*peer)
    timing.compare(contenders, given.rounds)


if __name__ == "__main__":
    main()
