"""Writing a table of results as CSV or Parquet, a part at a time."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from abreast import files
from abreast.errors import InputError


def check_destination(path: Path, suffixes: tuple[str, ...], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a name that can't or mustn't be written."""
    if path.exists() and any(_is_same_file(path, source) for source in inputs):
        raise InputError(
            f"{path}: is a file of the data or the run, which would be lost.\nChoose another --out."
        )
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{path}: can't hold these results.\nName a {' or '.join(suffixes)} file.")
    files.make_folder(path.parent)


def _is_same_file(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:
        return False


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
    csv.writer(header, lineterminator="\n").writerow(_inert(pa.array(schema.names)).to_pylist())
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        for part in parts:
            inert = pa.table([_inert(column) for column in part.columns], schema.names)
            arrow_csv.write_csv(inert, file, arrow_csv.WriteOptions(include_header=False))


def _inert(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not pa.types.is_string(column.type):
        return column
    marked = compute.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
    return compute.if_else(compute.match_substring_regex(column, r"^-\d+(\.\d+)?$"), column, marked)
