"""Reading a table of edges between nodes that have the user's ids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from abreast.data import bad_rows
from abreast.data.cells import NUMBER
from abreast.data.headers import is_an_index
from abreast.data.ids import IDS_PER_CHUNK, IdIndex
from abreast.data.opening import open_table
from abreast.data.tables import Chunk, listed
from abreast.data.text_table import TextTable
from abreast.errors import InputError
from abreast.tasks.nodes.recipe import NodeReading

SOURCE_NAMES, TARGET_NAMES = (
    tuple(word + ending for ending in ("", " id") for word in words.split())
    for words in ("source src from start", "target dst to destination dest end")
)


class EdgeTable:
    """`good` marks the rows of the node table, named `nodes_name`, that became nodes."""

    def __init__(
        self,
        path: Path,
        reading: NodeReading,
        index: IdIndex,
        good: NDArray[np.bool_],
        nodes_name: str,
    ) -> None:
        self._index, self._good, self._nodes_name = index, good, nodes_name
        self._skips = reading.on_bad_rows == "skip"
        sources = (reading.source_column,) if reading.source_column else SOURCE_NAMES
        targets = (reading.target_column,) if reading.target_column else TARGET_NAMES
        self._table = table = open_table(path, sources, targets)
        source, target = table.find(*sources), table.find(*targets)
        is_named = bool(reading.source_column or reading.target_column)
        if isinstance(table, TextTable) and self._starts_with_an_edge(source, target, reading):
            edges_above = [
                line for line, cells in enumerate(table.above) if self._are_ids(cells[:2])
            ]
            table.read_rows_from([*edges_above, table.lines_above_header][0], 0 if is_named else 2)
        own = [
            i
            for i, name in enumerate(table.columns)
            if not (table.has_header and is_an_index(name))
        ]
        if not is_named and (len(own) == 2 or (len(own) > 2 and not table.has_header)):
            self._columns = own[1::-1] if source == own[1] or target == own[0] else own[:2]
        else:
            self._columns = [
                table.require(sources, "--source-column"),
                table.require(targets, "--target-column"),
            ]
        if len(set(self._columns)) == 1:
            raise InputError(f"{path}: sources and targets are one column.\nName two.")
        self.notes = table.header_notes()
        if unused := [name for i, name in enumerate(table.columns) if i not in self._columns]:
            self.notes.append(f"Columns of {path.name} not used: {listed(unused)}")

    def _are_ids(self, cells: list[str]) -> bool:
        return len(cells) == 2 and bool((self._index.find(pa.array(cells)) >= 0).all())

    def _starts_with_an_edge(
        self, source: int | None, target: int | None, reading: NodeReading
    ) -> bool:
        cells = self._table.columns[:2]
        are_ids = self._index.find(pa.array(cells)) >= 0
        if is_an_index(cells[0]):
            return False
        if source is None or target is None:
            return bool(are_ids.any()) or all(map(NUMBER.fullmatch, cells))
        if are_ids.all() and not reading.source_column:
            raise InputError(
                f"{self._table.path}: {listed(cells)} could be the header or an edge, because both "
                f"are ids in {self._nodes_name}.\nIf it is the header, pass --source-column "
                f'"{self._table.columns[source]}". If not, put the line "src,dst" above it.'
            )
        return False

    def pairs(self) -> Iterator[NDArray[np.int64]]:
        """[edges, 2] indices among the good nodes. Bad rows are reported at the end."""
        rows, bad, reasons = 0, 0, dict[int, str]()
        skipped = np.flatnonzero(~self._good)
        for chunk in self._table.chunks(self._columns, IDS_PER_CHUNK):
            places = np.stack([self._index.find(chunk.text(end)) for end in (0, 1)], 1)
            is_known = (places >= 0) & self._good[places]
            is_good = is_known[:, 0] & is_known[:, 1]
            is_good[list(chunk.malformed)] = False
            for row in np.flatnonzero(~is_good)[: bad_rows.MOST_LISTED - len(reasons)].tolist():
                end = int(is_known[row].argmin())
                reasons[chunk.numbers[row]] = self._reason(chunk, row, end, places[row, end] >= 0)
            rows, bad = rows + len(is_good), bad + int((~is_good).sum())
            yield places[is_good] - skipped.searchsorted(places[is_good])
        fix = "Add these nodes, correct the rows, or pass --on-bad-rows skip."
        fix = fix if bad < rows else "Check --id-column, --source-column and --target-column."
        self.notes += bad_rows.report(
            self._table, reasons, bad, rows, self._skips and bad < rows, fix
        )

    def _reason(self, chunk: Chunk, row: int, end: int, was_skipped: bool) -> str:
        name, role = chunk.text(end)[row].as_py()[:60], ("source", "target")[end]
        problem = "was skipped" if was_skipped else "is not an id"
        unknown = (
            f'{role} "{name}" {problem} in {self._nodes_name}' if name else f"the {role} is blank"
        )
        return chunk.malformed.get(row, unknown)
