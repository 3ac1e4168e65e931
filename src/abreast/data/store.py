"""A store: a folder of `.npy` arrays that every rank maps read-only, and a manifest."""

import hashlib
import itertools
import json
import math
import mmap
import os
import shutil
import struct
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import DTypeLike, NDArray

from abreast import files

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
HEADER_BYTES = 128
HUGE_PAGE = 2**21

Facts = dict[str, Any]  # what a task found in the data: sizes, classes, splits


@dataclass(frozen=True)
class Store:
    folder: Path
    task: str
    facts: Facts
    reading: dict[str, Any]  # the options that the source was read with
    source: dict[str, Any]  # its location, and its files' sizes and times
    arrays: dict[str, Any]  # each one's dtype, shape and SHA-256
    fingerprint: str  # of the content, wherever it came from

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / MANIFEST).is_file()

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest, and check that the arrays are all there."""
        keys = {"task", "facts", "reading", "source", "arrays", "fingerprint"}
        manifest = files.read_versioned(folder / MANIFEST, FORMAT_VERSION, keys)
        store = cls(folder.absolute(), **{key: manifest[key] for key in keys})
        for name in store.arrays:
            store.array(name)
        return store

    def array(self, name: str, huge_pages: bool = False) -> NDArray[Any]:
        """With `huge_pages`, a miss reads megabytes: only for arrays that will stay in memory."""
        path, expected = self.folder / f"{name}.npy", self.arrays[name]
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise files.damaged(path, str(error)) from None
        if [array.dtype.str, list(array.shape)] != [expected["dtype"], expected["shape"]]:
            raise files.damaged(path, "its type or shape isn't the manifest's")
        if huge_pages:
            with suppress(AttributeError, OSError):  # this system has none
                cast(mmap.mmap, array.base).madvise(mmap.MADV_HUGEPAGE)
        return np.asarray(array)

    def tensor(self, name: str, huge_pages: bool = False) -> torch.Tensor:
        return as_tensor(self.array(name, huge_pages))

    def text(self, name: str, rows: slice) -> list[str] | None:
        """Some rows of a column of text, if the store has it."""
        if f"{name}_offsets" not in self.arrays:
            return None
        offsets = self.array(f"{name}_offsets")[rows.start : rows.stop + 1]
        content = self.array(f"{name}_bytes")[offsets[0] : offsets[-1]].tobytes()
        return [content[a:b].decode() for a, b in itertools.pairwise(offsets - offsets[0])]


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """PyTorch doesn't know that a mapped array is read-only: never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def scratch_array(folder: Path, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    """Zeros in a nameless mapped file, which the system may page out."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) == 0:
        return np.zeros(shape, dtype)
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        files.reserve(Path(file.name), size)
        return np.asarray(np.memmap(file.name, dtype, "r+", shape=shape))


def text_parts(texts: pa.Array | Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Texts as their UTF-8 bytes end to end, and their offsets from 0."""
    whole = pa.array(texts, pa.large_string())
    offsets = np.frombuffer(whole.buffers()[1], np.int64)[whole.offset :][: len(whole) + 1]
    content = np.frombuffer(whole.buffers()[2] or b"", np.uint8)
    return content[offsets[0] : offsets[-1]], offsets - offsets[0]


class ArrayWriter:
    """Writes a `.npy` file from front to back, without knowing its length ahead.

    Writes end on whole huge pages, so that Linux can cache and later map the file in those. Random
    rows are then read with far fewer misses in the processor's table of pages.
    """

    def __init__(self, path: Path, dtype: DTypeLike) -> None:
        self.path, self.dtype = path, np.dtype(dtype)
        self.shape: list[int] = [0]
        self._hash = hashlib.sha256()
        self._held = bytearray(HEADER_BYTES)
        path.write_bytes(b"")

    def append(self, rows: NDArray[Any]) -> None:
        rows = np.ascontiguousarray(rows, self.dtype)
        self.shape = [self.shape[0] + len(rows), *rows.shape[1:]]
        content = rows.reshape(-1).view(np.uint8).data
        self._hash.update(content)
        with self.path.open("ab") as file:
            room = HUGE_PAGE - (file.tell() + len(self._held)) % HUGE_PAGE
            self._held += content[:room]
            if len(content) >= room:
                end = len(content) - (len(content) - room) % HUGE_PAGE
                file.write(self._held)
                file.write(content[room:end])
                self._held = bytearray(content[end:])

    def _flush(self) -> None:
        with self.path.open("ab") as file:
            file.write(self._held)
        self._held.clear()

    def read_back(self) -> NDArray[Any]:
        """What has been appended so far, mapped."""
        if math.prod(self.shape) == 0:
            return np.empty(self.shape, self.dtype)
        self._flush()
        return np.asarray(np.memmap(self.path, self.dtype, "r", HEADER_BYTES, tuple(self.shape)))

    def finish(self) -> dict[str, Any]:
        """Fill in the header, and return the array's entry for the manifest."""
        self._flush()
        start = np.lib.format.magic(1, 0) + struct.pack("<H", HEADER_BYTES - 10)
        fields = {"descr": self.dtype.str, "fortran_order": False, "shape": tuple(self.shape)}
        with self.path.open("r+b") as file:
            file.write((start + repr(fields).encode()).ljust(HEADER_BYTES - 1) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        return {"dtype": self.dtype.str, "shape": self.shape, "sha256": self._hash.hexdigest()}


class TextWriter:
    """Writes a column of text as its UTF-8 bytes end to end, and their offsets."""

    def __init__(self, content: ArrayWriter, offsets: ArrayWriter) -> None:
        self._content, self._offsets = content, offsets
        offsets.append(np.zeros(1))

    def append(self, texts: pa.Array | Sequence[str]) -> None:
        content, offsets = text_parts(texts)
        self._offsets.append(self._content.shape[0] + offsets[1:])
        self._content.append(content)


class StoreWriter:
    """Collects a store's arrays in a folder of its own. Readers may work in `memory` bytes."""

    def __init__(self, folder: Path, memory: int) -> None:
        self.folder, self.memory = folder, memory
        self.scratch = folder / "scratch"  # for working files, which are deleted at the end
        self.scratch.mkdir(parents=True)
        self._arrays: dict[str, ArrayWriter] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def read_back(self, name: str) -> NDArray[Any]:
        return self._arrays[name].read_back()

    def array(self, name: str, dtype: DTypeLike) -> ArrayWriter:
        """Start an array, to which rows can then be appended."""
        self._arrays[name] = ArrayWriter(self.folder / f"{name}.npy", dtype)
        return self._arrays[name]

    def text(self, name: str) -> TextWriter:
        content = self.array(f"{name}_bytes", np.uint8)
        return TextWriter(content, self.array(f"{name}_offsets", np.int64))

    def write(self, name: str, dtype: DTypeLike, chunks: Iterable[NDArray[Any]]) -> list[int]:
        """Write a whole array and return its shape."""
        array = self.array(name, dtype)
        for chunk in chunks:
            array.append(chunk)
        return array.shape

    def finish(
        self, task: str, facts: Facts, reading: dict[str, Any], source: dict[str, Any]
    ) -> None:
        """Write the manifest, which makes the folder a store."""
        shutil.rmtree(self.scratch)
        arrays = {name: array.finish() for name, array in self._arrays.items()}
        content = json.dumps([task, arrays], sort_keys=True)
        manifest = {
            "format_version": FORMAT_VERSION,
            "task": task,
            "facts": facts,
            "reading": reading,
            "source": source,
            "arrays": arrays,
            "fingerprint": hashlib.sha256(content.encode()).hexdigest(),
        }
        files.write_json(self.folder / MANIFEST, manifest)
