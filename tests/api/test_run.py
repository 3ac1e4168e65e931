import csv
import json
import shutil

import numpy as np
import pytest
from pyarrow import parquet

import abreast
from abreast import InputError
from tests.graphs import awkward_graph, save_npz, save_ogb

GRAPH = awkward_graph()
GRAPH["y"] = GRAPH["y"] * 10 + 5  # classes needn't be consecutive
RECIPE = {"hidden": 8, "layers": 2, "epochs": 15, "lr": 0.03, "precision": "fp64"}


@pytest.fixture
def data(tmp_path):
    return save_npz(tmp_path, GRAPH)


@pytest.fixture
def run(data, tmp_path):
    return abreast.train("nodes", data, out=tmp_path / "run", **RECIPE)


def test_a_moved_run_evaluates_to_its_summary(run, tmp_path):
    moved = abreast.Run(shutil.move(run.path, tmp_path / "elsewhere"))
    for split in ("valid", "test"):
        expected = {"metric": "accuracy", "split": split, "score": moved.summary[split]}
        assert moved.evaluate(split=split) == expected


def test_predictions_carry_the_users_classes_on_any_number_of_processes(run, tmp_path):
    with run.predict(out=tmp_path / "new" / "p.csv").open() as file:
        rows = list(csv.DictReader(file))
    table = parquet.read_table(run.predict(out=tmp_path / "p.parquet", devices="cpu:2")).to_pydict()
    assert table["id"] == [int(row["id"]) for row in rows] == list(range(120))
    assert table["prediction"] == [int(row["prediction"]) for row in rows]
    assert table["confidence"] == pytest.approx([float(row["confidence"]) for row in rows])
    assert all(1 / 4 <= confidence <= 1 for confidence in table["confidence"])
    test = GRAPH["test_idx"][~np.isnan(GRAPH["y"][GRAPH["test_idx"]])]
    assert (
        np.mean(np.array(table["prediction"])[test] == GRAPH["y"][test])
        == run.summary["test"]
        > 0.5
    )


def test_the_config_holds_the_whole_recipe(run, data):
    assert run.config["recipe"].items() >= (RECIPE | {"fanout": [10, 10], "seed": 0}).items()
    assert (run.config["format_version"], run.config["task"]) == (1, "nodes")
    assert run.config["data"]["location"] == str(data)


def test_train_never_overwrites_a_run(run, data):
    before = {path: path.read_bytes() for path in run.path.rglob("*.*")}
    with pytest.raises(InputError, match="already exists"):
        abreast.train("nodes", data, out=run.path)
    assert {path: path.read_bytes() for path in run.path.rglob("*.*")} == before


def test_changed_data_is_used_only_when_named(run, data, tmp_path, capsys):
    save_npz(tmp_path, awkward_graph(seed=1))
    with pytest.raises(InputError, match=r"graph\.npz: has changed since"):
        run.evaluate()
    assert run.evaluate(data)["score"] == 0
    assert 'wasn\'t trained on "0", "1", "2", "3"' in capsys.readouterr().err


def test_moved_data_is_found_in_the_cache_or_can_be_named(run, data, tmp_path, monkeypatch):
    moved = data.rename(tmp_path / "moved.npz")
    assert run.evaluate()["score"] == run.summary["test"]
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match="no longer there"):
        run.evaluate()
    assert run.evaluate(moved)["score"] == run.summary["test"]


def test_a_graph_with_other_features_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="has 5 features, but the model was trained on 9"):
        run.evaluate(save_npz(tmp_path, GRAPH | {"x": GRAPH["x"][:, :5]}, "narrow"))


def test_a_run_trained_on_a_store_without_evaluation_can_be_scored_later(data, tmp_path):
    store = abreast.prepare("nodes", data, out=tmp_path / "store", directed=True)
    run = abreast.train("nodes", store, out=tmp_path / "run", eval="none", **RECIPE)
    assert run.evaluate(split="train")["score"] > 0.8


def test_damaged_weights_are_named(run):
    (run.path / "model.safetensors").write_bytes(b"half")
    with pytest.raises(InputError, match=r"model\.safetensors: can't be read"):
        run.evaluate()


def test_a_model_that_diverged_gets_no_score(data, tmp_path):
    with pytest.raises(abreast.RunError, match="aren't finite"):
        abreast.train("nodes", data, out=tmp_path / "run", lr=1e30, epochs=1)


def test_running_out_of_memory_is_explained_and_leaves_the_folder_free(data, tmp_path):
    with pytest.raises(abreast.RunError, match="Out of memory on cpu"):
        abreast.train("nodes", data, out=tmp_path / "run", hidden=10**15)
    assert not list((tmp_path / "run").iterdir())


def test_predictions_never_replace_the_data(tmp_path):
    root = save_ogb(tmp_path / "ogb", GRAPH)
    (root / "raw/num-node-list.csv.gz").unlink()
    (root / "raw/num-node-list.csv").write_text("120")
    run = abreast.train("nodes", root, out=tmp_path / "run", max_steps=1)
    with pytest.raises(InputError, match="would be lost"):
        run.predict(out=root / "raw/num-node-list.csv")
    assert run.predict(out=root / "predictions.csv").exists()


def test_paths_may_start_with_a_tilde_and_must_be_paths(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert abreast.train("nodes", "~/graph.npz", out="~/run", max_steps=1).path == tmp_path / "run"
    with pytest.raises(InputError, match="Expected a path, not a dict"):
        abreast.train("graphs", GRAPH, out="~/other")


def test_profile_writes_a_trace_of_five_steps(data, tmp_path):
    run = abreast.train("nodes", data, out=tmp_path / "run", profile=True, **RECIPE)
    events = json.loads((run.path / "trace.json").read_text())["traceEvents"]
    steps = [event["name"] for event in events if event.get("name", "").startswith("ProfilerStep")]
    assert steps == [f"ProfilerStep#{step}" for step in range(5, 10)]
