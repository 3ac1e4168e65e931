"""Abreast and its peers in turn, on the same data, model and cores. The graphs are synthetic.

Prints each one's median and range over the rounds, and its ratio to the first one's.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from contenders import HERE, Measured, abreast, peer_python, script

from abreast import prepare
from abreast.tasks.nodes.synthetic import synthetic_graph

SIZES = {  # nodes, edges, features, classes, train, valid
    "products": (2_449_029, 61_859_140, 100, 47, 196_615, 39_323),
    "arxiv": (169_343, 1_166_243, 128, 40, 90_941, 29_799),
}
MEASURES = {
    "step": "seconds a step",
    "lockstep": "seconds a step if each job waited for the other, with nothing exchanged",
    "batch": "seconds a batch, sampling and features alone",
    "inference": "seconds of exact inference for the test nodes",
    "start": "seconds from the command to the end of the first step",
    "memory": "peak GB (PSS)",
    "bare": "seconds a step of the bare network",
    "products": "share of a one-thread step in matrix products",
}
ONE = "--devices", "cpu:1"
Contenders = dict[str, Callable[[], Measured]]


@dataclass(frozen=True)
class Cases:
    work: Path
    data: Path

    def graph(self, size: str) -> Path:
        if not (folder := self.work / size).exists():
            (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
            for name, array in synthetic_graph(*SIZES[size]).items():
                np.save(unfinished / f"{name}.npy", array)
            unfinished.rename(folder)
        return folder

    def nodes(self, size: str, *options: object) -> list[object]:
        store = prepare("nodes", self.graph(size), out=self.work / f"{size}-store", quiet=True)
        return ["nodes", store, "--weight-decay", 5e-4, *options]

    def molecules(self, *options: object) -> list[object]:
        return ["graphs", self.data / "ogbg_molhiv", *options]

    def detector(self, *options: object) -> list[object]:
        cfg, weights = "darknet/cfg/yolo-fastest-1.1.cfg", "darknet/yolo-fastest-1.1.weights"
        network = "--cfg", self.data / cfg, "--weights", self.data / weights
        return ["detector", self.data / "bccd", *network, *options]

    def dgl(self, size: str, model: str, loader: str, steps: int) -> list[object]:
        python = peer_python(self.work, "dgl")
        return [python, HERE / "peers/dgl_nodes.py", self.graph(size), model, loader, steps]

    def both_loaders(self, size: str, model: str, steps: int) -> Contenders:
        commands = {
            f"DGL {name}": self.dgl(size, model, name, steps) for name in ("classic", "graphbolt")
        }
        return also_tuned(commands)

    def sage(self) -> Contenders:
        ours = partial(abreast, self.nodes("products", *ONE), 20, ["batch", "products"])
        return {"Abreast": ours} | self.both_loaders("products", "sage", 6)

    def sage_pyg(self) -> Contenders:
        pyg = [
            peer_python(self.work, "pyg"),
            HERE / "peers/pyg_nodes.py",
            self.graph("products"),
            3,
        ]
        return {
            "Abreast": partial(abreast, self.nodes("products", *ONE), 20, ["batch"])
        } | also_tuned({"PyG": pyg})

    def labor(self) -> Contenders:
        ours = partial(abreast, self.nodes("products", *ONE, "--sampler", "labor"), 20, ["batch"])
        return {"Abreast": ours} | also_tuned({"DGL": self.dgl("products", "sage", "labor", 8)})

    def memory(self) -> Contenders:
        ours = partial(abreast, self.nodes("products", *ONE), 20, memory=True)
        theirs = partial(script, self.dgl("products", "sage", "classic", 5), memory=True)
        return {"Abreast": ours, "DGL classic": theirs}

    def arxiv(self, model: str, *options: object) -> Contenders:
        ours = partial(
            abreast, self.nodes("arxiv", *ONE, "--model", model, *options), 20, ["products"]
        )
        return {"Abreast": ours} | self.both_loaders("arxiv", model, 6)

    def inference(self) -> Contenders:
        ours = partial(abreast, self.nodes("arxiv", *ONE), 1, ["inference"])
        theirs = also_tuned({"DGL": self.dgl("arxiv", "sage", "classic", 0)})
        return {"Abreast": lambda: {"inference": ours()["inference"]}} | theirs

    def gin(self, batch: int, steps: int) -> Contenders:
        ours = partial(abreast, self.molecules(*ONE, "--batch-size", batch), steps, ["products"])
        pyg = [sys.executable, HERE / "peers/pyg_gin.py", self.data / "ogbg_molhiv", batch, steps]
        return {"Abreast": ours} | also_tuned({"PyG": pyg})

    def yolo(self) -> Contenders:
        return {"Abreast": partial(abreast, self.detector(*ONE), 20, ["bare", "products"])}


def also_tuned(commands: dict[str, list[object]]) -> Contenders:
    return {
        name + ", tuned malloc" * tuned: partial(script, command, tuned)
        for name, command in commands.items()
        for tuned in (False, True)
    }


def pair(arguments: list[object], batch: int, steps: int, *micro_batches: int) -> Contenders:
    """Two connected processes, beside two jobs on half the batch that exchange nothing."""
    arguments = [*arguments, "--threads", 1, "--batch-size"]
    found = {"unconnected": partial(abreast, [*arguments, batch // 2, *ONE], steps, jobs=2)}
    for count in micro_batches:
        connected = [*arguments, batch, "--devices", "cpu:2", "--micro-batches", count]
        found[f"connected, --micro-batches {count}"] = partial(abreast, connected, steps)
    return found


def compare(contenders: Contenders, rounds: int) -> None:
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, run in contenders.items():
            for measure, value in run().items():
                found[measure][name].append(value)
    for measure in (measure for measure in MEASURES if next(iter(contenders)) in found[measure]):
        print(f"  {MEASURES[measure]}")
        first = statistics.median(next(iter(found[measure].values())))
        for name, values in found[measure].items():
            median, spread = statistics.median(values), f"({min(values):.3f} to {max(values):.3f})"
            print(f"    {name:32} {median:7.3f} {spread:20} {median / first:5.2f}x", flush=True)


CASES: dict[str, Callable[[Cases], Contenders]] = {
    "sage": Cases.sage,
    "sage-pyg": Cases.sage_pyg,
    "labor": Cases.labor,
    "memory": Cases.memory,
    "gcn": lambda cases: cases.arxiv("gcn"),
    "gat": lambda cases: cases.arxiv("gat", "--heads", 4),
    "inference": Cases.inference,
    "gin-32": lambda cases: cases.gin(32, 50),
    "gin-256": lambda cases: cases.gin(256, 10),
    "yolo": Cases.yolo,
    "pair-sage": lambda cases: pair(cases.nodes("products"), 1024, 20, 1),
    "pair-gin": lambda cases: pair(cases.molecules(), 256, 20, 2),
    "pair-yolo": lambda cases: pair(cases.detector(), 8, 20, 2, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"among {', '.join(CASES)}")
    parser.add_argument("--work", type=Path, required=True, help="for peers and graphs: 12 GB")
    parser.add_argument("--data", type=Path, default=Path(), help="has ogbg_molhiv, bccd, darknet")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    for name in given.cases or CASES:
        if ("gin" in name or "yolo" in name) and not (given.data / "ogbg_molhiv").is_dir():
            print(f"{name}: skipped, because --data has no ogbg_molhiv/, bccd/ and darknet/")
            continue
        print(name, flush=True)
        compare(CASES[name](Cases(given.work, given.data)), given.rounds)


if __name__ == "__main__":
    main()
