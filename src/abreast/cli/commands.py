"""The commands. `abreast.train` and its kin import PyTorch on first use, so help is quick."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import abreast
from abreast import torchrun
from abreast.cli.flags import with_flags
from abreast.cli.printing import print_classes, print_scaling, print_summary
from abreast.engine.recipe import Recipe, Runtime, TrainingRuntime
from abreast.errors import RunError, counted
from abreast.options import Options
from abreast.tasks.detector.recipe import Detecting, DetectorReading, DetectorRecipe
from abreast.tasks.graphs.recipe import GraphReading, GraphRecipe, MoleculeColumns
from abreast.tasks.nodes.recipe import NodePredicting, NodeReading, NodeRecipe
from abreast.tasks.resuming import Resuming

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
train_app = typer.Typer(no_args_is_help=True, help="Train a model. Name the task, then the data.")
prepare_app = typer.Typer(no_args_is_help=True, help="Convert data into a store ahead of training.")
app.add_typer(train_app, name="train")
app.add_typer(prepare_app, name="prepare")

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The --out folder of a training run.")]
Data = Annotated[Path | None, typer.Argument(metavar="DATA", help="Your files, or an OGB name.")]
OtherData = Annotated[
    Path | None, typer.Argument(metavar="DATA", help="Default: the data that it was trained on.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"abreast {abreast.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train one model on one device or many, with the same result."""


def _add_training(task: str, recipe: type[Recipe], reading: type[Options], what: str) -> None:
    @train_app.command(task, help=what)
    @with_flags(Recipe=recipe, Reading=reading, Runtime=TrainingRuntime)
    def train(
        out: Annotated[Path, typer.Option(help="A new folder for the run.")],
        data: Data = None,
        config: Annotated[
            Path | None, typer.Option(help="A TOML file of options, which flags override.")
        ] = None,
        quiet: Quiet = False,
        **options: Any,
    ) -> None:
        print_summary(abreast.train(task, data, out=out, config=config, quiet=quiet, **options))


def _add_preparing(task: str, reading: type[Options], what: str) -> None:
    @prepare_app.command(task, help=what)
    @with_flags(Reading=reading)
    def prepare(
        out: Annotated[Path, typer.Option(help="A new folder for the store.")],
        data: Data = None,
        quiet: Quiet = False,
        **options: Any,
    ) -> None:
        from abreast.api.training import describe

        store = abreast.prepare(task, data, out=out, quiet=quiet, **options)
        print(*describe(store), f"Store: {out}", sep="\n")


_add_training("nodes", NodeRecipe, NodeReading, "Predict labels of the nodes of one large graph.")
_add_training("graphs", GraphRecipe, GraphReading, "Predict properties of molecules or graphs.")
_add_training("detector", DetectorRecipe, DetectorReading, "Detect objects with a YOLO network.")
_add_preparing("nodes", NodeReading, "One large graph.")
_add_preparing("graphs", GraphReading, "Molecules or other small graphs.")


@app.command()
@with_flags(Resuming=Resuming, Runtime=TrainingRuntime)
def resume(
    run: RunPath,
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="Where its data is, if that has moved.")
    ] = None,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Go on with a run from its newest checkpoint, on any devices, or make it longer."""
    print_summary(abreast.resume(run, data, quiet=quiet, **options))


@app.command()
@with_flags(Runtime=Runtime)
def demo(
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the run. Default: one under runs/.")
    ] = None,
    quiet: Quiet = False,
    **runtime: Any,
) -> None:
    """Train on a small synthetic graph, offline."""
    run = abreast.demo(out=out, quiet=quiet, **runtime)
    print("Data: a synthetic graph")
    print_summary(run)


@app.command()
@with_flags(Nodes=NodeReading, Graphs=GraphReading, Detectors=DetectorReading, Runtime=Runtime)
def evaluate(
    run: RunPath,
    data: OtherData = None,
    split: Annotated[
        str, typer.Option(metavar="train|valid|test|all", help="What to score.")
    ] = "test",
    eval: Annotated[
        str | None, typer.Option(metavar="exact|sampled", help="For nodes. Default: the run's.")
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Default: the run's.")] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Score a run's best model."""
    options |= {"eval": eval, "metric": metric}
    result = abreast.Run(run).evaluate(data, split=split, quiet=quiet, **options)
    if as_json:
        print(json.dumps(result))
    else:
        print(f"{split} {result['metric']}: {result['score']:.4f}")
        print_classes(result)


@app.command()
@with_flags(Nodes=NodePredicting, Molecules=MoleculeColumns, Detectors=Detecting, Runtime=Runtime)
def predict(
    run: RunPath,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet; .json for detectors.")],
    data: OtherData = None,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write a run's predictions."""
    path, seat = abreast.Run(run).predict(data, out=out, quiet=quiet, **options), torchrun.seat()
    print("Rank 0 wrote the predictions" if seat and seat.rank else f"Predictions: {path}")


@app.command()
@with_flags(Runtime=Runtime)
def verify(run: RunPath, data: OtherData = None, quiet: Quiet = False, **runtime: Any) -> None:
    """Check that several devices compute what one does, on a few steps of a run's recipe."""
    found = abreast.Run(run).verify(data, quiet=quiet, **runtime)
    print(
        f"Largest difference over {found.steps} steps in float64: losses {found.losses:.1e}, "
        f"first gradients {found.gradients:.1e}, weights {found.weights:.1e}"
    )
    if not found.matches:
        raise RunError("The devices don't compute what one does: that is more than rounding.")
    print("The runs match.")


@app.command()
@with_flags(Runtime=Runtime)
def scale(
    run: RunPath,
    devices: Annotated[str, typer.Option(metavar="1,2,4", help="Counts of devices, or cpu:1,2.")],
    data: OtherData = None,
    epochs: Annotated[int | None, typer.Option(help="Also train this long, and test.")] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    **runtime: Any,
) -> None:
    """Measure what more devices would buy a run's recipe."""
    result = abreast.Run(run).scale(data, devices=devices, epochs=epochs, quiet=quiet, **runtime)
    print(json.dumps(result)) if as_json else print_scaling(result)


@app.command()
def export(
    run: RunPath,
    format: Annotated[
        str,
        typer.Option(
            metavar="onnx|darknet|pyg", help="onnx suits detectors and graphs; pyg, nodes."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new file. Darknet's .cfg and .names go beside it.")],
    step: Annotated[
        int | None, typer.Option(help="A checkpoint's. Default: the best model.")
    ] = None,
) -> None:
    """Write a run's model in another program's format."""
    print("Exported:", *abreast.Run(run).export(format=format, out=out, step=step))


@app.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
def compat(
    words: Annotated[list[str] | None, typer.Argument(metavar="PROGRAM FLAGS")] = None,
) -> None:
    """Run a command line written for dgl-sage, dgl-gin, pyg-cugraph or darkflow's flow."""
    from abreast.compat import translate

    translation = translate(words or [])
    for line in translation.lines():
        print(line, file=sys.stderr, flush=True)
    if not translation.is_dry:
        translation.run(lambda command: app(command, prog_name="abreast", standalone_mode=False))


@app.command("import")
def import_darknet(
    cfg: Annotated[Path, typer.Argument(metavar="CFG", help="A Darknet .cfg file.")],
    weights: Annotated[Path, typer.Argument(metavar="WEIGHTS", help="Its .weights file.")],
    names: Annotated[Path, typer.Option(help="Class names, one a line.")],
    out: Annotated[Path, typer.Option(help="A new folder for the run.")],
) -> None:
    """Make a run of a trained Darknet model."""
    print_summary(abreast.import_darknet(cfg, weights, names=names, out=out))


@app.command()
def doctor(devices: Annotated[str, typer.Option(help="As for train.")] = "auto") -> None:
    """Show versions and devices, and check the kernels and the exchange between devices."""
    from abreast.api.diagnosis import diagnose

    faults = 0
    for finding in diagnose(devices=devices):
        print(finding.text, flush=True)
        faults += finding.is_fault
    if faults:
        raise RunError(f"{counted(faults, 'check')} failed.")
