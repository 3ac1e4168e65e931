"""The folders of the Open Graph Benchmark: CSV files of numbers, with no header."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import csv

from abreast.data.arrays import Rows
from abreast.data.splits import SPLITS
from abreast.data.text import text_lines, unreadable
from abreast.errors import InputError

BLOCK_BYTES = 2**23
MISSING = ("", "nan", "NaN", "NAN", "NA", "N/A")


class CsvRows(Rows):
    """Read as float64, with NaN for what is missing. A blank line is a row only if `blank_rows`."""

    def __init__(self, path: Path, blank_rows: bool = False) -> None:
        self.path, self.name, self._blank_rows = path, str(path), blank_rows
        first = next((line for _, line in self._lines() if line), "")
        self.width = first.count(",") + 1 if first else 0

    def chunks(self) -> Iterator[NDArray[Any]]:
        if self.width == 0:
            return
        names = [str(column) for column in range(self.width)]
        reading = csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False)
        parsing = csv.ParseOptions(ignore_empty_lines=not self._blank_rows)
        types = dict.fromkeys(names, pa.float64())
        converting = csv.ConvertOptions(column_types=types, null_values=MISSING)
        try:
            with csv.open_csv(self.path, reading, parsing, converting) as batches:
                for batch in batches:
                    yield batch.to_tensor(null_to_nan=True).to_numpy()
        except (pa.ArrowInvalid, OSError) as error:
            self._explain()
            raise unreadable(self.path, error) from None

    def place(self, row: int) -> str:
        numbers = (number for number, line in self._lines() if line or self._blank_rows)
        return f"{self.name}, line {next(n for i, n in enumerate(numbers) if i == row)}"

    def cell(self, row: int, column: int) -> str:
        return super().cell(row, column + 1)

    def _explain(self) -> None:
        """Find the line that Arrow refused, which it doesn't say."""
        for number, line in self._lines():
            cells = line.split(",") if line else []
            for cell in cells:
                if not _is_number(cell.strip('"')):
                    raise InputError(
                        f"{self.name}, line {number}: {cell[:40]!r} is not a number.\n"
                        "In OGB's layout, files hold numbers between commas and have no header."
                    )
            if cells and len(cells) != self.width:
                raise InputError(
                    f"{self.name}, line {number}: has {len(cells)} values, but the first line "
                    f"has {self.width}.\nGive every line the same number."
                )

    def _lines(self) -> Iterator[tuple[int, str]]:
        return enumerate((line.rstrip("\n") for line in text_lines(self.path)), 1)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return cell in MISSING
    return cell.isascii() and "_" not in cell


def find(folder: Path, name: str) -> Path | None:
    """`NAME.csv.gz` or `NAME.csv` in the folder."""
    found = [path for end in (".csv.gz", ".csv") if (path := folder / f"{name}{end}").is_file()]
    if len(found) > 1:
        raise InputError(f"{folder}: has both {name}.csv.gz and {name}.csv.\nKeep one of them.")
    return found[0] if found else None


def find_rows(folder: Path, name: str) -> Rows | None:
    return CsvRows(path) if (path := find(folder, name)) else None


def require(folder: Path, name: str, holds: str) -> Path:
    if path := find(folder, name):
        return path
    raise InputError(f"{folder}: has no {name}.csv.gz or {name}.csv.\nAdd it, with {holds}.")


def split_files(root: Path) -> dict[str, Path]:
    """The files of the data set's one split."""
    folders = sorted(path for path in root.glob("split/[!.]*") if path.is_dir())
    if not folders:
        raise InputError(
            f"{root}: has no split.\nAdd train.csv, valid.csv and test.csv in split/NAME/."
        )
    if len(folders) > 1:
        names = ", ".join(folder.name for folder in folders)
        raise InputError(f"{root / 'split'}: has several splits ({names}).\nKeep one there.")
    if (folders[0] / "split_dict.pt").exists():
        raise InputError(
            f"{folders[0] / 'split_dict.pt'}: OGB takes the split from this pickle, which "
            "Abreast never loads.\nReplace it by train.csv, valid.csv and test.csv."
        )
    return {split: require(folders[0], split, "one index a line") for split in SPLITS}


def read_labels(rows: Rows, count: int, items: str, dtype: DTypeLike) -> NDArray[Any]:
    """[count, columns] labels. Blank lines at the end of a file are not further items."""
    labels = rows.read(dtype)
    if isinstance(rows, CsvRows) and np.isnan(labels[count:]).all():
        labels = labels[:count]
    if len(labels) != count:
        raise InputError(
            f"{rows.name}: has {len(labels):,} rows, but there are {count:,} {items}.\n"
            "Give one row for each, with NaN where the label is unknown."
        )
    return labels
