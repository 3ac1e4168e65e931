"""Preparing data and training on it."""

import json
import platform
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from abreast import files
from abreast.api import own_data
from abreast.api.kinds import kind_named
from abreast.api.run import Run
from abreast.api.supervising import supervise
from abreast.data.store import Store
from abreast.engine.cluster import membership
from abreast.engine.devices import choose_devices
from abreast.engine.folder import CONFIG, RunFolder
from abreast.engine.journal import Request
from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe, TrainingRuntime
from abreast.errors import InputError
from abreast.files import AnyPath, as_path
from abreast.options import collect, flag
from abreast.progress import Progress, showing_progress
from abreast.report import write_report
from abreast.tasks import jobs
from abreast.tasks.kind import Given, Kind
from abreast.tasks.nodes.synthetic import synthetic_graph
from abreast.tasks.preparing import path_of, prepare_at, store_for
from abreast.tasks.resuming import Resuming
from abreast.version import __version__
from abreast.world import World

DEMO_GRAPH = {"nodes": 20_000, "edges": 100_000, "features": 32, "classes": 8}
DEMO_RECIPE: dict[str, Any] = {"layers": 2, "hidden": 64, "lr": 0.01, "epochs": 10}


def prepare(
    task: str, data: Any = None, *, out: AnyPath, quiet: bool = False, **options: Any
) -> Path:
    """Convert `data` into a store at `out`, which `train` then takes in its place."""
    kind = kind_named(task)
    given = collect([kind.reading], options)
    reading = kind.reading.take_from(given)
    with showing_progress(quiet) as progress:
        data = _required(kind, data, given, progress)
        return prepare_at(kind, data, reading, as_path(out), progress).folder


def _required(kind: Kind, data: Any, given: Given, progress: Progress) -> Path:
    if path := path_of(kind, data, given, progress):
        return path
    other = f", or pass {flag(kind.data_option)}" if kind.data_option else ""
    raise InputError(f"There is no data.\nName it after the task{other}.")


def describe(store: Path) -> list[str]:
    """What a store holds, in words."""
    opened = Store.open(store)
    return kind_named(opened.task).describe(opened.facts)


def train(
    task: str,
    data: Any = None,
    *,
    out: AnyPath,
    config: AnyPath | None = None,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Train a model on `data`, into the new folder `out`.

    `data` is a path, the name of an OGB data set or, for nodes, a PyG `Data` or a dict of arrays.
    `options` override those in the TOML file `config`. Raises `InputError` before training for
    data or options that can't be used, and `RunError` if training fails.
    """
    kind, run = kind_named(task), RunFolder(as_path(out))
    groups = kind.recipe, kind.reading, TrainingRuntime
    given = collect(groups, options, None if config is None else as_path(config))
    (kind.check_options or kind.recipe.take_from)(given)
    runtime = TrainingRuntime.take_from(given)
    devices = choose_devices(runtime)
    with showing_progress(quiet) as progress, membership(devices) as world:
        if not world:  # torchrun repeats its command after a failure
            run.check_vacant()
        data = _required(kind, data, given, progress)
        store = store_for(kind, data, given, progress)
        for line in kind.describe(store.facts):
            progress.note(line)
        recipe = kind.recipe.take_from(kind.defaults(given, store.facts, progress) | given)
        recipe = kind.settle(recipe, store.facts, progress)
        for split in ("valid", "test") if recipe.eval != "none" else ():
            kind.check_scorable(store, recipe, store.facts, split, progress)
        recipe = replace(recipe, epochs=Plan(recipe, store.facts["splits"]["train"]["size"]).epochs)
        setup = jobs.Setup(kind, store, recipe, store.facts, devices.data_on)
        recorded = new_config(kind.name, recipe, own_data.record(store, data))
        supervise(setup, Request(run, recorded, continues=bool(world)), given, progress)
    return Run(out, model=given.get("model"))


def resume(
    run: AnyPath, data: Any = None, *, model: Any = None, quiet: bool = False, **options: Any
) -> Run:
    """Go on from the run's newest sound checkpoint, on any devices.

    `epochs` gives it a new length. `data` is where the training data is now, if it has moved.
    `model` is the run's own factory again, if that can't be imported.
    """
    folder, given = RunFolder(as_path(run)), collect([Resuming, TrainingRuntime], options)
    devices = choose_devices(TrainingRuntime.take_from(given))
    with showing_progress(quiet) as progress, membership(devices) as world:
        config = _any_machines_config(folder, world)
        kind = kind_named(config["task"])
        moved = collect([kind.reading], {name: given.get(name) for name in Resuming.PLACES})
        data = path_of(kind, data, moved, progress)
        store, config["data"] = own_data.find(
            kind, config["data"], folder.path, progress, data, moved
        )
        config["versions"], recipe = (
            _versions(),
            kind.recipe.take_from(config["recipe"] | ({"model": model} if model else {})),
        )
        setup = jobs.Setup(kind, store, recipe, config["data"]["facts"], devices.data_on)
        request = Request(folder, config, continues=True, epochs=given.get("epochs"))
        supervise(setup, request, config.get("runtime", {}) | given, progress)
    return Run(run, model=model)


def _any_machines_config(run: RunFolder, world: World | None) -> dict[str, Any]:
    """A machine that is new to the run has no folder yet."""
    own = json.dumps(run.config()) if (run.path / CONFIG).exists() else ""
    found = own if world is None else next(filter(None, [own, *world.texts(own)]), "")
    return json.loads(found) if found else run.config()


def new_config(task: str, recipe: Recipe, data: dict[str, Any]) -> dict[str, Any]:
    config = {"task": task, "recipe": asdict(recipe), "stretches": []}
    return config | {"data": data, "versions": _versions()}


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "numba")}
    return {"abreast": __version__, "python": platform.python_version(), **libraries}


def import_darknet(cfg: AnyPath, weights: AnyPath, *, names: AnyPath, out: AnyPath) -> Run:
    """Make a run of a trained Darknet model, which can then predict, be evaluated and exported."""
    kind, run = kind_named("detector"), RunFolder(as_path(out))
    from abreast.tasks.detector.exchanging import imported

    run.check_vacant()
    recipe, facts, state = imported(as_path(cfg), as_path(weights), as_path(names))
    data = {
        "location": None,
        "fingerprint": None,
        "reading": kind.reading().identity(),
        "facts": facts,
    }
    files.make_folder(run.path)
    run.rewind(new_config(kind.name, recipe, data), steps=0, epochs=0)
    run.write_weights(state)
    scores = {"metric": recipe.metric, "valid": None, "test": None, "best_epoch": None}
    run.write_summary({"task": kind.name, **scores, "steps": 0, "devices": 0})
    write_report(run)
    return Run(out)


def demo(*, out: AnyPath | None = None, quiet: bool = False, **runtime: Any) -> Run:
    """Train GraphSAGE on a small synthetic graph, into `out` or the first free `runs/demo*`."""
    collect([TrainingRuntime], runtime)
    out = files.free_name(Path("runs", "demo")) if out is None else out
    data = files.cache_folder("demo") / "synthetic.npz"
    if not data.exists():
        with files.replacing(data) as partial_file, partial_file.open("wb") as file:
            graph = synthetic_graph(**DEMO_GRAPH, train=10_000, valid=5_000)
            np.savez(file, allow_pickle=False, **graph)
    with showing_progress(quiet) as progress:
        progress.note("The demo's graph is synthetic: its scores say nothing about real data")
    return train("nodes", data, out=out, quiet=quiet, **DEMO_RECIPE, **runtime)
