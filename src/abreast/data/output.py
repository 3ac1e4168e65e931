"""Writing a table of results as CSV or Parquet, a part at a time."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from abreast import files
from abreast.errors import InputError


def check_destination(path: Path) -> None:
    """Refuse, before any work is done, a name that `write_table` couldn't write."""
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise InputError(f"{path}: can't write a table here.\nName a .csv or .parquet file.")
    files.make_folder(path.parent)


def write_table(path: Path, parts: Iterable[pa.Table]) -> None:
    """Write one or more parts with the same columns. The file appears only when it is whole."""
    write = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
    rest = iter(parts)
    first = next(rest)
    with files.replacing(path) as partial:
        write(partial, first.schema, itertools.chain([first], rest))


def _write_parquet(path: Path, schema: pa.Schema, parts: Iterator[pa.Table]) -> None:
    with parquet.ParquetWriter(path, schema) as writer:
        for part in parts:
            writer.write_table(part)


def _write_csv(path: Path, schema: pa.Schema, parts: Iterator[pa.Table]) -> None:
    header = io.StringIO()  # Arrow would put every name in quotes
    csv.writer(header, lineterminator="\n").writerow(schema.names)
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        for part in parts:
            arrow_csv.write_csv(part, file, arrow_csv.WriteOptions(include_header=False))
