"""Tables in Parquet."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from abreast.data.tables import Chunk, Table
from abreast.data.text import unreadable

BYTES_PER_CHUNK = 2**23
MAGIC = b"PAR1"


class ParquetTable(Table):
    row_word = "row"

    def __init__(self, path: Path, content: pa.Buffer | None = None) -> None:
        """`content` is the file's, if that had to be decompressed."""
        self.path, self._source = path, path if content is None else content
        try:
            self.columns = parquet.ParquetFile(self._source).schema_arrow.names
        except (pa.ArrowException, OSError) as error:
            raise unreadable(self.path, error) from None

    def chunks(self, columns: Sequence[int], rows: int) -> Iterator[Chunk]:
        names, first = [self.columns[i] for i in columns], 1
        wanted = list(dict.fromkeys(names)) or self.columns[:1]
        try:
            with parquet.ParquetFile(self._source, buffer_size=2**16, pre_buffer=False) as file:
                trial = next(file.iter_batches(16, columns=wanted), None)
                rows = min(rows, 1 + 16 * BYTES_PER_CHUNK // (1 + trial.nbytes)) if trial else rows
                for batch in file.iter_batches(rows, columns=wanted):
                    yield Chunk(np.arange(len(batch)) + first, [batch[n] for n in names], {})
                    first += len(batch)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise unreadable(self.path, error) from None
