"""Every kernel in plain PyTorch: the definition that the others are tested against."""

from abreast.kernels.reference.layers import aggregate, attend, dropout, linear
from abreast.kernels.reference.sampling import relabel, sample

__all__ = ["aggregate", "attend", "dropout", "linear", "relabel", "sample"]
