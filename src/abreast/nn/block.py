"""What a graph layer reads, and what every graph layer offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from abreast.kernels.activation import Activation

Collected = TypeVar("Collected")


@dataclass(frozen=True)
class Block:
    """The edges that one layer reads. Each destination's first source is the node itself."""

    offsets: Tensor  # [destinations + 1] where each destination's sources start
    sources: Tensor  # [edges] rows of the layer's input
    weights: Tensor  # [edges] from the layer's `weigh`; [0] if it learns its own


class GraphLayer(nn.Module, ABC, Generic[Collected]):
    """A layer in two halves. The first has no parameters, so a loader can run it ahead of time.

    Parameters have the names and shapes of PyTorch Geometric's layer of the same kind.
    """

    # Whether a node's self-loops in the data count among its neighbours.
    keeps_self_loops: ClassVar[bool]

    @staticmethod
    @abstractmethod
    def weigh(offsets: Tensor, node_ids: Tensor, degrees: Tensor, dtype: torch.dtype) -> Tensor:
        """Weights for edges from `node_ids` [edges], given the whole graph's `degrees`."""

    @staticmethod
    @abstractmethod
    def collect(x: Tensor, block: Block) -> Collected:
        """What `forward` needs of the input rows `x`."""

    @abstractmethod
    def forward(self, collected: Collected, activation: Activation | None = None) -> Tensor:
        """[destinations, outputs], after the activation if there is one."""
