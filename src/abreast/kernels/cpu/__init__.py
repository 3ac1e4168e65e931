"""The kernels for the CPU, compiled by Numba on first use."""

from abreast.kernels.cpu.aggregation import aggregate
from abreast.kernels.cpu.attention import attend
from abreast.kernels.cpu.masking import dropout
from abreast.kernels.cpu.products import linear
from abreast.kernels.cpu.sampling import relabel, sample

__all__ = ["aggregate", "attend", "dropout", "linear", "relabel", "sample"]
