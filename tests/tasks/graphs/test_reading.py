import csv
from collections import defaultdict

import numpy as np
import pytest
from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from abreast import InputError
from abreast.tasks.graphs import ogb_folder, splitting
from abreast.tasks.graphs.molecules import featurize
from tests.graphs import rewrite, save_csvs
from tests.molecules import SMILES, graph_setup, graph_store, import_ogb, save_table, stored_graph

SPLITS = ("train", "valid", "test")
ROWS = len(SMILES)
BITS, NUMBERS = [0, 1] * (ROWS // 2), list(np.linspace(0, 9, ROWS))


def ogbs_graph(smiles):
    graph = import_ogb("utils").smiles2graph(smiles)
    edges = np.column_stack([graph["edge_index"].T, graph["edge_feat"]])
    return graph["node_feat"].tolist(), sorted(edges.tolist())


@pytest.mark.parametrize("every", [9, pytest.param(1, marks=pytest.mark.slow)])
def test_hiv_is_featurised_as_ogb_does_it(real_data, tmp_path, every):
    header, *rows = filter(None, real_data("moleculenet/HIV.csv").read_text().splitlines())
    (path := tmp_path / "HIV.csv").write_text("\n".join([header, *rows[::every]]))
    store = graph_store(path, on_bad_rows="skip", split_by="random")
    with path.open() as file, rdBase.BlockLogs():
        smiles = [row["smiles"] for row in csv.DictReader(file)]
        errors = store.text("errors", slice(0, len(smiles)))
        assert len(errors) == len(range(0, 41_127, every))
        for index, (text, error) in enumerate(zip(smiles, errors, strict=True)):
            if error:
                assert Chem.MolFromSmiles(text) is None
            else:
                assert stored_graph(store, index) == ogbs_graph(text), text
    assert store.facts["targets"]["names"] == ["HIV_active"]


def test_unusual_atoms_and_bonds_are_featurised_as_ogb_does_it():
    for smiles in [
        "*C",
        "[CH2]",
        "[Fe+7]",
        "[2H]O[H]",
        "N->[Pt]",
        "F[Pt@SP1](F)(Cl)Cl",
        "C/C=C\\C",
    ]:
        graphs = featurize([smiles], with_scaffolds=True).graphs
        edges = np.column_stack([graphs.edges, graphs.edge_features])
        assert (graphs.node_features.tolist(), sorted(edges.tolist())) == ogbs_graph(smiles)


@pytest.mark.parametrize(
    ("name", "graphs", "kind", "metric"),
    [
        ("molbace", 1513, "binary", "rocauc"),
        ("molesol", 1128, "regression", "rmse"),
        ("molfreesolv", 642, "regression", "rmse"),
    ],
)
def test_ogbs_folders_are_read_as_its_own_reader_does(
    real_data, name, graphs, kind, metric, monkeypatch
):
    monkeypatch.setattr(ogb_folder, "EDGES_AND_NODES_PER_CHUNK", 5000)
    folder = real_data(f"ogbg_{name}")
    setup = graph_setup(folder)
    assert (setup.store.facts["targets"]["kind"], setup.recipe.metric) == (kind, metric)
    expected = import_ogb("io.read_graph_raw").read_csv_graph_raw(
        folder / "raw", add_inverse_edge=True
    )
    assert len(expected) == setup.store.facts["graphs"] == graphs
    for index, graph in enumerate(expected):
        edges = np.column_stack([graph["edge_index"].T, graph["edge_feat"]])
        assert stored_graph(setup.store, index) == (
            graph["node_feat"].tolist(),
            sorted(edges.tolist()),
        )


def small_folder(root):
    tables = {
        "raw/num-node-list": [2, 3, 1],
        "raw/num-edge-list": [1, 4, 0],
        "raw/edge": [[0, 1], [0, 1], [1, 0], [2, 2], [2, 0]],
        "raw/node-feat": np.ones((6, 9)),
        "raw/edge-feat": np.eye(5, 3),
        "raw/graph-label": [[0, 1], [1, np.nan], [0, 0]],
    }
    return save_csvs(root, tables | {f"split/s/{split}": [i] for i, split in enumerate(SPLITS)})


def test_only_missing_reverse_edges_are_added_and_a_known_set_gets_its_metric(tmp_path):
    setup = graph_setup(small_folder(tmp_path / "ogbg_molpcba"))
    assert [edge[:2] for edge in stored_graph(setup.store, 1)[1]] == [
        [0, 1],
        [0, 2],
        [1, 0],
        [2, 0],
        [2, 2],
    ]
    assert setup.recipe.metric == "ap"
    assert graph_setup(small_folder(tmp_path / "mine")).recipe.metric == "rocauc"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("edge", lambda rows: ["0,2", *rows[1:]], "line 1: 2 is not a node of this edge's graph"),
        ("edge", lambda rows: rows[:-1], "has 4 rows, but the counts add up to 5 edges"),
        ("node-feat", lambda rows: rows * 2, "has 12 rows, but the counts add up to 6 nodes"),
        ("edge-feat", lambda rows: [*rows[:4], "0,6,0"], "line 5, column 2: 6 is not one of OGB's"),
        ("num-node-list", lambda rows: ["2", "4", "0"], "line 3: 0 is not a possible count"),
        ("graph-label", lambda rows: rows[:2], "has 2 rows, but there are 3 graphs"),
        (
            "graph-label",
            lambda rows: [*rows[:2], "0,inf"],
            "line 3, column 2: the label isn't finite",
        ),
    ],
)
def test_a_bad_folder_is_refused_with_the_line_and_the_cause(tmp_path, name, change, message):
    rewrite(small_folder(tmp_path) / f"raw/{name}.csv.gz", change)
    with pytest.raises(InputError, match=rf"{name}\.csv\.gz.*{message}"):
        graph_store(tmp_path)


def test_scaffold_groups_are_dealt_from_the_largest_and_the_last():
    scaffolds = np.array([1, 7, 7, 2, 7, 5, 5, 7, 3, 7], np.uint64)
    assert splitting.by_scaffold(scaffolds).tolist() == [2, 0, 0, 1, 0, 0, 0, 0, 0, 0]


def test_the_default_split_keeps_each_scaffold_together(real_data):
    path = real_data("moleculenet/BBBP.csv")
    store, splits_of = graph_store(path, on_bad_rows="skip"), defaultdict(set)
    with path.open() as file, rdBase.BlockLogs():
        smiles = [row["smiles"] for row in csv.DictReader(file)]
        for split in SPLITS:
            for row in store.array(split):
                splits_of[MurckoScaffoldSmiles(smiles[row], includeChirality=True)].add(split)
    assert set(map(len, splits_of.values())) == {1}
    assert [len(store.array(split)) for split in SPLITS] == [1631, 204, 204]


def test_a_random_split_follows_its_own_seed(tmp_path):
    path = save_table(tmp_path / "t.csv", {"smiles": SMILES, "y": BITS})
    first, second = (graph_store(path, split_by="random", split_seed=seed) for seed in (0, 1))
    assert [len(first.array(split)) for split in SPLITS] == [54, 7, 7]
    assert sorted(np.concatenate([first.array(split) for split in SPLITS])) == list(range(ROWS))
    assert first.array("test").tolist() != second.array("test").tolist()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"": range(ROWS), "a": BITS, "Mol ID": range(ROWS), "b": ["yes", "No"] * 34}, ["a", "b"]),
        ({"name": SMILES, "logP": NUMBERS}, ["logP"]),
        ({"name": SMILES, "kind": list("abcd") * 17}, ["kind"]),
        ({"weight": NUMBERS, "Label": BITS}, ["Label"]),
        ({"acid": BITS}, ["acid"]),
    ],
)
def test_evident_label_columns_need_no_option(tmp_path, columns, expected):
    store = graph_store(save_table(tmp_path / "t.csv", {"SMILES": SMILES} | columns))
    assert store.facts["targets"]["names"] == expected


@pytest.mark.parametrize(
    ("columns", "reading", "message"),
    [
        ({"a": BITS, "b": NUMBERS}, {}, "isn't evident what to predict"),
        ({"MW": NUMBERS, "class": list("abcd") * 17}, {}, "isn't evident what to predict"),
        ({"y": [">10000"] * 50 + NUMBERS[:18]}, {}, 'line 2: ">10000" in "y" isn\'t a number'),
        ({"y": [f"{n} nM" for n in range(ROWS)]}, {}, '"0 nM" in "y" isn\'t a number'),
        ({"y": ["NT"] * 50 + BITS[:18]}, {}, '"NT" in "y" isn\'t a number'),
        ({}, {}, "isn't evident what to predict"),
        ({"a": BITS}, {"label_column": "b"}, 'no column "b". It has "smiles", "a"'),
        ({"a": BITS}, {"label_column": "smiles"}, '"smiles" can\'t be a label'),
        ({"a": BITS, "split": ["train", "test"] * 34}, {}, "valid split is empty"),
        ({"a": BITS, "smiles": ["CCO"] * ROWS}, {}, "too few scaffolds"),
        ({"a": BITS}, {"directed": True}, "--directed has no effect"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(tmp_path, columns, reading, message):
    with pytest.raises(InputError, match=message):
        graph_store(save_table(tmp_path / "t.csv", {"smiles": SMILES} | columns), **reading)


def test_bad_rows_are_listed_by_line_and_can_be_skipped(tmp_path):
    good = "C,1.5,train\nCC,2,Val\nCCC,3,test\nN,4,\n"
    bad = "\nC1CC,1,train\n,1,train\nCC O,1,train\nC(C)(C)(C)(C)C,1,train\n"
    bad += "C,>10,train\nC,1,trian\nC,1\n"
    (tmp_path / "t.csv").write_text("smiles,y,split\n" + good + bad)
    with pytest.raises(InputError) as refusal:
        graph_store(tmp_path / "t.csv")
    head, *listed, fix = str(refusal.value).splitlines()
    assert head.endswith("t.csv: 7 of 11 rows can't be used.")
    assert "--on-bad-rows skip" in fix
    causes = [
        "'C1CC' isn't valid",
        "empty",
        "'CC O' isn't",
        "valence",
        '">10" in "y"',
        '"trian"',
        "2 cells",
    ]
    for number, (line, cause) in enumerate(zip(listed, causes, strict=True), 7):
        assert line.startswith(f"  line {number}: ")
        assert cause in line
    store = graph_store(tmp_path / "t.csv", on_bad_rows="skip")
    assert [store.array(split).tolist() for split in SPLITS] == [[0], [1], [2]]
    assert store.facts["notes"][1:] == listed
