"""The options for reading data that several tasks share."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from abreast.options import Options, Size, internal, option

DEFAULT_MEMORY_LIMIT = 2 * 10**9


@dataclass(frozen=True)
class Skipping(Options):
    on_bad_rows: Literal["error", "skip"] = option("error", "What to do about bad rows or images.")


@dataclass(frozen=True)
class Reading(Skipping):
    memory_limit: Size = option(DEFAULT_MEMORY_LIMIT, "Memory for preparing data.", shown="2GB")
    scored_split: str | None = internal(None)  # the only one needed, when data is evaluated

    def identity(self) -> dict[str, Any]:
        """The options that decide what a store holds, as JSON has them."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in asdict(self).items()
            if name != "memory_limit"
        }


@dataclass(frozen=True)
class LabelledReading(Reading):
    label_column: tuple[str, ...] | None = option(
        None, "A column to predict; repeat it for several.", shown="label, or the evident ones"
    )
    target_kind: Literal["binary", "multiclass", "regression"] | None = option(
        None, "What the labels are.", shown="inferred from them"
    )
    positive_class: str | None = option(None, "Which of two labels is positive.", shown="inferred")
    split_column: str | None = option(None, "A column of train, valid and test.", shown="split")
    split_seed: int = option(0, "Decides a random split.", at_least=0, below=2**63)
