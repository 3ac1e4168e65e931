import gzip
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch_geometric.data import Data

import abreast
from abreast import InputError
from abreast.data import arrays
from abreast.data.store import Store
from abreast.tasks.nodes import topology
from abreast.tasks.nodes.converting import describe
from tests.graphs import awkward_graph, node_store, rewrite, save_binary_ogb, save_npz, save_ogb
from tests.ranks import lines


@given(
    st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=3, max_size=60)
    | st.just([]),
    st.booleans(),
)
def test_the_store_holds_each_nodes_neighbors(pairs, directed):
    edges = np.array(pairs, int).reshape(-1, 2).T
    graph = awkward_graph(12, 4, 4) | {"edge_index": edges, "y": np.arange(12)}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(topology, "MOST_KEYS_SORTED_AT_ONCE", 7)
        patch.setattr(arrays, "VALUES_PER_CHUNK", 14)
        store = node_store(save_npz(Path(folder), graph), directed=directed)
    expected = pairs if directed else {*pairs, *((b, a) for a, b in pairs)}
    lists = np.split(store.array("neighbors"), store.array("offsets")[1:-1])
    for node, neighbors in enumerate(lists):
        others = sorted(a for a, b in expected if b == node != a)
        assert neighbors.tolist() == [a for a, b in expected if a == b == node] + others
        assert store.array("degrees")[node] == len(others)
    assert store.facts["edges"] == len(pairs if directed else set(map(frozenset, pairs)))
    assert store.facts["isolated"] == 12 - len({n for a, b in pairs if a != b for n in (a, b)})


def test_cora_is_described_as_published(cora):
    assert describe(node_store(cora).facts) == [
        "Nodes: 2,708 (0 isolated, 0 unlabelled), with 1,433 features",
        "Edges: 5,278 undirected (0 self-loops)",
        'Targets: 1 multiclass ("label"), with 0 labels missing; the 7 classes are '
        '"0", "1", "2", "3", "4", "5", "6"',
        "Splits: train 140, valid 500, test 1,000; 1,068 in none",
    ]


def test_citeseers_isolated_and_unlabelled_nodes_are_counted(real_data):
    facts = node_store(real_data("citeseer/citeseer.npz")).facts
    assert (facts["nodes"], facts["isolated"], facts["unlabelled"]) == (3327, 48, 15)


def test_other_usual_forms_of_the_arrays_give_the_same_store(tmp_path):
    graph = awkward_graph()
    graph["valid_idx"].sort()
    other = graph | {
        "x": np.asfortranarray(graph["x"].astype(">f8")),
        "y": np.nan_to_num(graph["y"], nan=-1).astype(np.int8)[:, None],
        "edge_index": graph["edge_index"].T.astype(np.uint16),
        "test_idx": graph["test_idx"][None],
        "valid_idx": np.isin(np.arange(120), graph["valid_idx"]),
    }
    stores = [node_store(save_npz(tmp_path, g, name)) for name, g in [("a", graph), ("b", other)]]
    assert stores[0].fingerprint == stores[1].fingerprint


def test_blank_labels_windows_line_ends_and_plain_csv_give_the_same_store(tmp_path):
    clean, root = (save_ogb(tmp_path / name, awkward_graph()) for name in "ab")
    for path in list(root.rglob("*.gz")):
        text = gzip.decompress(path.read_bytes()).decode().replace("nan", "") + "\n"
        path.with_suffix("").write_text(text, encoding="utf-8-sig", newline="\r\n")
        path.unlink()
    assert node_store(root).fingerprint == node_store(clean).fingerprint


@pytest.mark.parametrize("order", "CF")
def test_ogbs_binary_layout_gives_the_same_store_in_either_order(tmp_path, order, monkeypatch):
    graph = awkward_graph()
    expected, root = (
        node_store(save_npz(tmp_path, graph)),
        save_binary_ogb(tmp_path / "b", graph, order),
    )
    monkeypatch.setattr(arrays, "VALUES_PER_CHUNK", 100)
    assert node_store(root).fingerprint == expected.fingerprint


def test_sparse_matrices_give_the_store_of_their_dense_arrays(tmp_path):
    graph = awkward_graph()
    x, y = graph["x"].clip(0), graph["y"]
    edges = sparse.csr_array((np.ones(487), tuple(graph["edge_index"])), (120, 120))
    parts = {
        f"{name}_{part}": getattr(matrix, part)
        for name, matrix in (("adj", edges), ("attr", sparse.csr_array(x)))
        for part in ("data", "indices", "indptr", "shape")
    }
    dense = node_store(save_npz(tmp_path, {"x": x, "y": y, "edge_index": graph["edge_index"]}))
    assert (
        node_store(save_npz(tmp_path, parts | {"labels": y}, "b")).fingerprint == dense.fingerprint
    )


def test_a_dict_and_a_pyg_object_give_the_store_of_their_file(tmp_path):
    graph = awkward_graph()
    masks = {}
    for ours, theirs in ("train", "train"), ("valid", "val"), ("test", "test"):
        graph[f"{ours}_idx"].sort()
        masks[f"{theirs}_mask"] = torch.from_numpy(np.isin(range(120), graph[f"{ours}_idx"]))
    pyg = Data(
        **{name: torch.from_numpy(graph[name]) for name in ("x", "y", "edge_index")}, **masks
    )
    expected = node_store(save_npz(tmp_path, graph)).fingerprint
    for name, data in ("dict", graph), ("pyg", pyg):
        assert (
            Store.open(abreast.prepare("nodes", data, out=tmp_path / name)).fingerprint == expected
        )


@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
def test_float16_features_train_as_their_rounded_values_do(tmp_path, model):
    graph = awkward_graph()
    rounded = graph | {"x": graph["x"].astype(np.float16).astype(np.float32)}
    options = {"model": model, "max_steps": 3, "hidden": 8, "precision": "fp64"}
    half = abreast.train("nodes", graph, out=tmp_path / "a", feature_type="float16", **options)
    single = abreast.train("nodes", rounded, out=tmp_path / "b", **options)
    losses = [[line["loss"] for line in lines(r.path / "steps.jsonl")] for r in (half, single)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-12)
    assert half.summary == single.summary


def test_features_beyond_float16_are_refused(tmp_path):
    data = save_npz(tmp_path, awkward_graph() | changed("x", (8, 2), 7e4))
    with pytest.raises(InputError, match="feature 2 of node 8 is 70000, beyond float16"):
        node_store(data, feature_type="float16")


def changed(name, place, value):
    array = awkward_graph()[name].astype(type(value))
    array[place] = value
    return {name: array}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            changed("edge_index", (1, slice(7, 10)), 120),
            r"edge_index, edge 7: target 120 is not a node \(2 more",
        ),
        (changed("edge_index", (0, 4), -1), "edge 4: source -1 is not a node"),
        (changed("edge_index", (0, 4), 1.5), "edge 4: source 1.5 is not a node"),
        ({"edge_index": np.zeros((3, 5), int)}, r"has shape \[3, 5\]"),
        (changed("x", (8, 2), np.nan), "array x, row 8, column 2: the feature is missing or NaN"),
        (changed("x", (8, 2), 1e300), "beyond float32"),
        ({"x": np.zeros((120, 0))}, "array x: is empty"),
        ({"x": np.array([{}] * 120)}, "pickled Python objects"),
        ({"y": np.arange(119)}, "array y: has 119 rows, but there are 120 nodes"),
        ({"y": np.ones(120)}, "fewer than two classes"),
        ({"y": np.array(["a"] * 120)}, "Save an array of numbers"),
        (changed("y", 6, 2.0**30), "array y, row 6: 1073741824 is too large for a label"),
        ({"valid_idx": np.array([], int)}, "valid_idx: the valid split is empty"),
        ({"valid_idx": awkward_graph()["train_idx"][2:3]}, "valid split has no node with a label"),
        ({"test_idx": awkward_graph()["train_idx"][:2]}, "in both the train and the test split"),
        (changed("train_idx", 3, 120), "train_idx, row 3: there is no node 120"),
        (changed("train_idx", slice(3, 5), 0), "node 0 is listed again"),
        ({"test_idx": np.ones(5, bool)}, "is a mask of 5"),
        ({"y": None}, "has no labels"),
    ],
)
def test_bad_arrays_are_refused_with_the_place_and_the_cause(tmp_path, change, message):
    graph = {name: array for name, array in (awkward_graph() | change).items() if array is not None}
    with pytest.raises(InputError, match=rf"graph\.npz.*{message}|{message}.$"):
        node_store(save_npz(tmp_path, graph))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("raw/edge", lambda rows: [rows[0], "", "4,500", *rows[2:]], "line 3: target 500 is not"),
        ("raw/edge", lambda rows: ["src,dst", *rows], "line 1: 'src' is not a number"),
        ("raw/edge", lambda rows: [*rows[:5], "1,2,3"], "line 6: has 3 values"),
        ("raw/edge", lambda rows: rows[:10], "has 10 edges, but .* says 487"),
        ("raw/node-feat", lambda rows: [rows[0], "1,,1,1,1,1,1,1,1"], "line 2, column 2: the feat"),
        ("raw/node-feat", lambda rows: [], "is empty"),
        ("raw/node-label", lambda rows: [*rows, "1"], "has 121 rows"),
        ("raw/num-node-list", lambda rows: ["60", "60"], "lists 2 graphs"),
        ("split/time/test", lambda rows: [], "the test split is empty"),
    ],
)
def test_bad_csv_files_are_refused_with_the_line_and_the_cause(tmp_path, name, change, message):
    rewrite(save_ogb(tmp_path, awkward_graph()) / f"{name}.csv.gz", change)
    with pytest.raises(InputError, match=rf"{name}\.csv\.gz.*{message}"):
        node_store(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "split/other").mkdir(), r"several splits \(other, time\)"),
        (lambda root: (root / "split/time/split_dict.pt").touch(), "pickle, which Abreast never"),
        (lambda root: (root / "raw/edge.csv.gz").unlink(), "has no edge.csv.gz"),
        (
            lambda root: (p := root / "raw/node-feat.csv.gz").write_bytes(p.read_bytes()[:-90]),
            "can't be read",
        ),
    ],
)
def test_a_broken_folder_is_refused(tmp_path, spoil, message):
    spoil(save_ogb(tmp_path, awkward_graph()))
    with pytest.raises(InputError, match=message):
        node_store(tmp_path)
