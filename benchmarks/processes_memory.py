"""Private memory of a short run with its evaluation, on one process and on two. Linux only."""

import argparse
import tempfile
from pathlib import Path

from memory import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="such as the products-store of `make bench`")
    store = parser.parse_args().store
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as run:
            measure(
                "train",
                "nodes",
                store,
                "--out",
                run,
                "--devices",
                f"cpu:{count}",
                "--max-steps",
                20,
            )


if __name__ == "__main__":
    main()
