"""Images a second that one core decodes and augments, with no training: what feeds a GPU."""

import argparse
import statistics
import time
from pathlib import Path

import torch

from abreast.engine.plan import Plan
from abreast.progress import Progress
from abreast.tasks.detector.task import DETECTOR
from abreast.tasks.preparing import store_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for `abreast train detector`")
    parser.add_argument("--image-sizes", type=int, nargs="+", default=[320, 416, 608])
    given = parser.parse_args()
    torch.set_num_threads(1)
    store = store_for(DETECTOR, given.data, {}, Progress())
    for size in given.image_sizes:
        options = {"image_size": size}
        recipe = DETECTOR.recipe.take_from(
            DETECTOR.defaults(options, store.facts, Progress()) | options
        )
        task, rates = DETECTOR.open(store, recipe, store.facts, torch.device("cpu")), []
        for step in Plan(recipe, task.train_size).steps(100):
            started = time.perf_counter()
            task.load(step.ids, step.key, step.number)
            rates.append(len(step.ids) / (time.perf_counter() - started))
        print(f"{size}x{size}: {statistics.harmonic_mean(rates):.0f} images a second on one core")


if __name__ == "__main__":
    main()
