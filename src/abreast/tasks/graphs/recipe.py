"""The options of graph property prediction. The defaults are those of OGB's baseline."""

from dataclasses import dataclass
from typing import Literal

from abreast.data.reading import LabelledReading
from abreast.engine.recipe import Recipe
from abreast.errors import InputError
from abreast.options import Options, option, redefault
from abreast.tasks.metric_names import MetricName, metric_option


@dataclass(frozen=True)
class MoleculeColumns(Options):
    """The options that `predict` has too."""

    smiles_column: str | None = option(None, "The column of SMILES.", shown="smiles")
    id_column: str | None = option(
        None, "The column that names rows in predictions.", shown="id, or else the row's index"
    )


@dataclass(frozen=True)
class GraphReading(LabelledReading, MoleculeColumns):
    split_by: Literal["scaffold", "random"] | None = option(
        None, "How to split a table 80/10/10.", shown="its split column, or else scaffold"
    )
    directed: bool = option(False, "Add no reverse edges to graphs in OGB's layout.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_column and self.split_by:
            raise InputError("--split-column and --split-by both choose the split.\nPass one.")
        if self.split_seed and self.split_by != "random":
            raise InputError("--split-seed has no effect here.\nPass --split-by random with it.")


@dataclass(frozen=True)
class GraphRecipe(Recipe):
    epochs: int | None = redefault(Recipe, "epochs", 100)
    batch_size: int = redefault(Recipe, "batch_size", 32)
    model: Literal["gin", "gin-virtual"] = option(
        "gin-virtual", "GIN, with a virtual node, or your own.", or_factory=True
    )
    layers: int = option(5, "Graph layers.", at_least=1)
    hidden: int = option(300, "Width of the layers.", at_least=1)
    dropout: float = option(0.5, "Dropout after each layer.", at_least=0, below=1)
    metric: MetricName | None = metric_option()
