"""The commands. `abreast.train` and its kin import PyTorch on first use, so help is quick."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import abreast
from abreast.cli.flags import with_flags
from abreast.engine.recipe import Recipe, Runtime, TrainingRuntime
from abreast.errors import RunError
from abreast.options import Options
from abreast.tasks.graphs.recipe import GraphReading, GraphRecipe, MoleculeColumns
from abreast.tasks.nodes.recipe import NodeReading, NodeRecipe

if TYPE_CHECKING:
    from abreast.api import Run

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
train_app = typer.Typer(no_args_is_help=True, help="Train a model. Name the task, then the data.")
prepare_app = typer.Typer(no_args_is_help=True, help="Convert data into a store ahead of training.")
app.add_typer(train_app, name="train")
app.add_typer(prepare_app, name="prepare")

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The --out folder of a training run.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="Your files, or a prepared store.")]
OtherData = Annotated[
    Path | None, typer.Argument(metavar="DATA", help="Default: the data that it was trained on.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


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


def _add_task(task: str, recipe: type[Recipe], reading: type[Options], what: str) -> None:
    @train_app.command(task, help=what)
    @with_flags(Recipe=recipe, Reading=reading, Runtime=TrainingRuntime)
    def train(
        data: Data,
        out: Annotated[Path, typer.Option(help="A new folder for the run.")],
        config: Annotated[
            Path | None, typer.Option(help="A TOML file of options, which flags override.")
        ] = None,
        quiet: Quiet = False,
        **options: Any,
    ) -> None:
        _print_summary(abreast.train(task, data, out=out, config=config, quiet=quiet, **options))

    @prepare_app.command(task, help=what)
    @with_flags(Reading=reading)
    def prepare(
        data: Data,
        out: Annotated[Path, typer.Option(help="A new folder for the store.")],
        quiet: Quiet = False,
        **options: Any,
    ) -> None:
        from abreast.api.training import describe

        store = abreast.prepare(task, data, out=out, quiet=quiet, **options)
        print(*describe(store), f"Store: {out}", sep="\n")


_add_task("nodes", NodeRecipe, NodeReading, "Classify the nodes of one large graph.")
_add_task("graphs", GraphRecipe, GraphReading, "Predict properties of molecules or small graphs.")


def _print_summary(run: "Run") -> None:
    summary = run.summary
    if summary["valid"] is not None:
        print(f"Best epoch: {summary['best_epoch']}")
        print(f"Validation {summary['metric']}: {summary['valid']:.4f}")
        print(f"Test {summary['metric']}: {summary['test']:.4f}")
    print(f"Run: {run.path}")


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
    _print_summary(run)


@app.command()
@with_flags(Runtime=Runtime)
def evaluate(
    run: RunPath,
    data: OtherData = None,
    split: Annotated[
        str, typer.Option(metavar="train|valid|test|all", help="What to score.")
    ] = "test",
    eval: Annotated[
        str | None, typer.Option(metavar="exact|sampled", help="Default: as the run did.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    quiet: Quiet = False,
    **runtime: Any,
) -> None:
    """Score a run's best model."""
    result = abreast.Run(run).evaluate(data, split=split, eval=eval, quiet=quiet, **runtime)
    print(json.dumps(result) if as_json else f"{split} {result['metric']}: {result['score']:.4f}")


@app.command()
@with_flags(Molecules=MoleculeColumns, Runtime=Runtime)
def predict(
    run: RunPath,
    out: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.")],
    data: OtherData = None,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Write a run's predictions, one row for each input."""
    print(f"Predictions: {abreast.Run(run).predict(data, out=out, quiet=quiet, **options)}")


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
