"""The options of graph property prediction. The defaults are those of OGB's baseline."""

from dataclasses import dataclass
from typing import Literal

from abreast.engine.recipe import Recipe
from abreast.errors import InputError
from abreast.options import Options, internal, option, redefault


@dataclass(frozen=True)
class MoleculeColumns(Options):
    """The options that `predict` has too."""

    smiles_column: str | None = option(None, "The column of SMILES.", shown="smiles")
    id_column: str | None = option(
        None, "The column that names rows in predictions.", shown="id, or else the row's index"
    )


@dataclass(frozen=True)
class GraphReading(MoleculeColumns):
    label_column: tuple[str, ...] | None = option(
        None, "A column to predict; repeat it for several.", shown="the evident ones"
    )
    target_kind: Literal["binary", "multiclass", "regression"] | None = option(
        None, "What the labels are.", shown="inferred from them"
    )
    positive_class: str | None = option(None, "Which of two labels is positive.", shown="inferred")
    split_column: str | None = option(None, "A column of train, valid and test.", shown="split")
    split_by: Literal["scaffold", "random"] | None = option(
        None, "How to split a table 80/10/10.", shown="its split column, or else scaffold"
    )
    split_seed: int = option(0, "Decides a random split.", at_least=0, below=2**63)
    on_bad_rows: Literal["error", "skip"] = option("error", "What to do about a table's bad rows.")
    directed: bool = option(False, "Add no reverse edges to graphs in OGB's layout.")
    scored_split: str | None = internal(None)  # the only one needed, when data is evaluated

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
    model: Literal["gin", "gin-virtual"] = option("gin-virtual", "GIN, or with a virtual node.")
    layers: int = option(5, "Graph layers.", at_least=1)
    hidden: int = option(300, "Width of the layers.", at_least=1)
    dropout: float = option(0.5, "Dropout after each layer.", at_least=0, below=1)
    metric: Literal["rocauc", "ap", "accuracy", "rmse", "mae"] | None = option(
        None, "The score; ap is average precision.", shown="OGB's, or the usual one for the labels"
    )
