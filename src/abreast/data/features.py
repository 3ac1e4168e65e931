"""Float features on their way into a store."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from abreast.data.arrays import Rows, shown
from abreast.errors import InputError
from abreast.progress import Progress


def finite_features(rows: Rows, progress: Progress) -> Iterator[NDArray[np.float32]]:
    """The rows in chunks of float32, of which every value must be finite."""
    done = 0
    for chunk in rows.chunks():
        with np.errstate(over="ignore"):
            features = chunk.astype(np.float32, copy=False)
        if not np.isfinite(features).all():
            row, column = np.argwhere(~np.isfinite(features))[0]
            value = chunk[row, column]
            problem = "missing or NaN" if np.isnan(value) else f"{shown(value)}, beyond float32"
            raise InputError(
                f"{rows.cell(done + row, column)}: the feature is {problem}.\n"
                "Replace such values by finite numbers, for example the column's mean."
            )
        done += len(chunk)
        progress.advance("Reading features", done, 0)
        yield features
    if done == 0 or rows.width == 0:
        raise InputError(f"{rows.name}: is empty.\nGive it a row of features for each item.")
    progress.advance("Reading features", done, done)
