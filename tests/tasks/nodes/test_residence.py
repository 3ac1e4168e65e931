"""Where the graph sits, for given sizes of memory."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from abreast import InputError
from abreast.engine.sharing import Sharing
from abreast.tasks.nodes.residence import Needs, Room, choose, needs_of
from abreast.world import World
from tests.gpus import Notes, PretendSite, pretend_cuda_runtime
from tests.graphs import awkward_graph, node_setup, save_npz, task_and_model
from tests.ranks import run_all

GB = 10**9
PAPERS = Needs(index=1 * GB, bulk=70 * GB, step=3 * GB)


@pytest.mark.parametrize(
    ("wanted", "gpu", "host", "has_triton", "place", "why"),
    [
        ("auto", 74, 10, False, "gpu", "its 71.0 GB and about 3.0 GB for a step fit in"),
        ("auto", 73, 128, True, "pinned", "exceed the GPU's 73.0 GB free$"),
        ("auto", 24, 80, True, "host", "too much to pin in 80.0 GB of free RAM"),
        ("auto", 24, 128, False, "host", "only Triton's kernels"),
        ("auto", 3, 128, True, "host", "no room to sample"),
        ("gpu", 72, 10, True, "gpu", "as asked"),
        ("pinned", 80, 128, True, "pinned", "as asked"),
        ("pinned", 80, 64, True, "host", "^71.0 GB is too much to pin"),
        ("host", 80, 128, True, "host", "as asked"),
    ],
)
def test_the_place_follows_from_the_sizes(wanted, gpu, host, has_triton, place, why):
    found = choose(wanted, PAPERS, Room(gpu * GB, host * GB, has_triton))
    assert found[0] == place
    assert re.search(why, found[1])


def test_a_graph_that_cannot_fit_the_gpu_is_refused():
    with pytest.raises(InputError, match=r"(?s)takes 71.0 GB.*24.0 GB free.*--data-on pinned"):
        choose("gpu", PAPERS, Room(24 * GB, 128 * GB, True))


def opened(setup, world, data_on, **sizes):
    site = PretendSite(world, Notes(), data_on, **sizes)
    return setup.kind.open(setup.store, setup.recipe, setup.trained_on, site), site.progress.text


@pytest.mark.parametrize(
    ("rows", "cached", "served"),
    [
        (0, None, None),
        (2, [1, 2], "20%"),
        (10, range(1, 11), "100%"),
        (11, [*range(1, 11), 20], "100%"),
    ],
)
def test_the_cache_holds_the_rows_that_training_reads_most(
    tmp_path, monkeypatch, rows, cached, served
):
    # Training reads nodes 1 to 10, of which 1 and 2 have the higher degrees. It never reads hub 20.
    edges = [(1, n) for n in range(2, 11)] + [(2, 3), (2, 4), (2, 5)]
    edges += [(20, n) for n in range(21, 120)]
    graph = awkward_graph() | {"edge_index": np.array(edges).T, "y": np.arange(120) % 2}
    graph |= {"train_idx": [1], "valid_idx": [30], "test_idx": [31]}
    setup = node_setup(save_npz(tmp_path, graph), layers=1, fanout=-1)
    needs = needs_of(setup.open(World()).graph, setup.recipe)
    pretend_cuda_runtime(monkeypatch)
    gpu = needs.index + needs.step + 120 * 4 + rows * 36
    task, notes = opened(setup, World(), "pinned", gpu=gpu)
    if not rows:
        assert (task.graph.cache, notes) == (None, "Data on pinned: as asked\n")
        return
    ids = (task.graph.cache.slots >= 0).nonzero().flatten()
    assert ids.tolist() == list(cached)
    assert np.array_equal(task.graph.cache.rows[task.graph.cache.slots[ids]], graph["x"][ids])
    assert f"Caching {rows} of 120 rows on the GPU, which serve {served} of reads" in notes


@pytest.mark.parametrize("model", ["sage", "gat"])
@pytest.mark.parametrize(("data_on", "gpu"), [("gpu", 2**40), ("pinned", 2000), ("host", 2**40)])
def test_exact_inference_is_the_same_wherever_the_data_is(
    tmp_path, monkeypatch, model, data_on, gpu
):
    setup = node_setup(save_npz(tmp_path, awkward_graph()), model=model)
    pretend_cuda_runtime(monkeypatch)
    (plain, network), (task, _) = task_and_model(setup), opened(setup, World(), data_on, gpu=gpu)
    nodes, alone = torch.arange(5, 20), Sharing(World(), Notes())
    with torch.no_grad():
        results = [t.inference.logits(network, nodes, alone)(nodes) for t in (task, plain)]
        read_by = task.inference.last_inputs(network, nodes, alone).graph
    torch.testing.assert_close(*results, rtol=1e-12, atol=1e-12)
    assert (task.graph.place, read_by.place) == (data_on, "gpu" if data_on == "gpu" else "host")


def pin(setup, failing_rank, world, progress):
    with pytest.MonkeyPatch.context() as patch:
        pretend_cuda_runtime(patch, status=int(world.rank == failing_rank))
        task, notes = opened(setup, world, "pinned")
    start = f"{task.graph.features.data_ptr():x}-"
    maps = Path("/proc/self/maps").read_text().splitlines()
    inode_and_file = next((line.split()[4:6] for line in maps if line.startswith(start)), [])
    return (
        world.texts(" ".join([task.graph.place, *inode_and_file])),
        notes,
        task.graph.features.clone(),
    )


def test_ranks_pin_one_copy_and_fall_back_together(tmp_path):
    graph = awkward_graph()
    setup = node_setup(save_npz(tmp_path, graph))
    results = run_all({rank: partial(pin, setup, rank) for rank in (None, 1)}, 2)
    (first, second), _, features = results[None]
    assert first == second
    assert re.fullmatch(r"pinned \d+ /memfd:abreast", first)
    assert np.array_equal(features, graph["x"])
    assert results[1][:2] == (["host", "host"], "Data on host: pinning failed (not permitted)\n")
