"""The arrays of an `.npz`, which may be compressed and far larger than memory."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from abreast.data.arrays import Rows, check_numbers, rows_per_chunk, unreadable_array

MOST_STREAMS = 2


def npz_names(path: Path) -> list[str]:
    with _reading(str(path)), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


class NpzRows(Rows):
    """`scratch` is a folder with room for the array, in case it is stored by columns."""

    def __init__(self, path: Path, member: str, scratch: Path) -> None:
        self.name, self._path, self._member = f"{path}, array {member}", path, f"{member}.npy"
        self._scratch, self._row_word = scratch, "row"
        with self._opened() as stream:
            is_old = np.lib.format.read_magic(stream) == (1, 0)
            formats = np.lib.format
            read = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
            self.shape, self._by_columns, self._dtype = read(stream)
            self._start = stream.tell()
        check_numbers(self.name, self._dtype, self.shape)
        self._rows, self.width = self.shape[0], math.prod(self.shape[1:])

    def transpose(self, row_word: str) -> None:
        self._rows, self.width, self._row_word = self.width, self._rows, row_word
        self._by_columns = not self._by_columns

    def place(self, row: int) -> str:
        return f"{self.name}, {self._row_word} {row}"

    def chunks(self) -> Iterator[NDArray[Any]]:
        step, size = rows_per_chunk(self.width), self._dtype.itemsize
        with ExitStack() as stack:
            streams = [stack.enter_context(self._opened())]
            if self._by_columns and self.width <= MOST_STREAMS:
                streams += [stack.enter_context(self._opened()) for _ in range(1, self.width)]
            elif self._by_columns:  # compressed data can't be read backwards
                unpacked = stack.enter_context(tempfile.TemporaryFile(dir=self._scratch))
                shutil.copyfileobj(streams[0], unpacked, 2**20)
                streams = [unpacked] * self.width
            for first in range(0, self._rows * bool(self.width), step):
                count = min(step, self._rows - first)
                if not self._by_columns:
                    values = self._read(streams[0], first * self.width * size, count * self.width)
                    yield values.reshape(count, self.width)
                    continue
                starts = ((column * self._rows + first) * size for column in range(self.width))
                columns = [self._read(s, at, count) for s, at in zip(streams, starts, strict=True)]
                yield np.stack(columns, 1)

    def _read(self, stream: IO[bytes], offset: int, count: int) -> NDArray[Any]:
        stream.seek(self._start + offset)
        return np.frombuffer(stream.read(count * self._dtype.itemsize), self._dtype, count)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with (
            _reading(self.name),
            zipfile.ZipFile(self._path) as archive,
            archive.open(self._member) as stream,
        ):
            yield stream


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable_array(name, error) from None
