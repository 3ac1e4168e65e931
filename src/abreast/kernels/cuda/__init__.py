"""The kernels for CUDA, compiled by Triton on first use. Importing this needs Triton.

They read float16, bfloat16, float32 or float64, and compute in float32, or float64 for float64.
Backward passes add with atomics, so their rounding differs from run to run.
"""

from abreast.kernels.cuda.aggregation import add_to_runs, aggregate, gather, pool
from abreast.kernels.cuda.attention import attend
from abreast.kernels.cuda.masking import activate, moments, normalize, normalize_sums
from abreast.kernels.cuda.messages import pass_messages
from abreast.kernels.cuda.sampling import sample
from abreast.kernels.reference import linear, normalize_gradient, relabel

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
