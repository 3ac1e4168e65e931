"""Using a run: scores, predictions, and the check that devices agree."""

from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from abreast import torchrun
from abreast.api import own_data, scaling
from abreast.api.kinds import kind_named
from abreast.data.output import check_destination
from abreast.data.splits import ALL, SPLITS
from abreast.data.store import Store
from abreast.engine.devices import Devices, choose_devices
from abreast.engine.folder import CONFIG, SUMMARY, WEIGHTS, RunFolder
from abreast.engine.launch import launch
from abreast.engine.matching import Comparison, compare
from abreast.engine.recipe import Recipe, Runtime
from abreast.errors import InputError
from abreast.factories import Factory
from abreast.files import AnyPath, as_path
from abreast.options import Options, collect
from abreast.progress import Progress, showing_progress
from abreast.tasks import jobs
from abreast.tasks.exporting import Trained
from abreast.tasks.kind import Kind
from abreast.tasks.preparing import inputs_for, path_of, store_for

STEPS_VERIFIED = 5


class Run:
    """The folder that `train` wrote. Methods take `devices` and `threads` as `train` does.

    Where `data` is left out, it is the data that the run was trained on.
    """

    def __init__(self, path: AnyPath, *, model: Any = None) -> None:
        """`model` is the run's own factory, if that can't be imported by its name."""
        self.path = as_path(path)
        self._folder = RunFolder(self.path.absolute())
        self.config = RunFolder(self.path).config()
        self._recipe = self.config["recipe"] | ({"model": model} if model else {})

    @cached_property
    def _kind(self) -> Kind:
        return kind_named(self.config["task"])

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return self._folder.summary()

    def evaluate(
        self,
        data: Any = None,
        *,
        split: str = "test",
        quiet: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Score the best model: `{"metric", "split", "score"}`, and for a detector `per_class`.

        `eval`, `metric` and the options for reading `data` are by default the run's.
        """
        if split not in (*SPLITS, ALL):
            raise InputError(f"--split must be one of {', '.join(SPLITS)}, {ALL}, not {split!r}.")
        changes = collect(
            [self._kind.recipe], {n: options.pop(n, None) for n in ("eval", "metric")}
        )
        devices, reading = self._options(options, self._kind.reading)
        if changes.get("eval") == "none":
            raise InputError("--eval none would score nothing.\nLeave it out.")
        if self.config["recipe"]["eval"] == "none":
            changes.setdefault("eval", "exact")
        self._folder.finished(WEIGHTS)
        with showing_progress(quiet) as progress:
            devices.note_unused_options(self._kind.name == "nodes", progress)
            data = path_of(self._kind, data, reading, progress)
            if data is None and reading.keys() <= {"memory_limit"}:
                store = self._own_store(progress, **reading)
            else:
                store = self._other_store(data, reading | {"scored_split": split}, progress)
                if split != ALL and store.facts.get("split_by") in ("scaffold", "random"):
                    progress.note(f"Scoring the {split} split only; --split all scores every row")
            setup = self._setup(store, devices.data_on, for_training=False, **changes)
            self._kind.check_scorable(store, setup.recipe, setup.trained_on, split, progress)
            return launch(partial(jobs.evaluate, setup, self._folder, split), devices, progress)

    def predict(
        self, data: Any = None, *, out: AnyPath, quiet: bool = False, **options: Any
    ) -> Path:
        """Write the best model's predictions: a CSV or Parquet table, or JSON for a detector."""
        kind, out = self._kind, as_path(out)
        devices, given = self._options(options, kind.predicting)
        reading = {name: given[name] for name in given.keys() & asdict(kind.reading())}
        self._folder.finished(WEIGHTS)
        with showing_progress(quiet) as progress, ExitStack() as stack:
            devices.note_unused_options(kind.name == "nodes", progress)
            data = path_of(kind, data, reading, progress)
            check_destination(out, kind.predictions, self._files_to_keep(data, given))
            if data is None and not reading:
                store = self._own_store(progress)
            else:
                source, reading = self._source(data, reading)
                store = stack.enter_context(inputs_for(kind, source, reading, progress))
            setup = self._setup(store, devices.data_on, for_training=False)
            job = partial(jobs.predict, setup, self._folder, out, kind.predicting.take_from(given))
            launch(job, devices, progress)
        return out

    def export(self, *, format: str, out: AnyPath, step: int | None = None) -> list[Path]:
        """Write the best model, or a checkpoint's, in another format, and return the files."""
        kind, facts = self._kind, self.config["data"]["facts"]
        if format.lower() not in kind.exporters:
            raise InputError(
                f"{self.path}: a model for {kind.name} can't be exported as {format}.\n"
                f"Choose --format {' or '.join(kind.exporters)}."
            )
        recipe = kind.recipe.take_from(self._recipe).for_trained_model()
        if isinstance(getattr(recipe, "model", None), Factory):
            raise InputError(
                f"{self.path}: has a model of your own, which Abreast can't export.\n"
                f"Build it, and load {WEIGHTS} into it."
            )
        with showing_progress() as progress:
            trained = Trained(self._folder, recipe, facts, step, progress)
            return kind.exporters[format.lower()](trained, as_path(out))

    def verify(self, data: Any = None, *, quiet: bool = False, **runtime: Any) -> Comparison:
        """Take the recipe's first steps in float64 on one device and on `devices`, and compare.

        A single GPU is compared with the CPU.
        The result has `matches`, and the largest differences in `losses`, `gradients`, `weights`.
        """
        _refuse_torchrun("verify")
        several, _ = self._options(runtime, Options)
        if len(several) == 1 and several.each[0].type == "cpu":
            raise InputError(
                "verify compares one device with several, but --devices gives one.\n"
                "Pass --devices 2 or more; cpu:2 works on any machine."
            )
        one = replace(
            several, each=several.each[:1] if len(several) > 1 else (torch.device("cpu"),)
        )
        with showing_progress(quiet) as progress:
            setup = self._training_setup(data, progress, several.data_on, precision="fp64")
            job = partial(jobs.trace, setup, STEPS_VERIFIED)
            traces = []
            for devices in (one, several):
                progress.note(f"Taking the first steps in float64 on {devices}")
                traces.append(launch(job, devices, progress))
        return compare(*traces)

    def scale(
        self,
        data: Any = None,
        *,
        devices: Any,
        epochs: int | None = None,
        quiet: bool = False,
        **runtime: Any,
    ) -> dict[str, Any]:
        """Time the recipe on each count of `devices`, such as "1,2,4": `{"rows", "verdict"}`.

        With `epochs`, also train that long on each, and add the test score.
        """
        _refuse_torchrun("scale")
        scaling.parse_counts(devices)
        chosen = Runtime.take_from(collect([Runtime], runtime))
        epochs = Recipe(epochs=epochs).epochs
        scored = {"eval": "exact"} if epochs and self._recipe["eval"] == "none" else {}
        with showing_progress(quiet) as progress:
            setup = self._training_setup(data, progress, chosen.data_on, bool(epochs), **scored)
            return scaling.scale(setup, self.config, devices, chosen, epochs, progress)

    def _training_setup(
        self, data: Any, progress: Progress, data_on: str, trains: bool = True, **changes: Any
    ) -> jobs.AnySetup:
        """Unless it really `trains`, it needs no file of first weights."""
        path = path_of(self._kind, data, {}, progress)
        store = self._own_store(progress) if path is None else self._other_store(path, {}, progress)
        return self._setup(store, data_on, trains, **changes)

    def _options(
        self, options: dict[str, Any], group: type[Options]
    ) -> tuple[Devices, dict[str, Any]]:
        """The devices, and those of the options that belong to `group`."""
        given = collect([Runtime, group], options)
        own = {name: value for name, value in given.items() if name not in asdict(Runtime())}
        return choose_devices(Runtime.take_from(given)), own

    def _setup(self, store: Store, data_on: str, for_training: bool, **changes: Any) -> jobs.Setup:
        kind, trained_on = self._kind, self.config["data"]["facts"]
        kind.check_fits(store, trained_on)
        recipe = kind.recipe.take_from(self._recipe | changes)
        recipe = recipe if for_training else recipe.for_trained_model()
        return jobs.Setup(
            kind, store, kind.settle(recipe, trained_on, Progress()), trained_on, data_on
        )

    def _files_to_keep(self, data: Path | None, given: dict[str, Any]) -> list[Path]:
        """Those that predictions mustn't replace: the run's own, its data's, and the inputs."""
        kept = [self.path / CONFIG, self.path / SUMMARY, *map(Path, given.get("ids", ())[:1])]
        recorded = self.config["data"]
        for place, reading in (recorded["location"], recorded["reading"]), (data, given):
            with suppress(InputError):  # if that matters, reading the data will say so
                reading = self._kind.reading.take_from(reading)
                kept += self._kind.source_files(Path(place), reading) if place else []
        return kept + [Path(given[name]) for name in given.keys() & {"nodes", "edges"}]

    def _source(self, data: Path | None, given: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
        """Where data is, and the options for reading it: as the run's was, except those given."""
        reading, facts = self.config["data"]["reading"], self.config["data"]["facts"]
        if data is None:
            return own_data.location(self.config["data"], self.path), reading | given
        if Store.is_at(data):
            return data, {name: value for name, value in given.items() if name != "scored_split"}
        return data, self._kind.reading_like(reading, facts, data, given) | given

    def _other_store(self, data: Path | None, given: dict[str, Any], progress: Progress) -> Store:
        store = store_for(self._kind, *self._source(data, given), progress)
        for line in self._kind.describe(store.facts):
            progress.note(line)
        return store

    def _own_store(self, progress: Progress, **limits: int) -> Store:
        return own_data.find(self._kind, self.config["data"], self.path, progress, None, limits)[0]


def _refuse_torchrun(command: str) -> None:
    if torchrun.seat():
        raise InputError(f"{command} starts its own processes.\nRun it without torchrun.")
