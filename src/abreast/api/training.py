"""Preparing data and training on it."""

import itertools
import platform
from dataclasses import asdict, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from abreast import files
from abreast.api.kinds import kind_named
from abreast.api.run import Run
from abreast.data.store import Store
from abreast.engine.devices import Devices, choose_devices
from abreast.engine.folder import RunFolder
from abreast.engine.launch import launch
from abreast.engine.plan import Plan
from abreast.engine.recipe import TrainingRuntime
from abreast.errors import counted
from abreast.files import AnyPath, as_path
from abreast.options import collect
from abreast.progress import Progress, showing_progress
from abreast.tasks import jobs
from abreast.tasks.nodes.synthetic import synthetic_graph
from abreast.tasks.preparing import prepare_at, store_for
from abreast.version import __version__

DEMO_GRAPH = {"nodes": 20_000, "edges": 100_000, "features": 32, "classes": 8}
DEMO_RECIPE: dict[str, Any] = {"layers": 2, "hidden": 64, "lr": 0.01, "epochs": 10}


def prepare(task: str, data: AnyPath, *, out: AnyPath, quiet: bool = False, **options: Any) -> Path:
    """Convert `data` into a store at `out`, which `train` then takes in its place."""
    kind = kind_named(task)
    reading = kind.reading.take_from(collect([kind.reading], options))
    with showing_progress(quiet) as progress:
        store = prepare_at(kind, as_path(data), reading, as_path(out), progress)
    return store.folder


def describe(store: Path) -> list[str]:
    """What a store holds, in words."""
    opened = Store.open(store)
    return kind_named(opened.task).describe(opened.facts)


def train(
    task: str,
    data: AnyPath,
    *,
    out: AnyPath,
    config: AnyPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Train a model on `data`, into the new folder `out`.

    `options` override those in the TOML file `config`. Raises `InputError` before training for
    data or options that can't be used, and `RunError` if training fails.
    """
    kind, data, run = kind_named(task), as_path(data), RunFolder(as_path(out))
    groups = kind.recipe, kind.reading, TrainingRuntime
    given = collect(groups, options, None if config is None else as_path(config))
    recipe, runtime = kind.recipe.take_from(given), TrainingRuntime.take_from(given)
    devices = choose_devices(runtime)
    run.check_vacant()
    with showing_progress(quiet) as progress:
        store = store_for(kind, data, given, progress)
        for line in kind.describe(store.facts):
            progress.note(line)
        recipe = kind.settle(recipe, store.facts, progress)
        for split in ("valid", "test") if recipe.eval != "none" else ():
            kind.check_scorable(store, recipe, store.facts, split, progress)
        plan = Plan(recipe, store.facts["splits"]["train"]["size"])
        setup = jobs.Setup(kind, store, replace(recipe, epochs=plan.epochs), store.facts)
        _announce(plan, runtime.max_steps, devices, progress)
        run.create(_config(setup, data))
        try:
            summary = launch(partial(jobs.train, setup, run, runtime.max_steps), devices, progress)
        except BaseException:
            if not run.clear_if_unstarted():
                progress.note(f"Stopped. {run.path} has the logs, and any best model so far")
            raise
    run.write_summary({"task": kind.name, **summary})
    return Run(out)


def _announce(plan: Plan, max_steps: int | None, devices: Devices, progress: Progress) -> None:
    length = f"{counted(plan.epochs, 'epoch')} ({counted(plan.total_steps, 'step')})"
    if (last := plan.last_step(max_steps)) < plan.total_steps:
        length = f"the first {counted(last, 'step')} of {length}"
    progress.note(f"Training for {length} on {devices}")
    if plan.recipe.warmup_steps > plan.total_steps:
        progress.note("--warmup-steps is longer than the run, so the rate never reaches --lr")


def _config(setup: jobs.Setup, data: Path) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "numba")}
    return {
        "task": setup.kind.name,
        "recipe": asdict(setup.recipe),
        "data": {
            "location": str(data.resolve()),
            "fingerprint": setup.store.fingerprint,
            "reading": setup.store.reading,
            "facts": setup.store.facts,
        },
        "versions": {"abreast": __version__, "python": platform.python_version(), **libraries},
    }


def demo(*, out: AnyPath | None = None, quiet: bool = False, **runtime: Any) -> Run:
    """Train GraphSAGE on a small synthetic graph, into `out` or the first free `runs/demo*`."""
    collect([TrainingRuntime], runtime)
    if out is None:
        names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
        out = next(path for name in names if not (path := Path("runs", name)).exists())
    data = files.cache_folder("demo") / "synthetic.npz"
    if not data.exists():
        with files.replacing(data) as partial_file, partial_file.open("wb") as file:
            graph = synthetic_graph(**DEMO_GRAPH, train=10_000, valid=5_000)
            np.savez(file, allow_pickle=False, **graph)
    with showing_progress(quiet) as progress:
        progress.note("The demo's graph is synthetic: its scores say nothing about real data")
    return train("nodes", data, out=out, quiet=quiet, **DEMO_RECIPE, **runtime)
