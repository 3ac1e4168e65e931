"""The options of node classification."""

from dataclasses import dataclass
from typing import Literal

from abreast.data.reading import LabelledReading, Skipping
from abreast.engine.recipe import Recipe
from abreast.errors import InputError
from abreast.options import FilePath, Options, internal, option
from abreast.tasks.metric_names import MetricName, metric_option

ALL_NEIGHBORS = -1
DEFAULT_FANOUT = 10


@dataclass(frozen=True)
class NodeTables(Options):
    """The options that `predict` has too."""

    nodes: FilePath | None = option(None, "A table of nodes.", shown="nodes.* in DATA")
    edges: FilePath | None = option(None, "A table of edges.", shown="edges.* in DATA")
    id_column: str | None = option(None, "The column of ids.", shown="id")
    source_column: str | None = option(None, "Where edges start.", shown="source, src or from")
    target_column: str | None = option(None, "Where edges end.", shown="target, dst or to")
    feature_type: Literal["float32", "float16"] = option("float32", "How features are stored.")


@dataclass(frozen=True)
class NodeReading(LabelledReading, NodeTables):
    feature_columns: tuple[str, ...] | None = option(
        None, "Names or patterns such as 'f*', between commas; or none.", shown="all numeric ones"
    )
    features_like: str | None = internal(None)  # a trained model's columns and scaling, as JSON
    directed: bool = option(False, "Keep the edges as given, without reversing or merging any.")


@dataclass(frozen=True)
class NodePredicting(Skipping, NodeTables):
    ids: tuple[str, ...] | None = option(
        None, "Nodes to predict: a file with an id a line, or ids between commas.", shown="all"
    )
    probabilities: bool = option(False, "Add each class's probability.")
    embeddings: bool = option(False, "Add the last hidden layer.")


@dataclass(frozen=True)
class NodeRecipe(Recipe):
    model: Literal["sage", "gcn", "gat"] = option(
        "sage", "GraphSAGE, GCN, GAT or your own.", or_factory=True
    )
    layers: int = option(3, "Graph layers.", at_least=1)
    hidden: int = option(256, "Width of the hidden layers.", at_least=1)
    heads: int = option(1, "Attention heads of gat.", at_least=1)
    dropout: float = option(0.5, "Dropout between layers.", at_least=0, below=1)
    fanout: tuple[int, ...] | None = option(
        None,
        "Neighbours to sample at each hop, the targets' hop first; -1 is all.",
        shown=f"{DEFAULT_FANOUT} for each layer",
    )
    sampler: Literal["neighbor", "labor"] = option(
        "neighbor", "With labor, nodes tend to sample the same neighbours, so batches are smaller."
    )
    metric: MetricName | None = metric_option()
    eval: Literal["auto", "exact", "sampled", "none"] = option(  # type: ignore[assignment]
        "auto", "How to score. auto is exact, but validates by sampling above a million nodes."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fanout is None or self.fanout == (ALL_NEIGHBORS,):
            self._set("fanout", (self.fanout or (DEFAULT_FANOUT,)) * self.layers)
        given = f"--fanout {','.join(map(str, self.hops))}"
        if any(not 1 <= count < 2**31 and count != ALL_NEIGHBORS for count in self.hops):
            raise InputError(f"{given}: each must be at least 1, or -1 for all neighbours.")
        if len(self.hops) != self.layers:
            example = ",".join([str(DEFAULT_FANOUT)] * self.layers)
            raise InputError(
                f"{given} has length {len(self.hops)}, but --layers is {self.layers}.\n"
                f"Give one for each layer, such as --fanout {example}, or change --layers."
            )
        if self.heads != 1 and self.model in ("sage", "gcn"):
            raise InputError(
                f"--heads has no effect on {self.model}.\nLeave it out, or pass --model gat."
            )

    @property
    def hops(self) -> tuple[int, ...]:
        """The fan-out, which is never None once the recipe is built."""
        return self.fanout or ()
