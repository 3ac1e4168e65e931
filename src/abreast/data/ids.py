"""Finding users' ids, which are text, in a table that lives in mapped files."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from abreast.data.store import scratch_array, text_parts
from abreast.kernels.cpu.lookup import look_up

IDS_PER_CHUNK = 2**18
# A column with gaps is often saved with 7 as 7.0, and our own CSV has an apostrophe before -x.
OTHER_SPELLINGS = [(r"^(-?\d+)[.,]0$", r"\1"), (r"^(-?\d+)$", r"\1.0"), (r"^'([-=+@])", r"\1")]


class IdIndex:
    """Of ids given as bytes end to end and their offsets. A repeated one means its first."""

    def __init__(self, content: NDArray[np.uint8], offsets: NDArray[np.int64], scratch: Path):
        self._known, self._count = (content, offsets), len(offsets) - 1
        self._slots = scratch_array(scratch, np.uint32, 2 ** (2 * self._count).bit_length())
        repeats = [np.empty(0, np.int64)]
        for first in range(0, self._count, IDS_PER_CHUNK):
            some = offsets[first : first + IDS_PER_CHUNK + 1]
            places = look_up(self._slots, *self._known, content, some, first)
            repeats.append(first + np.flatnonzero(places != first + np.arange(len(places))))
        self.repeats = np.concatenate(repeats)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: int) -> str:
        content, offsets = self._known
        return content[offsets[place] : offsets[place + 1]].tobytes().decode()

    def find(self, ids: pa.Array) -> NDArray[np.int64]:
        """Each id's place, or -1."""
        places: NDArray[Any] = look_up(self._slots, *self._known, *text_parts(ids), -1)
        for pattern, replacement in OTHER_SPELLINGS:
            if (missing := places < 0).any():
                other = compute.replace_substring_regex(ids.filter(missing), pattern, replacement)
                places[missing] = look_up(self._slots, *self._known, *text_parts(other), -1)
        return places


def as_text_array(content: NDArray[np.uint8], offsets: NDArray[np.int64]) -> pa.Array:
    """The same memory, as Arrow's strings."""
    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content)
    )
