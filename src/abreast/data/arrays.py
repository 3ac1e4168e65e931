"""Users' arrays of numbers, read a chunk at a time, with a way to point at a row in an error."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from abreast.errors import InputError

VALUES_PER_CHUNK = 2**23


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

    def __init__(self, name: str, array: NDArray[Any], row_word: str = "row") -> None:
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name}: holds {array.dtype} values.\nSave an array of numbers.")
        if array.ndim not in (1, 2):
            raise InputError(
                f"{name}: has shape {list(array.shape)}.\nSave an array of one or two dimensions."
            )
        self.array = array if array.ndim == 2 else array[:, None]
        self.name, self.width, self._row_word = name, self.array.shape[1], row_word

    def chunks(self) -> Iterator[NDArray[Any]]:
        step = max(1, VALUES_PER_CHUNK // max(1, self.width))
        for start in range(0, len(self.array), step):
            yield np.asarray(self.array[start : start + step])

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
        raise _unreadable(str(path), error) from None


def npz_names(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise _unreadable(str(path), error) from None


def read_npz(path: Path, name: str) -> NDArray[Any]:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise _unreadable(f"{path}, array {name}", error) from None


def _unreadable(name: str, error: Exception) -> InputError:
    if "object" in str(error).lower():
        return InputError(
            f"{name}: holds pickled Python objects, which Abreast never loads.\n"
            "Save a dense array of numbers instead."
        )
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
