"""Small synthetic graphs, and ways to save and open them."""

import gzip

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from abreast.progress import Progress
from abreast.tasks.jobs import Setup
from abreast.tasks.nodes.recipe import NodeRecipe
from abreast.tasks.nodes.task import NODES
from abreast.tasks.preparing import store_for
from abreast.world import World


def awkward_graph(nodes=120, train=71, valid=23, seed=0):
    """Has a hub, isolated nodes, self-loops, repeated edges and unlabelled nodes in each split."""
    random = np.random.default_rng(seed)
    joined = nodes - 6
    ordinary = random.integers(joined, size=(2, 3 * nodes))
    hub = np.stack([np.arange(joined), np.zeros(joined, int)])
    loops = np.array([[3, 3, 7, nodes - 1], [3, 3, 7, nodes - 1]])
    y = random.integers(4, size=nodes).astype(float)
    x = random.normal(size=(nodes, 9)).astype(np.float32)
    x[np.arange(nodes), y.astype(int)] += 2
    order = random.permutation(nodes)
    y[order[2::4]] = np.nan
    return {
        "x": x,
        "y": y,
        "edge_index": np.concatenate([ordinary, hub, loops, ordinary[:, :9]], 1),
        "train_idx": order[:train],
        "valid_idx": order[train : train + valid],
        "test_idx": order[train + valid :],
    }


def save_npz(folder, arrays, name="graph"):
    np.savez(folder / f"{name}.npz", **arrays)
    return folder / f"{name}.npz"


def save_npy(folder, arrays):
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def save_csvs(root, tables):
    for name, table in tables.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(root / f"{name}.csv.gz", "wt") as file:
            np.savetxt(file, table, fmt="%.9g", delimiter=",")
    return root


def save_ogb(root, arrays):
    tables = {
        "raw/node-feat": arrays["x"],
        "raw/node-label": arrays["y"],
        "raw/edge": arrays["edge_index"].T,
        "raw/num-node-list": [len(arrays["x"])],
        "raw/num-edge-list": [arrays["edge_index"].shape[1]],
    }
    splits = {f"split/time/{s}": arrays[f"{s}_idx"] for s in ("train", "valid", "test")}
    return save_csvs(root, tables | splits)


def save_binary_ogb(root, arrays, order="C"):
    for path in (save_ogb(root, arrays) / "raw").iterdir():
        path.unlink()
    np.savez_compressed(
        root / "raw/data.npz",
        edge_index=arrays["edge_index"].copy(order),
        node_feat=arrays["x"].copy(order),
        node_year=np.ones((len(arrays["x"]), 1)),
        num_nodes_list=[len(arrays["x"])],
        num_edges_list=[arrays["edge_index"].shape[1]],
    )
    np.savez_compressed(root / "raw/node-label.npz", node_label=arrays["y"][:, None])
    return root


def save_tables(folder, columns, edges):
    """Node `i` gets the id `ni`."""
    folder.mkdir()
    ids = [f"n{i}" for i in range(len(next(iter(columns.values()))))]
    csv.write_csv(pa.table({"id": ids, **columns}), folder / "nodes.csv")
    csv.write_csv(pa.table(list(np.array(ids)[edges]), ["src", "dst"]), folder / "edges.csv")
    return folder


def rewrite(path, change):
    """Replace the lines of a gzipped file by `change(lines)`."""
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    path.write_bytes(gzip.compress("".join(f"{line}\n" for line in change(lines)).encode()))


def node_store(data, **reading):
    return store_for(NODES, data, reading, Progress())


def node_setup(data, directed=False, **options):
    store = node_store(data, directed=directed)
    recipe = NodeRecipe(**{"precision": "fp64", "hidden": 12} | options)
    return Setup(NODES, store, NODES.settle(recipe, store.facts, Progress()), store.facts)


def task_and_model(setup, noise=0.1):
    """The task, and a model none of whose parameters is zero."""
    task = setup.open(World())
    torch.manual_seed(0)
    model = task.build_model().double()
    for parameter in model.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    return task, model
