"""Reading a table of SMILES. Every row becomes a graph; a bad one has no nodes and no split."""

import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from numpy.typing import NDArray

from abreast.data.bad_rows import BadRows
from abreast.data.cells import read_columns
from abreast.data.opening import open_table
from abreast.data.splits import ALL, NONE, TEST, Splits, assigned, by_column, needed_splits
from abreast.data.store import Facts, StoreWriter
from abreast.data.tables import Table, listed
from abreast.errors import InputError
from abreast.extras import require_extra
from abreast.processes import mapping_in_children
from abreast.progress import Progress
from abreast.tasks.graphs import molecules, splitting
from abreast.tasks.graphs.recipe import GraphReading, MoleculeColumns
from abreast.tasks.graphs.writing import GraphWriter
from abreast.tasks.label_columns import read_labels
from abreast.tasks.targets import Labels

MOLECULES_PER_CHUNK = 512


@dataclass(frozen=True)
class Written:
    facts: Facts
    scaffolds: NDArray[np.uint64]  # [rows]


class SmilesTable:
    def __init__(self, path: Path, names: MoleculeColumns, keeps_empty_rows: bool = False) -> None:
        require_extra("molecules", "Reading SMILES")
        smiles = names.smiles_column or "smiles"
        self.table: Table = open_table(path, smiles)
        self.table.keeps_empty_rows = keeps_empty_rows
        if self.table.find(smiles) is None and path.suffix.lower() in (".smi", ".sdf", ".mol"):
            raise InputError(
                f"{path}: only tables of SMILES with a header are read.\n"
                'Convert it to CSV, or start a .smi file with the line "smiles id".'
            )
        self.smiles = self.table.require(smiles, "--smiles-column")
        self.ids = self.table.optional(names.id_column, "id", "--id-column")
        self.bad = BadRows(self.table)
        self.rows = sum(len(chunk.numbers) for chunk in self.table.chunks([], MOLECULES_PER_CHUNK))
        if self.rows == 0:
            raise InputError(f"{path}: has a header but no rows.\nAdd a row for each molecule.")

    def write(self, store: StoreWriter, with_scaffolds: bool, progress: Progress) -> Written:
        """Featurise all rows on all cores, and write their graphs, ids and errors."""
        columns = [self.smiles] if self.ids is None else [self.smiles, self.ids]
        chunks, to_featurize = itertools.tee(self.table.chunks(columns, MOLECULES_PER_CHUNK))
        featurize = partial(molecules.featurize, with_scaffolds=with_scaffolds)
        helpers = max(1, min(joblib.cpu_count(), self.rows // (4 * MOLECULES_PER_CHUNK)))
        graphs, errors = GraphWriter(store, are_molecules=True), store.text("errors")
        ids = None if self.ids is None else store.text("ids")
        done, scaffolds = 0, []
        with mapping_in_children(
            featurize, (c.trusted(0).to_pylist() for c in to_featurize), helpers
        ) as results:
            for chunk, (_, found) in zip(chunks, results, strict=True):
                reasons = [chunk.malformed.get(i, error) for i, error in enumerate(found.errors)]
                for row, reason in enumerate(reasons, done):
                    if reason:
                        self.bad.add(row, reason)
                graphs.append(found.graphs)
                errors.append(reasons)
                if ids:
                    ids.append(chunk.text(1))
                done += len(reasons)
                scaffolds.append(found.scaffolds)
                progress.advance("Featurising molecules", done, self.rows)
        facts = graphs.facts() | {"notes": self.table.header_notes()}
        return Written(facts, np.concatenate(scaffolds))


def read_for_training(
    path: Path, reading: GraphReading, store: StoreWriter, progress: Progress
) -> tuple[Facts, Labels, Splits]:
    source = SmilesTable(path, reading)
    table, bad = source.table, source.bad
    split = table.optional(reading.split_column, "split", "--split-column")
    method: str = reading.split_by or ("scaffold" if split is None else "column")
    method = "none" if reading.scored_split == ALL else method
    taken = {column for column in (source.smiles, source.ids, split) if column is not None}
    for name in reading.label_column or ():
        if table.find(name) in taken:
            raise InputError(
                f'{path}: "{name}" can\'t be a label, because it holds the SMILES, ids or splits.\n'
                "Name another --label-column."
            )
    labels, unused = read_labels(table, reading.label_column, reading.target_kind, taken, bad)
    written = source.write(store, method == "scaffold", progress)
    assignment = np.full(source.rows, NONE, np.int8)
    if split is not None and method == "column":
        assignment = by_column(read_columns(table, [split])[0], bad)
    skipped = bad.report(source.rows, reading.on_bad_rows == "skip")
    good = bad.others(source.rows)
    labels.values[~good] = np.nan
    if method == "scaffold":
        assignment[good] = splitting.by_scaffold(written.scaffolds[good])
    elif method == "none":
        assignment[good] = TEST
    elif method == "random":
        assignment[good] = splitting.at_random(int(good.sum()), reading.split_seed)
    splits = assigned(np.where(good, assignment, NONE))
    needed = needed_splits(reading.scored_split)
    _check_filled(
        {name: ids for name, ids in splits.items() if name in needed}, labels, method, path
    )
    notes = written.facts["notes"] + [f"Columns not used: {listed(unused)}"] * bool(unused)
    return written.facts | {"notes": notes + skipped, "split_by": method}, labels, splits


def _check_filled(splits: Splits, labels: Labels, method: str, path: Path) -> None:
    labelled = labels.any_known
    fixes = {
        "column": "Mark some rows as train, as valid and as test, or pass --split-by scaffold.",
        "scaffold": "There may be too few scaffolds: pass --split-by random.",
        "none": "Label some rows.",
        "random": "Label more rows, or give a --split-column.",
    }
    for name, ids in splits.items():
        if not labelled[ids].any():
            problem = "has no labelled molecule" if len(ids) else "is empty"
            raise InputError(f"{path}: the {name} split {problem}.\n{fixes[method]}")
