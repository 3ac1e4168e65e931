"""Small tables of molecules with synthetic labels, and the ogb package without its network call."""

import csv
import importlib
import sys

import numpy as np

from abreast.progress import Progress
from abreast.tasks.graphs.recipe import GraphRecipe
from abreast.tasks.graphs.task import GRAPHS
from abreast.tasks.jobs import Setup
from abreast.tasks.preparing import store_for

RINGS = ["c1ccccc1", "C1CC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CCNCC1", "C1CCC1", "c1cnoc1"]
CHAINS = ["C", "OC", "NC(=O)", "F/C=C/", "C[C@H](N)", "[O-]C(=O)", "N#C", "[Na+].[O-]"]
SMILES = ["C", "O", "[Fe+2]", "CC=O"] + [chain + ring for chain in CHAINS for ring in RINGS]


def import_ogb(module):
    sys.modules["outdated"] = None  # else importing ogb asks a server for its latest version
    return importlib.import_module(f"ogb.{module}")


def save_table(path, columns):
    """NaN is written as an empty cell."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file).writerows([columns, *(["" if c != c else c for c in row] for row in rows)])
    return path


def splits(rows, valid=8, test=8):
    return ["train"] * (rows - valid - test) + ["valid"] * valid + ["test"] * test


def binary_columns(tasks=3, rows=None):
    rows, random = rows or len(SMILES), np.random.default_rng(0)
    labels = random.integers(2, size=(tasks, rows)).astype(float)
    labels[random.random(labels.shape) < 0.3] = np.nan
    targets = {f"task{task}": column for task, column in enumerate(labels)}
    return {"smiles": SMILES[:rows], **targets, "split": splits(rows)}


def graph_store(data, **reading):
    return store_for(GRAPHS, data, reading, Progress())


def graph_setup(data, reading=None, **options):
    store = graph_store(data, **reading or {})
    recipe = GraphRecipe(**{"precision": "fp64", "hidden": 8, "layers": 3} | options)
    return Setup(GRAPHS, store, GRAPHS.settle(recipe, store.facts, Progress()), store.facts)


def stored_graph(store, index):
    """A graph's node features, and its edges as sorted (source, target, *features)."""
    first, stop = store.array("node_offsets")[index : index + 2]
    offsets = store.array("edge_offsets")[first : stop + 1]
    edges = slice(offsets[0], offsets[-1])
    targets = np.arange(stop - first).repeat(np.diff(offsets))
    rows = np.column_stack(
        [store.array("sources")[edges], targets, store.array("edge_features")[edges]]
    )
    return store.array("node_features")[first:stop].tolist(), sorted(rows.tolist())
