"""The kernels for the CPU, compiled by Numba on first use."""

from abreast.kernels.cpu.aggregation import aggregate
from abreast.kernels.cpu.attention import attend
from abreast.kernels.cpu.masking import activate
from abreast.kernels.cpu.messages import pass_messages
from abreast.kernels.cpu.norm import moments, normalize, normalize_gradient, normalize_sums
from abreast.kernels.cpu.pooling import add_to_runs, pool
from abreast.kernels.cpu.products import linear
from abreast.kernels.cpu.sampling import relabel, sample, sample_shared
from abreast.kernels.reference import gather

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
    "sample_shared",
]
