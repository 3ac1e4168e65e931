"""Users' arrays of numbers, read a chunk at a time, with a way to point at a row in an error."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from abreast.errors import InputError

VALUES_PER_CHUNK = 2**20


def rows_per_chunk(width: int) -> int:
    return max(1, VALUES_PER_CHUNK // max(1, width))


def chunks_of(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Consecutive rows of an array, which may be mapped."""
    step = rows_per_chunk(math.prod(array.shape[1:]))
    return (np.asarray(array[start : start + step]) for start in range(0, len(array), step))


def check_numbers(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    if dtype.hasobject:
        raise _pickled(name)
    if dtype.kind not in "biuf":
        raise InputError(f"{name}: holds {dtype} values.\nSave an array of numbers.")
    if len(shape) not in (1, 2):
        raise InputError(
            f"{name}: has shape {list(shape)}.\nSave an array of one or two dimensions."
        )


class Rows(ABC):
    """A two-dimensional array of numbers in a user's file."""

    name: str  # the file, for messages
    width: int

    @abstractmethod
    def chunks(self) -> Iterator[NDArray[Any]]:
        """Consecutive parts of [rows, width]."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a row is, in words."""

    def cell(self, row: int, column: int) -> str:
        """Where a value is, in words."""
        return f"{self.place(row)}, column {column}"

    def read(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            chunks = [np.asarray(chunk, dtype) for chunk in self.chunks()]
        return np.concatenate(chunks) if chunks else np.empty((0, self.width), dtype)

    def column(self, what: str) -> NDArray[Any]:
        """The whole array, which must have one column of `what`."""
        values = self.read()
        if len(values) and self.width != 1:
            raise InputError(f"{self.name}: has {self.width} columns.\nGive one {what} a row.")
        return values.reshape(-1)


class ArrayRows(Rows):
    """Rows of a NumPy array, which may be mapped. One of a single dimension is one column."""

    def __init__(self, name: str, array: NDArray[Any]) -> None:
        check_numbers(name, array.dtype, array.shape)
        self.shape, self._array = array.shape, array if array.ndim == 2 else array[:, None]
        self.name, self.width, self._row_word = name, self._array.shape[1], "row"

    def transpose(self, row_word: str) -> None:
        self._array, self.width, self._row_word = self._array.T, len(self._array), row_word

    def chunks(self) -> Iterator[NDArray[Any]]:
        return chunks_of(self._array)

    def place(self, row: int) -> str:
        return f"{self.name}, {self._row_word} {row}"


class Cursor:
    """Takes any number of rows at a time from a file that should have `total` of `what`."""

    def __init__(self, rows: Rows, chunks: Iterator[NDArray[Any]], total: int, what: str) -> None:
        self._rows, self._chunks, self._total, self._what = rows, chunks, total, what
        self._rest: NDArray[Any] = np.empty((0, rows.width), np.uint8)
        self.taken = 0

    def take(self, count: int) -> NDArray[Any]:
        parts, is_last = [self._rest], self.taken + count == self._total
        while is_last or sum(map(len, parts)) < count:
            if (chunk := next(self._chunks, None)) is None:
                break
            parts.append(chunk)
        joined = np.concatenate(parts)
        if len(joined) < count or (is_last and len(joined) > count):
            raise InputError(
                f"{self._rows.name}: has {self.taken + len(joined):,} rows, but the counts add up "
                f"to {self._total:,} {self._what}.\nCheck that the file is whole, or the counts."
            )
        self.taken, self._rest = self.taken + count, joined[count:]
        return joined[:count]


def open_npy(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        is_pickled = "object" in str(error).lower()
        raise (_pickled(str(path)) if is_pickled else unreadable_array(str(path), error)) from None


def _pickled(name: str) -> InputError:
    return InputError(
        f"{name}: holds pickled Python objects, which Abreast never loads.\n"
        "Save a dense array of numbers instead."
    )


def unreadable_array(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name}: isn't a whole NumPy file ({error}).\nWrite it again with numpy.save or savez."
    )


def not_whole_below(values: NDArray[Any], limit: NDArray[Any] | float) -> NDArray[np.bool_]:
    """Which values are not whole numbers from 0 up to, but not including, `limit`."""
    fits = (values >= 0) & (values < limit)
    return ~(fits & (values == np.floor(values)) if values.dtype.kind == "f" else fits)


def shown(value: Any) -> str:
    """A number as the user wrote it."""
    return f"{float(value):.15g}"
