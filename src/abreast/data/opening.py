"""Opening a user's table by what it holds, whatever its name."""

import gzip
import tempfile
import zlib
from pathlib import Path
from shutil import copyfileobj

import pyarrow as pa

from abreast import files
from abreast.data.parquet_table import MAGIC, ParquetTable
from abreast.data.tables import Table
from abreast.data.text import GZIP_MAGIC, unreadable
from abreast.data.text_table import TextTable


def open_table(path: Path, *expected: str | tuple[str, ...]) -> Table:
    """Open a table whose header should have these columns, each by one of its names."""
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(MAGIC):
                return ParquetTable(path)
            if file.peek(2).startswith(GZIP_MAGIC):
                content = gzip.GzipFile(fileobj=file)
                if content.peek(4).startswith(MAGIC):
                    return ParquetTable(path, _unpacked(content))
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None
    return TextTable(path, [(names,) if isinstance(names, str) else names for names in expected])


def _unpacked(content: gzip.GzipFile) -> pa.Buffer:
    """Parquet is read from its end, so it goes to a file, which lasts while it is mapped."""
    with tempfile.NamedTemporaryFile(dir=files.cache_folder("scratch")) as file:
        copyfileobj(content, file)
        file.flush()
        return pa.memory_map(file.name).read_buffer()
