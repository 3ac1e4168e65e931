from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import models
from torch_geometric.utils import k_hop_subgraph, to_undirected

from abreast import kernels
from abreast.engine.sharing import Sharing
from abreast.kernels import reference
from abreast.progress import Progress
from abreast.tasks.nodes import inference
from abreast.tasks.nodes.task import NODES
from abreast.world import World
from tests.graphs import awkward_graph, node_setup, save_npz, task_and_model

GRAPH = awkward_graph()
MODELS = [("sage", 1), ("gcn", 1), ("gat", 1), ("gat", 3)]
ALONE = Sharing(World(), Progress())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_npz(tmp_path_factory.mktemp("data"), GRAPH)


def pyg_twin(setup, model):
    """PyG's stock model with the same weights, and its logits on the whole graph."""
    recipe, edges = setup.recipe, torch.from_numpy(GRAPH["edge_index"])
    kind = {"sage": models.GraphSAGE, "gcn": models.GCN, "gat": models.GAT}[recipe.model]
    extra = {"heads": recipe.heads} if recipe.model == "gat" else {}
    twin = kind(9, recipe.hidden, recipe.layers, 4, **extra).double()
    twin.load_state_dict(model.state_dict())
    edges = edges if setup.store.facts["directed"] else to_undirected(edges)
    return twin, twin(torch.from_numpy(GRAPH["x"]).double(), edges)


@pytest.mark.parametrize(("directed", "layers"), [(False, 3), (True, 2), (False, 1)])
@pytest.mark.parametrize(("name", "heads"), MODELS)
def test_sampling_every_neighbor_equals_pyg_on_the_whole_graph(data, name, heads, directed, layers):
    setup = node_setup(data, directed, model=name, heads=heads, layers=layers, fanout=-1, dropout=0)
    task, model = task_and_model(setup)
    twin, expected = pyg_twin(setup, model)
    nodes, batch = GRAPH["train_idx"], task.load(torch.arange(71), key=0)
    torch.testing.assert_close(model(batch[0]), expected[nodes], rtol=1e-11, atol=1e-11)

    labelled = nodes[~np.isnan(GRAPH["y"][nodes])]
    labels = torch.from_numpy(GRAPH["y"][labelled]).long()
    torch.nn.functional.cross_entropy(expected[labelled], labels).backward()
    loss = task.loss(model, batch)
    (loss.total / loss.count).backward()
    ours, theirs = ({k: p.grad for k, p in m.named_parameters()} for m in (model, twin))
    torch.testing.assert_close(ours, theirs, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("name", "heads"), MODELS)
@torch.no_grad()
def test_exact_inference_equals_pyg_whatever_the_fanout(data, name, heads, directed, monkeypatch):
    monkeypatch.setattr(inference, "NODES_PER_CHUNK", 7)
    monkeypatch.setattr(inference, "BYTES_PER_PART", 20 * inference.BYTES_PER_EDGE)
    setup = node_setup(data, directed, model=name, heads=heads, fanout="1,1,1")
    task, model = task_and_model(setup)
    _, expected = pyg_twin(setup, model)
    for nodes in (torch.tensor([50, 119, 3]), torch.arange(120)):
        logits = task.inference.logits(model, nodes, ALONE)
        torch.testing.assert_close(logits(nodes), expected[nodes], rtol=1e-11, atol=1e-11)
    test = GRAPH["test_idx"][~np.isnan(GRAPH["y"][GRAPH["test_idx"]])]
    right = expected.argmax(1).numpy()[test] == GRAPH["y"][test]
    assert task.evaluate(model.eval(), "test", ALONE) == right.mean()


def test_inference_needs_only_the_nodes_within_reach(data):
    task, _ = task_and_model(node_setup(data, directed=True))
    nodes, edges = torch.tensor([50, 119]), torch.from_numpy(GRAPH["edge_index"])
    for hops, mask in enumerate(inference.dependencies(task.graph, nodes, 2), 1):
        assert mask.nonzero().flatten().tolist() == k_hop_subgraph(nodes, hops, edges)[0].tolist()
        assert mask.sum() < 60


@torch.no_grad()
def test_sampled_gcn_is_unbiased(data):
    setup = node_setup(data, model="gcn", layers=1, fanout=2)
    task, model = task_and_model(setup)
    nodes = torch.arange(120)
    draws = torch.stack([model(task.graph.neighborhood(nodes, (2,), key)) for key in range(2000)])
    errors = (draws.mean(0) - pyg_twin(setup, model)[1]).abs()
    assert (errors <= 4.5 * draws.std(0) / 2000**0.5 + 1e-12).all()


def test_the_first_fanout_is_the_targets_hop_and_hops_sample_afresh(data):
    task, _ = task_and_model(node_setup(data, model="gat"))
    nodes = task.graph.neighborhood(torch.tensor([0]), (5, 5, 20), key=1)
    outermost, (middle, last) = nodes.first[1], nodes.blocks
    assert [int(block.offsets[1]) for block in (last, middle, outermost)] == [6, 6, 21]
    assert set(nodes.node_ids[1].tolist()) != set(nodes.node_ids[0][middle.sources[:6]].tolist())


def test_labor_reads_fewer_rows(data):
    plain, labor = (
        task_and_model(node_setup(data, sampler=s))[0].graph for s in ("neighbor", "labor")
    )
    rows = [
        sum(len(g.rows_read(torch.arange(40), (2,), k)) for k in range(20)) for g in (plain, labor)
    ]
    assert rows[1] < 0.9 * rows[0]


def test_dropout_acts_in_training_only(data):
    task, model = task_and_model(node_setup(data, fanout=-1))
    first, second = (task.load(torch.arange(9), key)[0] for key in (1, 2))
    assert not torch.allclose(model(first), model(second))
    assert torch.equal(model.eval()(first), model(second))


@pytest.mark.parametrize(("name", "heads"), MODELS)
def test_the_path_for_other_devices_gives_the_same_gradients(data, name, heads, monkeypatch):
    """It gathers rows to send and runs the reference kernels; here it does so on the CPU."""
    setup = node_setup(data, model=name, heads=heads, fanout="3,3,3")
    task, model = task_and_model(setup)

    def gradients(task):
        loss = task.loss(model, task.load(torch.arange(30), key=5))
        return torch.autograd.grad(loss.total, list(model.parameters()))

    expected = gradients(task)
    monkeypatch.setattr(kernels, "_backend", lambda _: reference)
    task.graph = replace(task.graph, feeds_gpu=True)
    torch.testing.assert_close(gradients(task), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("nodes", "asked", "sampled"),
    [
        (10**6, "auto", []),
        (10**6 + 1, "auto", ["valid"]),
        (10**7, "exact", []),
        (9, "sampled", ["valid", "test"]),
    ],
)
@torch.no_grad()
def test_only_large_graphs_are_validated_by_sampling_unless_asked(data, nodes, asked, sampled):
    setup = node_setup(data)
    recipe = NODES.settle(
        replace(setup.recipe, eval=asked), setup.trained_on | {"nodes": nodes}, Progress()
    )
    task, model = task_and_model(replace(setup, recipe=recipe))
    seen = []
    for split in ("valid", "test"):
        # Exact inference runs the layers one by one, never the whole model.
        with model.register_forward_hook(lambda *_, split=split: seen.append(split)):
            task.evaluate(model.eval(), split, ALONE)
    assert seen == sampled


def test_the_width_is_rounded_up_for_any_number_of_heads(data):
    assert node_setup(data, model="gat", hidden=256, heads=3).recipe.hidden == 258
