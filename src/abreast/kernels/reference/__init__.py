"""Every kernel in plain PyTorch: the definition that the others are tested against."""

from abreast.kernels.reference.layers import (
    activate,
    add_to_runs,
    aggregate,
    attend,
    gather,
    linear,
    pass_messages,
    pool,
)
from abreast.kernels.reference.norm import moments, normalize, normalize_gradient, normalize_sums
from abreast.kernels.reference.sampling import relabel, sample

__all__ = [
    "activate",
    "add_to_runs",
    "aggregate",
    "attend",
    "gather",
    "linear",
    "moments",
    "normalize",
    "normalize_gradient",
    "normalize_sums",
    "pass_messages",
    "pool",
    "relabel",
    "sample",
]
