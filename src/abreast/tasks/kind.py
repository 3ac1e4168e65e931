"""What the API needs to know about a kind of task."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import torch
from torch import nn

from abreast.data.store import Facts, Store, StoreWriter
from abreast.engine.recipe import Recipe
from abreast.engine.sharing import Sharing
from abreast.engine.task import Task
from abreast.options import Options
from abreast.progress import Progress


class PredictingTask(Task[Any], Protocol):
    def predict(self, model: nn.Module, sharing: Sharing) -> Iterator[pa.Table]:
        """Predictions for everything in the store, in order."""


@dataclass(frozen=True)
class Kind:
    name: str
    recipe: type[Recipe]
    reading: type[Options]
    # The files that the data at a path consists of.
    source_files: Callable[[Path], list[Path]]
    # Read them into a store, given the reading options.
    convert: Callable[[Path, Any, StoreWriter, Progress], Facts]
    # Lines that tell the user what was read.
    describe: Callable[[Facts], list[str]]
    # The recipe with the choices that depend on the data filled in.
    settle: Callable[[Any, Facts, Progress], Recipe]
    # Refuse a store that a model trained on data with these facts can't read.
    check_fits: Callable[[Store, Facts], None]
    # The task for a store, a recipe, the facts of the training data, and a device.
    open: Callable[[Store, Any, Facts, torch.device], PredictingTask]
    # Say what the recipe's metric must leave out of a split; refuse if that is everything.
    check_scorable: Callable[[Store, Any, Facts, str, Progress], None]
    # The options for reading other data as the training data was, given its options and facts.
    reading_like: Callable[[dict[str, Any], Facts, Path], dict[str, Any]] = lambda same, *_: same
    # Like `convert`, where prediction needs less than training does; and its reading options.
    convert_inputs: Callable[[Path, Any, StoreWriter, Progress], Facts] | None = None
    input_options: type[Options] = Options
