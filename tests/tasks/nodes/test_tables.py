import csv
import gzip
import math
import re
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn import metrics

import abreast
from abreast import InputError
from abreast.tasks.nodes.converting import describe
from tests.graphs import awkward_graph, node_store, save_tables

NODES = """id,name,label,height,weight,split
007,Zoë,cat,0.5,1.25,train
7,Al,dog,-0.25,0.75,train
p 9,Bo,,1.5,0.5,
x,Cy,cat,0.125,2,valid
y,Di,dog,1,-1.5,test
"""
EDGES = "src,dst\n007,7\n7,x\nx,y\ny,007\n"
RECIPE = {"hidden": 16, "layers": 2, "epochs": 30, "lr": 0.03, "dropout": 0}


def store_of(folder, nodes=NODES, edges=EDGES, **reading):
    folder.mkdir(exist_ok=True)
    for name, content in ("nodes", nodes), ("edges", edges):
        content = content.encode() if isinstance(content, str) else content
        (folder / f"{name}.csv").write_bytes(content)
    return node_store(folder, **reading)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_table_becomes_the_graph_that_it_describes(tmp_path):
    store = store_of(tmp_path, directed=True)
    assert store.text("ids", slice(0, 5)) == ["007", "7", "p 9", "x", "y"]
    features = [[0.5, 1.25], [-0.25, 0.75], [1.5, 0.5], [0.125, 2], [1, -1.5]]
    assert store.array("features").tolist() == features
    assert store.array("labels")[:, 0] == pytest.approx([0, 1, math.nan, 0, 1], nan_ok=True)
    assert store.array("offsets").tolist() == [0, 1, 2, 2, 3, 4]
    assert store.array("neighbors").tolist() == [4, 0, 1, 3]
    assert [store.array(s).tolist() for s in ("train", "valid", "test")] == [[0, 1], [3], [4]]
    assert 'Columns of nodes.csv not used: "name"' in describe(store.facts)


def european(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        (european(NODES).encode("cp1252"), european(EDGES).encode("utf-8-sig")),
        (gzip.compress(NODES.replace(",", "\t").encode()), EDGES.replace("src,dst", "From , TO")),
        (
            ("Pets;;\n\n# id is a tag\n" + european(NODES).replace("id;", " ID ;") + ";;;;;\n")
            .replace("\n", "\r\n")
            .encode("utf-16"),
            "# Directed graph\n# FromNodeId\tToNodeId\n007\t7\n7  x\n\nx y\ny 007 \n",
        ),
        (NODES, "007 7\n7 x\nx y\ny 007\n"),
        (NODES, "007,7,0.5\n7,x,1\nx,y,1\ny,007,1\n"),
        (NODES, "Citations\n\n" + EDGES.replace("src,dst", "citing,cited")),
        (NODES, "weight,target,source\n1,7,007\n1,x,7\n1,y,x\n1,007,y\n"),
        (NODES, EDGES.replace(",7\n", ",7.0\n")),
        (NODES[2:], ",7,x\n0,007,7\n1,7,x\n2,x,y\n3,y,007\n"),
        (NODES, "007 7 {}\n7 x {'weight': 1}\nx y {'weight': 1}\ny 007 {'a': 1, 'b': 2}\n"),
        (NODES.replace("id,", "tag:ID(Pet),"), EDGES.replace("src,dst", ":START_ID,:END_ID")),
        (
            NODES.replace(",split", ",train_mask,val_mask,test_mask,__index_level_0__")
            .replace(",train\n", ",True,False,False,0\n")
            .replace(",valid", ",0,1,0,3")
            .replace(",test\n", ",,,1,4\n")
            .replace(",\n", ",0,0,0,2\n"),
            EDGES,
        ),
    ],
    ids=range(12),
)
def test_tables_give_the_same_store_however_they_were_saved(tmp_path, nodes, edges):
    clean = store_of(tmp_path / "clean", directed=True)
    assert (
        store_of(tmp_path / "other", nodes, edges, directed=True).fingerprint == clean.fingerprint
    )


def test_list_columns_in_parquet_and_csv_equal_plain_columns(tmp_path):
    clean = store_of(tmp_path / "clean")
    lists = re.sub(r",([-.\d]+),([-.\d]+),", r',"[\1, \2]",', NODES).replace("height,weight", "x")
    assert store_of(tmp_path / "lists", lists).fingerprint == clean.fingerprint
    rows = rows_of(tmp_path / "clean/nodes.csv")
    for row in rows:
        row["x"] = [float(row.pop("height")), float(row.pop("weight"))]
        row["label"] = row["label"] or None
    parquet.write_table(pa.Table.from_pylist(rows), path := tmp_path / "people.parquet")
    options = {"nodes": path, "edges": tmp_path / "clean/edges.csv"}
    assert node_store(path, **options).fingerprint == clean.fingerprint


def test_only_features_of_an_awkward_scale_are_standardised_and_blanks_get_the_mean(tmp_path):
    incomes, small = np.array([2e4, 5e4, np.nan, 9e4, 1e4]), [0.5, 1, 0, -1, 1]
    cells = [
        "income,small",
        *(f"{a},{b}".replace("nan", "") for a, b in zip(incomes, small, strict=True)),
    ]
    nodes = "".join(f"{a},{b}\n" for a, b in zip(NODES.splitlines(), cells, strict=True))
    store = store_of(tmp_path, nodes, feature_columns=["inc*,small"])
    expected = np.nan_to_num((incomes - np.nanmean(incomes)) / np.nanstd(incomes))
    assert store.array("features") == pytest.approx(np.stack([expected, small], 1))
    assert store.facts["notes"] == [
        'Columns of nodes.csv not used: "name", "height", "weight"',
        'Standardised: "income"',
        'Filled 1 blank feature with the mean in training: "income"',
    ]


BAD_NODES = NODES + "\nx,Ed,cat,1,1,\n,Fa,cat,1,1,\nq,Gu,dog,tall,1,\nr,Hu,dog,1,1,later\ns,Io\n"


def test_bad_rows_are_reported_together_by_line(tmp_path):
    with pytest.raises(InputError) as error:
        store_of(tmp_path, BAD_NODES)
    assert str(error.value).splitlines() == [
        f"{tmp_path}/nodes.csv: 5 of 10 rows can't be used.",
        '  line 8: the id "x" is used again',
        "  line 9: the id is blank",
        '  line 10: "tall" in "height" isn\'t a number',
        '  line 11: "later" in "split" isn\'t train, valid or test',
        "  line 12: has 2 cells, but the header has 6",
        "Correct them, or pass --on-bad-rows skip.",
    ]
    with pytest.raises(
        InputError, match=r'line 6: target "07" is not an id in nodes.csv\n  line 8'
    ):
        store_of(tmp_path, edges=EDGES + "x,07\n\n,y\n")


def test_skipped_rows_are_named_and_leave_the_clean_graph(tmp_path):
    nodes = BAD_NODES.replace("007,Zoë", "z,Jo,cat,short,1,\n007,Zoë")
    store = store_of(tmp_path / "bad", nodes, EDGES + "z,x\nx,07\n", on_bad_rows="skip")
    assert store.fingerprint == store_of(tmp_path / "clean").fingerprint
    assert "Skipped 6 of 11 rows of nodes.csv:" in store.facts["notes"]
    assert '  line 6: source "z" was skipped in nodes.csv' in store.facts["notes"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": NODES.replace("id,", "tag,")}, r'It has "tag", "name".*\n.*--id-column'),
        ({"nodes": NODES.replace("label", "pet")}, "Name one with --label-column"),
        ({"edges": "a,b,c\nx,y,1\n"}, r'It has "a", "b", "c".\nName one with --source-column'),
        ({"nodes": NODES + "Total,,,2.875,3,\n"}, 'line 7: "Total" could be a row of totals'),
        ({"nodes": NODES.replace("name", "class")}, '"label", "class" could each be the label'),
        (
            {"nodes": "id,label\n" + "".join(f"{i},n{i}\n" for i in range(30))},
            "30 different values",
        ),
        ({"nodes": NODES.replace("cat", "[1]").replace("dog", "[2]")}, '"label" holds lists'),
        (
            {"nodes": NODES.replace("cat", "1e9").replace("dog", "1000000000.5")},
            "differ too little",
        ),
        ({"edges": "src,dst\na,b\n", "on_bad_rows": "skip"}, "1 of 1 rows can't be used"),
        ({"feature_columns": "name"}, '"name" can\'t be a feature'),
        ({"feature_columns": "label"}, 'no column "label" that could be a feature'),
        ({"nodes": NODES.replace("valid", "train")}, "valid split has no node with a label"),
        (
            {"nodes": NODES + "from,,,,,\nto,,,,,\n", "edges": "from,to\nx,y\n"},
            "could be the header or an edge",
        ),
    ],
)
def test_an_unclear_table_is_refused_with_the_option_that_helps(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        store_of(tmp_path, **change)


def test_classes_keep_their_leading_zeros(tmp_path):
    store = store_of(tmp_path, NODES.replace("cat", "01").replace("dog", "010"))
    assert store.facts["targets"]["spellings"] == [["01", "010"]]


def test_a_store_with_its_columns_in_another_order_is_refused(tmp_path):
    store_of(tmp_path / "a")
    run = abreast.train("nodes", tmp_path / "a", out=tmp_path / "run", max_steps=1)
    with pytest.raises(InputError, match="aren't ordered and scaled as"):
        run.evaluate(
            store_of(tmp_path / "b", NODES.replace("height,weight", "weight,height")).folder
        )


def test_a_split_is_drawn_60_20_20_within_each_class_by_its_own_seed(tmp_path):
    labels = ["a"] * 50 + ["b"] * 20 + ["c"] * 5 + [""] * 9
    nodes = "id,label\n" + "".join(f"{i},{label}\n" for i, label in enumerate(labels))
    first, second = (store_of(tmp_path, nodes, "0 1\n", split_seed=seed) for seed in (0, 1))
    for split, fifths in ("train", 3), ("valid", 1), ("test", 1):
        found = Counter(labels[node] for node in first.array(split))
        assert found == {"a": 10 * fifths, "b": 4 * fifths, "c": fifths}
    assert first.array("test").tolist() != second.array("test").tolist()


def test_a_graph_without_features_learns_its_communities(tmp_path, capsys):
    random = np.random.default_rng(0)
    edges = random.integers(60, size=(2, 900)) * 3 + random.integers(3, size=900)
    edges[1, :90] = random.integers(180, size=90)
    data = save_tables(tmp_path / "data", {"label": np.arange(180) % 3}, edges)
    run = abreast.train("nodes", data, out=tmp_path / "run", **RECIPE)
    assert run.summary["test"] > 0.9
    assert "other ids" not in capsys.readouterr().err
    run.predict(
        save_tables(tmp_path / "other", {"label": range(9)}, [[0], [1]]), out=tmp_path / "p.csv"
    )
    assert "other ids" in capsys.readouterr().err


GRAPH = awkward_graph(300, 180, 60)
X = GRAPH["x"].astype(float)
FEATURES = {f"f{i}": column * 100 + 1000 for i, column in enumerate(X.T)}
SPLIT = np.array(["train", "valid", "train", "test"] * 75)


@pytest.mark.parametrize(
    ("labels", "metric", "score"),
    [
        ({"a": X[:, 5] > 0, "b": X[:, 6] > 0.5}, "rocauc", metrics.roc_auc_score),
        ({"a": X[:, 5] * 50 + 7}, "rmse", metrics.root_mean_squared_error),
        ({"a": np.where(X[:, 5] > 1, "yes", "no")}, "rocauc", metrics.roc_auc_score),
        ({"a": np.where(X[:, 5] > 0, "yes", "no")}, "accuracy", metrics.accuracy_score),
    ],
    ids=["multi-label", "regression", "unbalanced", "balanced"],
)
def test_each_kind_of_target_is_learned_and_scored_as_scikit_learn_does(
    tmp_path, labels, metric, score
):
    data = save_tables(tmp_path / "data", FEATURES | labels | {"split": SPLIT}, GRAPH["edge_index"])
    run = abreast.train("nodes", data, out=tmp_path / "run", label_column=list(labels), **RECIPE)
    out = run.predict(out=tmp_path / "p.parquet", probabilities=metric != "rmse")
    found, true = parquet.read_table(out).to_pydict(), np.stack(list(labels.values()), 1)
    names = list(labels) if len(labels) > 1 else ["p_yes" if metric == "rocauc" else "prediction"]
    predicted = np.array([found[name] for name in names]).T
    expected = score(true[SPLIT == "test"].squeeze(), predicted[SPLIT == "test"].squeeze())
    assert (run.summary["metric"], run.summary["test"]) == (metric, pytest.approx(expected, 1e-5))
    assert expected < 20 if metric == "rmse" else expected > 0.85


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    labels = np.array(["=A1", "b", "c"])[X[:, :3].argmax(1)]
    data = save_tables(folder / "data", FEATURES | {"label": labels}, GRAPH["edge_index"])
    tables = {"nodes": data / "nodes.csv", "edges": data / "edges.csv"}
    return abreast.train("nodes", out=folder / "run", precision="fp64", **tables, **RECIPE)


@pytest.fixture(scope="module")
def predicted(run):
    out = run.predict(out=run.path / "all.parquet", probabilities=True, embeddings=True)
    return {row["id"]: row for row in parquet.read_table(out).to_pylist()}


def test_listed_nodes_get_their_rows_in_order_on_any_number_of_processes(run, predicted, tmp_path):
    ids = ["n299", "n0", "n17", "n0"]
    (tmp_path / "ids.txt").write_text("\n".join(ids))
    for given, devices in (ids, "cpu"), (",".join(ids), "cpu"), (tmp_path / "ids.txt", "cpu:2"):
        options = {"ids": given, "devices": devices, "probabilities": True, "embeddings": True}
        rows = parquet.read_table(run.predict(out=tmp_path / "p.parquet", **options)).to_pylist()
        assert rows == [pytest.approx(predicted[name]) for name in ids]
    assert list(rows[0])[:7] == [
        "id",
        "prediction",
        "confidence",
        "p_=A1",
        "p_b",
        "p_c",
        "embedding_0",
    ]
    assert len(rows[0]) == 6 + 16
    assert rows[0][f"p_{rows[0]['prediction']}"] == rows[0]["confidence"]


def test_unknown_ids_are_refused(run, tmp_path):
    (tmp_path / "ids.csv").write_text("note,ID\na,n1\nb,n300\n")
    for given, message in (tmp_path / "ids.csv", 'line 3: "n300"'), ("n1,n300", '"n300": no such'):
        with pytest.raises(InputError, match=message):
            run.predict(out=tmp_path / "p.csv", ids=given)
    with pytest.raises(InputError, match="would be lost"):
        run.predict(out=tmp_path / "ids.csv", ids=tmp_path / "ids.csv")


def test_a_new_graph_is_scaled_as_the_old_one_was_and_needs_no_labels(run, predicted, tmp_path):
    """Its columns are in another order, and its extra isolated nodes would shift the means."""
    columns = {name: np.append(FEATURES[name], [9000] * 50) for name in reversed(FEATURES)}
    data = save_tables(tmp_path / "new", columns | {"extra": range(350)}, GRAPH["edge_index"])
    tables = {"nodes": data / "nodes.csv", "edges": data / "edges.csv"}
    rows = rows_of(run.predict(out=tmp_path / "p.csv", **tables))
    assert len(rows) == 350
    assert {row["prediction"] for row in rows} == {"'=A1", "b", "c"}
    for row in rows[:300]:
        assert float(row["confidence"]) == pytest.approx(predicted[row["id"]]["confidence"])
    del columns["f3"]
    with pytest.raises(InputError, match='has no column "f3"'):
        run.predict(save_tables(tmp_path / "less", columns, [[0], [1]]), out=tmp_path / "p.csv")


def test_moved_tables_evaluate_to_the_summary(run, tmp_path):
    data = shutil.copytree(run.path.parent / "data", tmp_path / "moved")
    assert run.evaluate(data)["score"] == run.evaluate()["score"] == run.summary["test"]
