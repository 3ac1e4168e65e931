"""Training a user's own task."""

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from torch import nn

from abreast.api.run import Run
from abreast.api.supervising import supervise
from abreast.api.training import new_config
from abreast.engine.cluster import membership
from abreast.engine.devices import choose_devices
from abreast.engine.folder import CONFIG, RunFolder
from abreast.engine.journal import Request
from abreast.engine.launch import launch
from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe, Runtime, TrainingRuntime
from abreast.errors import InputError
from abreast.files import AnyPath, as_path
from abreast.options import collect
from abreast.progress import Progress, showing_progress
from abreast.tasks import jobs
from abreast.tasks.own import OWN_TASK, OwnSetup, check_task, fingerprint_of, first_state


def fit(
    task: Any,
    model: Any,
    *,
    out: AnyPath,
    resume: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Train `model` on `task`, with the options that every task has.

    `task` has `train_size`, `load(ids, key)`, `loss(model, batch)` giving a sum and a count, and
    perhaps `evaluate(model, split, map_rows)`. `model` is a module, which ends with the best
    weights, or a function that builds one. With `resume`, `out` may hold this run already.
    """
    check_task(task, model)
    given, run = collect([Recipe, TrainingRuntime], options), RunFolder(as_path(out))
    recipe = Recipe.take_from(given | ({} if hasattr(task, "evaluate") else {"eval": "none"}))
    recipe = replace(recipe, epochs=Plan(recipe, task.train_size).epochs)
    devices = choose_devices(TrainingRuntime.take_from(given))
    with showing_progress(quiet) as progress, membership(devices) as world:
        if not (resume or world):
            run.check_vacant()
        setup = OwnSetup(task, first_state(model), recipe, fingerprint_of(task))
        config = new_config(OWN_TASK, recipe, {"location": None, "fingerprint": setup.fingerprint})
        if resume and (run.path / CONFIG).exists():  # `epochs` is then a new length
            found = run.config()
            config["recipe"]["epochs"], config["stretches"] = (
                found["recipe"]["epochs"],
                found["stretches"],
            )
        epochs = given.get("epochs") if resume else None
        supervise(
            setup,
            Request(run, config, continues=resume or bool(world), epochs=epochs),
            given,
            progress,
        )
    if isinstance(model, nn.Module):
        run.load_weights(model)
    return OwnRun(out, setup)


class OwnRun(Run):
    """It has the task at hand, which a run's folder doesn't hold."""

    def __init__(self, path: AnyPath, setup: OwnSetup) -> None:
        super().__init__(path)
        self._own = setup

    @property
    def _kind(self) -> NoReturn:
        raise InputError(
            "Abreast can't predict with a task of your own, or export its model.\n"
            "Use the module that you gave to fit, or load model.safetensors into one."
        )

    def evaluate(
        self, data: Any = None, *, split: str = "test", quiet: bool = False, **options: Any
    ) -> dict[str, Any]:
        setup, runtime = self._training_setup(data), Runtime.take_from(collect([Runtime], options))
        if not hasattr(setup.task, "evaluate"):
            raise InputError("The task has no evaluate.\nGive it evaluate(model, split, map_rows).")
        with showing_progress(quiet) as progress:
            job = partial(jobs.evaluate, setup, self._folder, split)
            return launch(job, choose_devices(runtime), progress)

    def _training_setup(
        self,
        data: Any,
        progress: Progress | None = None,
        data_on: str = "auto",
        trains: bool = True,
        **changes: Any,
    ) -> OwnSetup:
        if data is not None:
            raise InputError("A task of your own brings its data.\nLeave out data.")
        if not hasattr(self._own.task, "evaluate"):
            changes.pop("eval", None)
        return replace(self._own, recipe=replace(self._own.recipe, **changes))
