"""The options that `resume` has beside the runtime."""

from dataclasses import dataclass
from typing import ClassVar

from abreast.options import FilePath, Options, option


@dataclass(frozen=True)
class Resuming(Options):
    PLACES: ClassVar[tuple[str, ...]] = ("nodes", "edges", "images", "annotations", "names")

    epochs: int | None = option(None, "A new length for the whole run.", at_least=1)
    nodes: FilePath | None = option(None, "Where the table of nodes has moved.")
    edges: FilePath | None = option(None, "Where the table of edges has moved.")
    images: FilePath | None = option(None, "Where the images have moved.")
    annotations: FilePath | None = option(None, "Where the annotations have moved.")
    names: FilePath | None = option(None, "Where the class names have moved.")
