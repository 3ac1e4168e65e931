"""Seconds a step of OGB's GIN with a virtual node, on one of OGB's molecule sets, beside PyG."""

import argparse
import sys
from functools import partial
from pathlib import Path

import timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="ogbg_molhiv")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    for batch, steps in (32, 50), (256, 15):
        print(f"Batch {batch}")
        ours = ["graphs", given.folder, "--batch-size", batch], steps
        theirs = sys.executable, "pyg_gin.py", [given.folder, batch], steps
        contenders = {
            "Abreast": partial(timing.abreast_step, *ours),
            "PyG": partial(timing.peer_step, *theirs),
        }
        timing.compare(contenders, given.rounds)


if __name__ == "__main__":
    main()
