"""Reading a table of nodes: their ids, labels, splits and features."""

import fnmatch
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.data import feature_columns, splits
from abreast.data.arrays import chunks_of
from abreast.data.bad_rows import BadRows
from abreast.data.cells import read_columns
from abreast.data.feature_columns import FeatureColumn
from abreast.data.headers import is_an_index
from abreast.data.ids import IDS_PER_CHUNK, IdIndex, as_text_array
from abreast.data.opening import open_table
from abreast.data.scaling import Scaling
from abreast.data.store import ArrayWriter, StoreWriter, TextWriter
from abreast.data.tables import listed
from abreast.errors import InputError, counted
from abreast.progress import Progress
from abreast.tasks.label_columns import NAME_OF_AN_ID, read_node_labels
from abreast.tasks.nodes.recipe import NodeReading

ID_NAMES = ("id", "node id", "node")
LABEL_NAMES = ("label", "y", "class", "target", "labels")
MASK_WORDS = (["train"], ["valid", "val"], ["test"])
NAMES_OF_TOTALS = ("total", "totals", "grand total", "sum")


class NodeTable:
    """Everything is read and checked on opening. Rows are then written without the bad ones."""

    def __init__(
        self, path: Path, reading: NodeReading, has_labels: bool, scratch: Path, progress: Progress
    ) -> None:
        names = (reading.id_column,) if reading.id_column else ID_NAMES
        self._table = table = open_table(path, names)
        self._reading, self._bad, self.notes = reading, BadRows(table), table.header_notes()
        has_only_index = table.find(*names) is None and is_an_index(table.columns[0])
        id_column = (
            0 if has_only_index and not reading.id_column else table.require(names, "--id-column")
        )
        masks = [table.find(*(f"{word} mask" for word in words)) for words in MASK_WORDS]
        split = table.optional(reading.split_column, "split", "--split-column")
        labels = self._label_columns(has_labels)
        self._taken = {id_column, split, *labels}
        if len(self._taken) < 2 + len(labels):
            raise InputError(f"{path}: a column can't have two roles.\nCheck --label-column.")
        self._read_ids(id_column, scratch)
        self.labels, self.assignment = None, None
        if has_labels:
            self.labels = read_node_labels(table, labels, reading.target_kind, self._bad)
        if split is not None and has_labels:
            self.assignment = splits.by_column(read_columns(table, [split])[0], self._bad)
        elif len(marking := [mask for mask in masks if mask is not None]) == len(masks):
            self._taken.update(marking)
            self.assignment = splits.by_masks(read_columns(table, marking), self._bad)
        self._columns = self._feature_columns()
        self._spool = ArrayWriter(scratch / "features.npy", np.float64)
        for rows in feature_columns.feature_rows(table, self._columns, self._bad):
            self._spool.append(rows)
            progress.advance("Reading features", self._spool.shape[0], len(self.index))
        self.notes += self._bad.report(len(self.index), reading.on_bad_rows == "skip")
        self.good = self._bad.others(len(self.index))
        if not self.good.any():
            raise InputError(f"{path}: has no row that can be used.\n" + "\n".join(self.notes))

    def _label_columns(self, needed: bool) -> list[int]:
        table, given = self._table, self._reading.label_column
        usual = [name for name in LABEL_NAMES if table.find(name) is not None]
        if len(usual) > 1 and table.find("x") is not None:  # then y is a coordinate
            usual = [name for name in usual if name != "y"]
        if needed and not given and len(usual) > 1:
            raise InputError(
                f"{table.path}: {listed(usual)} could each be the label.\nName one with "
                "--label-column. Another that holds numbers is a feature, unless --feature-columns "
                "leaves it out."
            )
        wanted = [(name,) for name in dict.fromkeys(given)] if given else [(*usual, "label")]
        if needed:
            return [table.require(names, "--label-column") for names in wanted]
        return [column for names in wanted if (column := table.find(*names)) is not None]

    def _read_ids(self, column: int, scratch: Path) -> None:
        parts = [
            ArrayWriter(scratch / f"ids{i}.npy", t) for i, t in enumerate((np.uint8, np.int64))
        ]
        ids, done = TextWriter(*parts), 0
        for chunk in self._table.chunks([column], IDS_PER_CHUNK):
            ids.append(chunk.text(0))
            for place, reason in chunk.malformed.items():
                self._bad.add(done + place, reason)
            done += len(chunk.numbers)
        if done == 0:
            raise InputError(f"{self._table.path}: has no rows.\nAdd one for each node.")
        self._ids = content, offsets = [part.read_back() for part in parts]
        self.index = index = IdIndex(content, offsets, scratch)
        self._bad.add_all(np.flatnonzero(offsets[1:] == offsets[:-1]), lambda _: "the id is blank")
        self._bad.add_all(index.repeats, lambda row: f'the id "{index[row][:60]}" is used again')
        if (last := index[done - 1]).casefold().rstrip(":") in NAMES_OF_TOTALS:
            self._bad.add(
                done - 1, f'"{last}" could be a row of totals or a node (if so, move it up)'
            )

    def _feature_columns(self) -> list[FeatureColumn]:
        table, rest = (
            self._table,
            [i for i in range(len(self._table.columns)) if i not in self._taken],
        )
        if like := self._features_like():
            named = [table.require(name, "") for name in like["columns"]]
        elif self._reading.feature_columns:
            named = [
                i for text in self._reading.feature_columns for i in self._matching(text, rest)
            ]
        else:
            named = None
        unlike_ids = [i for i in rest if not NAME_OF_AN_ID.fullmatch(table.columns[i])]
        candidates = unlike_ids if named is None else list(dict.fromkeys(named))
        columns = feature_columns.numeric_columns(table, candidates, keeps_blank=bool(like))
        feature_columns.require_all(table, named or [], columns)
        if unused := sorted(set(rest) - {column.index for column in columns}):
            names = listed([table.columns[i] for i in unused])
            self.notes.append(f"Columns of {table.path.name} not used: {names}")
        return columns

    def _matching(self, text: str, allowed: list[int]) -> list[int]:
        """The columns that a name, a pattern or several of them between commas stand for."""
        table = self._table
        if (column := table.find(text)) is not None:
            found = [column] if column in allowed else []
        elif "," in text:
            return [i for part in text.split(",") for i in self._matching(part.strip(), allowed)]
        elif text.lower() == "none":
            return []
        else:
            found = [i for i in allowed if fnmatch.fnmatch(table.columns[i].lower(), text.lower())]
        if not found:
            raise InputError(
                f'{table.path}: has no column "{text}" that could be a feature. It has '
                f"{listed([table.columns[i] for i in allowed])}.\nChange --feature-columns."
            )
        return found

    def _features_like(self) -> dict[str, Any] | None:
        return json.loads(self._reading.features_like) if self._reading.features_like else None

    def write_ids(self, writer: StoreWriter) -> None:
        ids, out = as_text_array(*self._ids), writer.text("ids")
        for first in range(0, len(ids), IDS_PER_CHUNK):
            part = slice(first, first + IDS_PER_CHUNK)
            out.append(ids[part].filter(self.good[part]))

    def features(self) -> tuple[Iterator[NDArray[Any]] | None, dict[str, Any]]:
        """Chunks of scaled features, if there are any, and how to read another table alike."""
        columns, like = self._columns, self._features_like()
        widths, names = [column.width for column in columns], [column.name for column in columns]
        if like and widths != like["widths"]:
            raise InputError(
                f"{self._table.path}: has {sum(widths):,} features, but the model was trained on "
                f"{sum(like['widths']):,}.\nGive lists of the same lengths."
            )
        if not columns:
            return None, {"columns": [], "widths": []}
        scaling = Scaling(**like["scaling"]) if like else Scaling.fitted(self._good_rows(), widths)
        owners = np.array(names, object).repeat(widths)
        changed = (np.array(scaling.shift) != 0) | (np.array(scaling.scale) != 1)
        if changed.any():
            self.notes.append(f"Standardised: {listed(list(dict.fromkeys(owners[changed])))}")
        if (blanks := np.sum([np.isnan(rows).sum(0) for rows in self._good_rows()], 0)).any():
            self.notes.append(
                f"Filled {counted(int(blanks.sum()), 'blank feature')} with the mean in training: "
                f"{listed(list(dict.fromkeys(owners[blanks > 0])))}"
            )
        record = {"columns": names, "widths": widths, "scaling": asdict(scaling)}
        return map(scaling.applied, self._good_rows()), record

    def _good_rows(self) -> Iterator[NDArray[np.float64]]:
        done = 0
        for rows in chunks_of(self._spool.read_back()):
            yield rows[self.good[done : done + len(rows)]]
            done += len(rows)
