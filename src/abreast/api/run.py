"""Using a run: scores, predictions, and the check that devices agree."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from abreast.api.kinds import kind_named
from abreast.data.output import check_destination
from abreast.data.splits import ALL, SPLITS
from abreast.data.store import Store
from abreast.engine.devices import Devices, choose_devices
from abreast.engine.folder import WEIGHTS, RunFolder
from abreast.engine.launch import launch
from abreast.engine.matching import Comparison, compare
from abreast.engine.recipe import Runtime
from abreast.errors import InputError
from abreast.files import AnyPath, as_path
from abreast.options import collect
from abreast.progress import Progress, showing_progress
from abreast.tasks import jobs
from abreast.tasks.preparing import cached_folder, inputs_for, store_for

STEPS_VERIFIED = 5


class Run:
    """The folder that `train` wrote. Methods take `devices` and `threads` as `train` does.

    Where `data` is left out, it is the data that the run was trained on.
    """

    def __init__(self, path: AnyPath) -> None:
        self.path = as_path(path)
        self._folder = RunFolder(self.path.absolute())
        self.config = RunFolder(self.path).config()
        self._kind = kind_named(self.config["task"])

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return self._folder.summary()

    def evaluate(
        self,
        data: AnyPath | None = None,
        *,
        split: str = "test",
        eval: str | None = None,
        quiet: bool = False,
        **runtime: Any,
    ) -> dict[str, Any]:
        """Score the best model, by default as the run did: `{"metric", "split", "score"}`."""
        if split not in (*SPLITS, ALL):
            raise InputError(f"--split must be one of {', '.join(SPLITS)}, {ALL}, not {split!r}.")
        if eval == "none":
            raise InputError("--eval none would score nothing.\nLeave it out.")
        devices = _devices(runtime)
        self._folder.finished(WEIGHTS)
        if eval is None and self.config["recipe"]["eval"] == "none":
            eval = "exact"
        changes = {} if eval is None else {"eval": eval, "patience": None}
        with showing_progress(quiet) as progress:
            setup = self._setup(self._store(data, progress), **changes)
            self._kind.check_scorable(setup.store, setup.recipe, setup.trained_on, split, progress)
            return launch(partial(jobs.evaluate, setup, self._folder, split), devices, progress)

    def predict(
        self, data: AnyPath | None = None, *, out: AnyPath, quiet: bool = False, **options: Any
    ) -> Path:
        """Write the best model's predictions to a CSV or Parquet file, one row for each input."""
        given, out = collect([Runtime, self._kind.input_options], options), as_path(out)
        devices = choose_devices(Runtime.take_from(given))
        columns = {name: given[name] for name in given.keys() & asdict(self._kind.input_options())}
        self._folder.finished(WEIGHTS)
        trained_on = Path(self.config["data"]["location"])
        source = trained_on if data is None else as_path(data)
        check_destination(out, self._files_of(trained_on) + self._files_of(source))
        with showing_progress(quiet) as progress, ExitStack() as stack:
            if data is None and not columns:
                store = self._own_store(progress)
            else:
                reading = self._reading_for(source) | columns
                store = stack.enter_context(inputs_for(self._kind, source, reading, progress))
            launch(partial(jobs.predict, self._setup(store), self._folder, out), devices, progress)
        return out

    def verify(
        self, data: AnyPath | None = None, *, quiet: bool = False, **runtime: Any
    ) -> Comparison:
        """Take the recipe's first steps in float64 on one device and on `devices`, and compare.

        The result has `matches`, and the largest differences in `losses`, `gradients`, `weights`.
        """
        several = _devices(runtime)
        if len(several) == 1:
            raise InputError(
                "verify compares one device with several, but --devices gives one.\n"
                "Pass --devices 2 or more; cpu:2 works on any machine."
            )
        one = replace(several, each=several.each[:1])
        with showing_progress(quiet) as progress:
            job = partial(
                jobs.trace,
                self._setup(self._store(data, progress), precision="fp64"),
                STEPS_VERIFIED,
            )
            traces = []
            for devices in (one, several):
                progress.note(f"Taking the first steps in float64 on {devices}")
                traces.append(launch(job, devices, progress))
        return compare(*traces)

    def _setup(self, store: Store, **changes: Any) -> jobs.Setup:
        kind, trained_on = self._kind, self.config["data"]["facts"]
        kind.check_fits(store, trained_on)
        recipe = kind.recipe.take_from(self.config["recipe"] | changes)
        return jobs.Setup(kind, store, kind.settle(recipe, trained_on, Progress()), trained_on)

    def _files_of(self, data: Path) -> list[Path]:
        try:
            return self._kind.source_files(data)
        except InputError:  # if that matters, reading the data will say so
            return []

    def _reading_for(self, data: Path) -> dict[str, Any]:
        recorded = self.config["data"]
        if Store.is_at(data):
            return {}
        return self._kind.reading_like(recorded["reading"], recorded["facts"], data)

    def _store(self, data: AnyPath | None, progress: Progress) -> Store:
        if data is None:
            return self._own_store(progress)
        store = store_for(self._kind, as_path(data), self._reading_for(as_path(data)), progress)
        for line in self._kind.describe(store.facts):
            progress.note(line)
        return store

    def _own_store(self, progress: Progress) -> Store:
        recorded = self.config["data"]
        location = data = Path(recorded["location"])
        if not location.exists():
            reading = self._kind.reading.take_from(recorded["reading"])
            data = cached_folder(self._kind, location, reading)
        if not data.exists():
            raise InputError(
                f"{location}: the data that {self.path} was trained on is no longer there.\n"
                "Give its new place after the run's."
            )
        store = store_for(self._kind, data, recorded["reading"], progress)
        if store.fingerprint != recorded["fingerprint"]:
            problem = "has changed" if location.exists() else "has changed and gone"
            raise InputError(
                f"{location}: {problem} since {self.path} was trained on it.\n"
                "To use data as it is now, name it after the run."
            )
        return store


def _devices(runtime: dict[str, Any]) -> Devices:
    return choose_devices(Runtime.take_from(collect([Runtime], runtime)))
