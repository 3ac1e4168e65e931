"""Bringing features to a scale that training can use, and filling their gaps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

LARGEST_TYPICAL_VALUE, SMALLEST_RANGE = 4.0, 0.01


@dataclass(frozen=True)
class Scaling:
    """`(x - shift) / scale`, where a missing `x` is the column's `mean`."""

    mean: list[float]
    shift: list[float]
    scale: list[float]

    @classmethod
    def fitted(cls, chunks: Iterable[NDArray[Any]], widths: Sequence[int]) -> Self:
        """Standardise each group of columns whose values are typically large, or all tiny."""
        count, mean, squares, largest = np.zeros((4, sum(widths)))
        for chunk in chunks:
            distances = chunk - mean
            count += (~np.isnan(chunk)).sum(0)
            mean += np.nansum(distances, 0) / np.maximum(count, 1)
            squares += np.nansum(distances * (chunk - mean), 0)
            largest = np.fmax(largest, np.fmax.reduce(np.abs(chunk), 0, initial=0))
        variance, starts = squares / np.maximum(count, 1), np.cumsum([0, *widths[:-1]])
        is_large = np.maximum.reduceat(variance + mean**2, starts) > LARGEST_TYPICAL_VALUE**2
        extent = np.maximum.reduceat(largest, starts)
        needs = (is_large | ((extent > 0) & (extent < SMALLEST_RANGE))).repeat(widths)
        varies = variance > 1e-24 * mean**2  # by more than rounding
        scale = np.where(needs & varies, np.sqrt(np.abs(variance)), 1)
        return cls(mean.tolist(), np.where(needs, mean, 0).tolist(), scale.tolist())

    def applied(self, chunk: NDArray[Any]) -> NDArray[np.float64]:
        return (np.where(np.isnan(chunk), self.mean, chunk) - self.shift) / self.scale
