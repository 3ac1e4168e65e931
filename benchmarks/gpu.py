"""Seconds a step on CUDA, for each task, precision and --data-on. All data is synthetic."""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import abreast
from abreast.tasks.nodes.synthetic import synthetic_graph

WARM_UP = 20
RINGS = ["c1ccccc1", "C1CCNCC1", "c1ccncc1", "C1CCOC1", "c1ccsc1"]


def graph(folder: Path, nodes: int) -> Path:
    """With ogbn-products' mean degree, features and classes."""
    arrays = synthetic_graph(nodes, 25 * nodes, 100, 47, train=nodes // 2, valid=nodes // 10)
    np.savez(folder / "graph.npz", **arrays)
    return folder / "graph.npz"


def molecules(folder: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    rows = [f"{'C'.join(random.choice(RINGS, 4))},{row % 2}\n" for row in range(count)]
    (folder / "molecules.csv").write_text("smiles,label\n" + "".join(rows))
    return folder / "molecules.csv"


def images(folder: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for index in range(count):
        blotches = Image.fromarray(random.integers(256, size=(30, 40, 3), dtype=np.uint8))
        blotches.resize((640, 480)).save(folder / "images" / f"{index}.jpg")
        (folder / "labels" / f"{index}.txt").write_text(f"{index % 2} 0.5 0.5 0.3 0.4\n")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=100)
    given = parser.parse_args()
    if not torch.cuda.is_available() and not given.devices.startswith("cpu"):
        print("Skipped: this needs a CUDA device.")
        return
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["ABREAST_CACHE"] = Path(name), name
        data = {
            "nodes": graph(folder, given.nodes),
            "graphs": molecules(folder, 8000),
            "detector": images(folder, 200),
        }
        cases = [("nodes", {"data_on": place}) for place in ("gpu", "pinned", "host")]
        cases += [("nodes", {"model": "gcn"}), ("nodes", {"model": "gat", "heads": 4})]
        cases += [("nodes", {"precision": "fp16"})]
        for precision in ("fp32", "fp16"):
            cases += [("graphs", {"batch_size": 256, "split_by": "random", "precision": precision})]
            cases += [("detector", {"batch_size": 16, "precision": precision})]
        common = {"devices": given.devices, "eval": "none", "epochs": 1000, "quiet": True}
        for index, (task, options) in enumerate(cases):
            out, steps = folder / f"run{index}", WARM_UP + given.steps
            abreast.train(task, data[task], out=out, max_steps=steps, **common, **options)
            lines = list(map(json.loads, (out / "steps.jsonl").read_text().splitlines()))[WARM_UP:]
            seconds, waiting = (
                statistics.mean(line[key] for line in lines) for key in ("seconds", "wait_seconds")
            )
            print(f"{task:9}{seconds:.4f} s a step, {waiting / seconds:4.0%} for data  {options}")


if __name__ == "__main__":
    main()
