"""What follows a layer, in a form that kernels can fuse with their own work."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Activation:
    """ReLU if `relu`, then dropout whose mask follows from the key, row id and channel."""

    row_ids: Tensor  # [rows] ids in the whole data set
    relu: bool
    dropout: float = 0.0
    key: int = 0

    def of_rows(self, rows: slice) -> Self:
        return replace(self, row_ids=self.row_ids[rows])

    @property
    def drop_below(self) -> int:
        """The 32-bit draw below which a channel is dropped."""
        return int(self.dropout * 2**32)

    @property
    def gain(self) -> float:
        """What the channels that stay are multiplied by."""
        return 1 / (1 - self.dropout)
