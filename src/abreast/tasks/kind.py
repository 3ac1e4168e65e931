"""What the API needs to know about a kind of task."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from abreast.data.reading import Reading
from abreast.data.store import Facts, Store, StoreWriter
from abreast.engine.recipe import Recipe
from abreast.engine.sharing import Sharing
from abreast.engine.site import Site
from abreast.engine.task import Task
from abreast.options import Options
from abreast.progress import Progress
from abreast.tasks.exporting import Trained

Given = Mapping[str, Any]  # options that the user set
# Both take a path to data, and the kind's reading options.
ListFiles = Callable[[Path, Any], list[Path]]
Convert = Callable[[Path, Any, StoreWriter, Progress], Facts]


class PredictingTask(Task[Any], Protocol):
    def predict(self, model: nn.Module, sharing: Sharing, options: Any) -> Iterator[Any]:
        """Predictions for everything in the store, in order, a part at a time."""

    def write(self, out: Path, parts: Iterator[Any], options: Any) -> None:
        """Write those parts. Only one rank does."""


@dataclass(frozen=True)
class Kind:
    name: str
    recipe: type[Recipe]
    reading: type[Reading]
    # The files that data consists of, and reading them into a store.
    source_files: ListFiles
    convert: Convert
    # Lines that tell the user what was read.
    describe: Callable[[Facts], list[str]]
    # The recipe with the choices that depend on the data filled in.
    settle: Callable[[Any, Facts, Progress], Recipe]
    # Refuse a store that a model trained on data with these facts can't read.
    check_fits: Callable[[Store, Facts], None]
    # The task for a store, a recipe, the facts of the training data, and a site.
    open: Callable[[Store, Any, Facts, Site], PredictingTask]
    # Say what the recipe's metric must leave out of a split; refuse if that is everything.
    check_scorable: Callable[[Store, Any, Facts, str, Progress], None]
    # The options for reading other data as the training data was, given its options and facts,
    # the other data, and what the user says about that.
    reading_like: Callable[[dict[str, Any], Facts, Path, Given], dict[str, Any]]
    # By format: write a trained model there, and return the files.
    exporters: Mapping[str, Callable[[Trained, Path], list[Path]]]
    # The option that can name the data in place of DATA.
    data_option: str | None = None
    # Where data may be Python objects: save them, and return the place.
    save_objects: Callable[[Any], Path] | None = None
    # Where options' defaults depend on files or data: the checks that can come before the data is
    # read, in place of building the recipe, and then those defaults.
    check_options: Callable[[Given], object] | None = None
    defaults: Callable[[Given, Facts, Progress], dict[str, Any]] = lambda *_: {}
    # In place of `source_files` and `convert`, where prediction needs less than training does.
    inputs: tuple[ListFiles, Convert] | None = None
    # The options of prediction, and the suffixes of the files that it writes.
    predicting: type[Options] = Options
    predictions: tuple[str, ...] = (".csv", ".parquet")
