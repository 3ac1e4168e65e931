import shutil

import pytest

import abreast
from abreast import InputError
from tests.graphs import awkward_graph, save_tables
from tests.pictures import save_voc, tiny_cfg, write
from tests.ranks import assert_same_outcome

GRAPH = awkward_graph()
RECIPE = {"hidden": 8, "epochs": 3, "batch_size": 20, "checkpoint_every": 4}


@pytest.fixture
def data(tmp_path):
    return save_tables(
        tmp_path / "data", {"x": GRAPH["x"][:, 0], "y": GRAPH["y"]}, GRAPH["edge_index"]
    )


@pytest.fixture
def run(data, tmp_path):
    tables = {"nodes": data / "nodes.csv", "edges": data / "edges.csv"}
    return abreast.train("nodes", out=tmp_path / "run", max_steps=2, **tables, **RECIPE).path


def test_a_moved_run_goes_on_with_moved_data_and_remembers_both(run, data, tmp_path, monkeypatch):
    whole = abreast.train("nodes", data, out=tmp_path / "whole", **RECIPE)
    run, data = (shutil.move(path, f"{path}-moved") for path in (run, data))
    monkeypatch.setenv("ABREAST_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match="no longer there"):
        abreast.resume(run)
    assert abreast.resume(run, data, max_steps=3).summary["steps"] == 3
    run = abreast.resume(run).path
    assert_same_outcome(run, whole.path)
    assert (run / "checkpoints/step-000000004.safetensors").exists()


def test_changed_data_is_refused_by_name(run, data):
    with (data / "edges.csv").open("a") as file:
        file.write("n118,n119\n")
    with pytest.raises(InputError, match=r'nodes\.csv: has changed since .* \(see "edges\.csv"\)'):
        abreast.resume(run)
    with pytest.raises(InputError, match="isn't the data that"):
        abreast.resume(run, data)


def test_the_recipe_cannot_be_changed_except_in_length(run):
    with pytest.raises(InputError, match='unknown option "lr"'):
        abreast.resume(run, lr=0.1)
    longer = abreast.resume(run, epochs=5)
    assert (longer.config["recipe"]["epochs"], longer.summary["steps"]) == (5, 15)


def test_a_detector_goes_on_without_its_first_cfg_and_weights(tmp_path):
    data, cfg = save_voc(tmp_path / "voc"), write(tmp_path / "net.cfg", tiny_cfg("yolo"))
    first = abreast.train("detector", data, cfg=cfg, out=tmp_path / "first", max_steps=1)
    weights = tmp_path / "exported/net.weights"
    first.export(format="darknet", out=weights)
    options = {"cfg": weights.with_suffix(".cfg"), "weights": weights, "epochs": 2}
    abreast.train("detector", data, out=tmp_path / "whole", **options)
    abreast.train("detector", data, out=tmp_path / "run", max_steps=1, **options)
    shutil.rmtree(weights.parent)
    assert_same_outcome(abreast.resume(tmp_path / "run").path, tmp_path / "whole")
