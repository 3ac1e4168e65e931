"""From a user's folder or table of graphs to a store."""

from pathlib import Path

import numpy as np

from abreast.data.arrays import chunks_of
from abreast.data.splits import count_splits, describe_splits, with_all
from abreast.data.store import Facts, StoreWriter
from abreast.errors import InputError
from abreast.options import flag
from abreast.progress import Progress
from abreast.tasks import targets
from abreast.tasks.graphs import ogb_folder
from abreast.tasks.graphs.recipe import GraphReading
from abreast.tasks.graphs.smiles_table import SmilesTable, read_for_training

OPTIONS_OF_TABLES = ("smiles_column", "id_column", "split_column", "split_by")


def source_files(data: Path, reading: object) -> list[Path]:
    if data.is_file():
        return [data]
    if (data / "raw").is_dir():
        return ogb_folder.source_files(data)
    raise InputError(
        f"{data}: isn't a set of graphs that Abreast can read.\n"
        "Give a CSV or Parquet file of SMILES, or a folder in OGB's layout (raw/ and split/)."
    )


def convert(data: Path, reading: GraphReading, store: StoreWriter, progress: Progress) -> Facts:
    for name in ("directed",) if data.is_file() else OPTIONS_OF_TABLES:
        if getattr(reading, name):
            kind = "a table of SMILES" if data.is_file() else "a folder in OGB's layout"
            raise InputError(f"{data}: {flag(name)} has no effect on {kind}.\nLeave it out.")
    if data.is_file():
        facts, labels, splits = read_for_training(data, reading, store, progress)
        facts["metric"] = None
    else:
        facts = ogb_folder.write_graphs(data, reading.directed, store, progress)
        labels, splits = ogb_folder.read_labels(data, facts["graphs"], reading.label_column)
        facts |= {"split_by": "folder", "metric": ogb_folder.official_metric(data, labels)}
    facts["targets"] = targets.encode(
        labels, reading.target_kind, reading.positive_class, with_all(splits), str(data)
    )
    store.write("labels", np.float32, chunks_of(labels.values))
    for split, ids in splits.items():
        store.write(split, np.int64, [ids])
    return facts | {"splits": count_splits(splits, labels.any_known)}


def convert_inputs(
    data: Path, reading: GraphReading, store: StoreWriter, progress: Progress
) -> Facts:
    """Only the graphs, for prediction: no labels are needed, and no row stops the rest."""
    if not data.is_file():
        return ogb_folder.write_graphs(data, reading.directed, store, progress)
    source = SmilesTable(data, reading, keeps_empty_rows=True)
    facts = source.write(store, False, progress).facts
    if len(source.bad):
        progress.note(
            f"{len(source.bad):,} of {source.rows:,} rows have an error and no prediction"
        )
    return facts


def describe(facts: Facts) -> list[str]:
    inputs, graphs, nodes, edges = (facts[name] for name in ("inputs", "graphs", "nodes", "edges"))
    if inputs["molecules"]:
        sizes = f"Molecules: {graphs:,}, with {nodes:,} atoms and {edges // 2:,} bonds"
    else:
        sizes = (
            f"Graphs: {graphs:,}, with {nodes:,} nodes of {inputs['node']:,} features and "
            f"{edges:,} directed edges of {inputs['edge']:,}"
        )
    how = {"scaffold": " by scaffold", "random": " at random", "column": " from the column"}
    splits = describe_splits(facts["splits"], graphs, how.get(facts["split_by"], ""))
    return [sizes, targets.describe(facts["targets"]), splits, *facts["notes"]]
