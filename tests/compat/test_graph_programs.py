"""Command lines written for DGL's and PyG's scripts, with data where those expect it."""

import shlex

import numpy as np
import pytest

import abreast
from abreast import InputError
from abreast.compat import translate
from tests.graphs import awkward_graph, save_binary_ogb, save_ogb


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ABREAST_OGB_URL", "none")  # so that nothing is ever downloaded


def place(source, folder):
    folder.parent.mkdir(parents=True)
    folder.symlink_to(source)


@pytest.mark.parametrize(
    ("line", "native", "said"),
    [
        (
            "dgl-sage --gpu 0,1,3 --mode puregpu --num_workers 4",
            "train nodes ogbn-products --out runs/dgl-sage --epochs 10 --batch-size 3072 "
            "--weight-decay 0.0005 --devices cuda:0,1,3 --data-on gpu",
            ["1,024 x 3 = 3,072", "--num_workers has no effect"],
        ),
        (
            "dgl-gin --dataset ogbg-molpcba --devices 4",
            "train graphs ogbg-molpcba --out runs/dgl-gin --epochs 50 --batch-size 1024 "
            "--micro-batches 4 --devices 4",
            ["ReLU after the last layer", "virtual node a layer's output"],
        ),
        (
            "pyg-cugraph --dropout 0.3 --add_self_loop --tempdir_root /x",
            "train nodes ogbn-arxiv --out runs/pyg-cugraph --model sage --layers 3 --hidden 256 "
            "--dropout 0 --fanout 10,10,10 --epochs 50 --batch-size 1024 --lr 0.003 "
            "--weight-decay 0.0 --eval sampled --devices 1",
            ["--dropout has no", "--add_self_loop has no", "--tempdir_root has no"],
        ),
        (
            "pyg-cugraph --num_devices 2 -b 64 --num_layers 2 --fan_out 5 --use_directed_graph",
            "train nodes ogbn-arxiv --out runs/pyg-cugraph --model gcn --layers 2 --hidden 256 "
            "--dropout 0 --fanout 5,5 --epochs 50 --batch-size 128 --lr 0.001 "
            "--weight-decay 0.0 --directed --eval sampled --devices 2",
            ["multi-GPU script's", "whole graph's degrees"],
        ),
    ],
    ids=range(4),
)
def test_a_dry_run_prints_the_native_command_and_the_differences(
    call, line, native, said, tmp_path
):
    status, _, error = call("compat", *line.split(), "--dry-run")
    assert (status, error.splitlines()[1]) == (0, f"  abreast {native}")
    assert all(words in error for words in said)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("line", "message"), [("dgl-sage --lr 1", "--lr"), ("dgl", "dgl-sage, ")])
def test_what_is_unknown_is_refused(line, message):
    with pytest.raises(InputError, match=message):
        translate(line.split())


def test_dgls_graphsage_runs_on_two_processes(call, cora, tmp_path):
    place(cora, tmp_path / "dataset/ogbn_arxiv")
    line = "compat dgl-sage --mode mixed --gpu 0,1 --num_epochs 20 --dataset_name ogbn-arxiv"
    assert call(*line.split(), "--devices", "cpu:2")[0] == 0
    summary = abreast.Run("runs/dgl-sage").summary
    assert (summary["devices"], summary["steps"], summary["test"] > 0.6) == (2, 20, True)


def test_dgls_gin_runs_on_two_processes(call, real_data, tmp_path):
    """ogbg-molbace stands in for the larger sets."""
    place(real_data("ogbg_molbace"), tmp_path / "data/OGB/ogbg_molhiv")
    assert call("compat", "dgl-gin", "--devices", "cpu:2", "--max-steps", 1)[0] == 0
    run = abreast.Run("runs/dgl-gin")
    assert (run.summary["devices"], run.config["recipe"]["micro_batches"]) == (2, 2)


@pytest.mark.parametrize("dataset", ["arxiv", "products", "papers100M"])
@pytest.mark.parametrize("model", ["SAGE", "GCN", "GAT"])
def test_pygs_script_runs_each_model_on_each_layout(call, tmp_path, model, dataset):
    """The graph is synthetic."""
    root = tmp_path / f"data/ogbn-{dataset}/ogbn_{dataset}"
    (save_binary_ogb if dataset == "papers100M" else save_ogb)(root, awkward_graph())
    if dataset == "products":
        (root / "split/time").rename(root / "split/sales_ranking")
    else:
        np.savetxt(root / "raw/node_year.csv.gz", np.full(120, 2019), fmt="%d")
    line = f"--dataset ogbn-{dataset} --dataset_dir data --dataset_subdir ogbn-{dataset} -e 12"
    line += f" --model {model} --hidden_channels 16 --num_layers 2 --num_heads 2 --lr 0.05"
    assert call("compat", "pyg-cugraph", *shlex.split(line), "--devices", "cpu")[0] == 0
    run = abreast.Run("runs/pyg-cugraph")
    assert run.config["recipe"]["model"] == model.lower()
    assert run.evaluate(split="train")["score"] > 0.5


def test_pygs_multi_gpu_script_runs_on_two_processes(call, cora, tmp_path):
    place(cora, tmp_path / "data/ogbn-arxiv/ogbn_arxiv")
    line = "compat pyg-cugraph --dataset_dir data --num_devices 2 -e 15 --warmup_steps 20"
    assert call(*line.split(), "--devices", "cpu:2")[0] == 0
    summary = abreast.Run("runs/pyg-cugraph").summary
    assert (summary["devices"], summary["test"] > 0.6) == (2, True)
