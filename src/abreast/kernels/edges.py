"""Going between the two ways to say which destination an edge belongs to."""

import torch
from torch import Tensor


def offsets_of(counts: Tensor) -> Tensor:
    """[destinations + 1] where runs of these lengths start, and where the last one ends."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def destinations_of(offsets: Tensor, edges: int) -> Tensor:
    """[edges] the destination of each edge."""
    return torch.repeat_interleave(offsets.diff(), output_size=edges)
