import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_geometric.data import Batch, Data

from abreast import kernels
from abreast.engine.plan import Plan
from abreast.engine.trainer import Trainer
from abreast.kernels import reference
from abreast.world import World
from tests.graphs import save_csvs, task_and_model
from tests.molecules import SMILES, binary_columns, graph_setup, import_ogb, save_table
from tests.tasks.graphs.pyg_gin import PygGin

COLUMNS = binary_columns()
LABELS = torch.tensor(np.stack([COLUMNS[f"task{task}"] for task in range(3)], 1))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return save_table(tmp_path_factory.mktemp("data") / "table.csv", COLUMNS)


def pyg_molecules(smiles):
    graphs = [import_ogb("utils").smiles2graph(text) for text in smiles]
    parts = [
        [torch.from_numpy(g[k]) for k in ("node_feat", "edge_index", "edge_feat")] for g in graphs
    ]
    return Batch.from_data_list([Data(*part) for part in parts])


def assert_same_outputs_and_gradients(model, ours, theirs):
    twin = PygGin(model)
    for training in (True, False):
        found, expected = model.train(training)(ours), twin.train(training)(theirs)
        torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)
        upstream, parameters = torch.randn_like(found), list(model.parameters())
        gradients = [torch.autograd.grad(out, parameters, upstream) for out in (found, expected)]
        torch.testing.assert_close(*gradients, rtol=1e-9, atol=1e-9)
        twin = PygGin(model)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", ["gin", "gin-virtual"])
def test_outputs_and_gradients_equal_pygs(table, name, backend, monkeypatch):
    if backend == "reference":
        monkeypatch.setattr(kernels, "_backend", lambda _: reference)
    task, model = task_and_model(graph_setup(table, model=name, dropout=0))
    ids = [40, 0, 7, 2, 67, 33, 3, 21]
    theirs = pyg_molecules(SMILES[i] for i in ids)
    assert_same_outputs_and_gradients(model, task.graphs.batch(torch.tensor(ids), 0), theirs)


@pytest.mark.parametrize(("name", "count"), [("gin-virtual", 3_336_606), ("gin", 1_885_506)])
def test_the_default_model_on_molhiv_is_ogbs(real_data, name, count):
    folder = real_data("ogbg_molhiv")
    setup = graph_setup(folder, model=name, hidden=300, layers=5, dropout=0)
    task, model = task_and_model(setup, noise=0.01)  # small beside weights of this width
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    assert task.metric.name == "rocauc"
    lines = real_data("moleculenet/HIV.csv").read_text().split()[1:]
    ids = list(range(100, 41_000, 2000))
    theirs = pyg_molecules(lines[i].split(",")[0] for i in ids)
    assert_same_outputs_and_gradients(model, task.graphs.batch(torch.tensor(ids), 0), theirs)


@pytest.mark.parametrize("edge_width", [0, 2])
def test_graphs_with_float_features_equal_pygs(tmp_path, edge_width):
    random = np.random.default_rng(0)
    sizes = [3, 5, 1, 4, 2, 6]
    edges = [random.integers(size, size=(2 * size - 2, 2)) for size in sizes]
    x = [random.normal(size=(size, 4)).astype(np.float32) for size in sizes]
    e = [random.normal(size=(len(pairs), edge_width)).astype(np.float32) for pairs in edges]
    tables = {
        "raw/num-node-list": sizes,
        "raw/num-edge-list": list(map(len, edges)),
        "raw/edge": np.concatenate(edges),
        "raw/node-feat": np.concatenate(x),
        "raw/graph-label": [0, 1, 2, 0, 1, 2],
        **({"raw/edge-feat": np.concatenate(e)} if edge_width else {}),
        **{f"split/s/{s}": [i, i + 3] for i, s in enumerate(("train", "valid", "test"))},
    }
    setup = graph_setup(save_csvs(tmp_path, tables), {"directed": True}, dropout=0)
    task, model = task_and_model(setup)
    parts = zip(x, edges, e, strict=True)
    graphs = [
        Data(torch.tensor(a).double(), torch.tensor(b.T), torch.tensor(c).double())
        for a, b, c in parts
    ]
    ours = task.graphs.batch(torch.arange(6), 0)
    assert_same_outputs_and_gradients(model, ours, Batch.from_data_list(graphs))


@pytest.mark.parametrize("micro_batches", [1, 3])
def test_training_equals_a_plain_pyg_loop_running_statistics_included(table, micro_batches):
    setup = graph_setup(table, dropout=0, batch_size=13, micro_batches=micro_batches)
    trainer, other = (Trainer(setup.open(World()), setup.recipe, World()) for _ in range(2))
    twin = PygGin(other.model)
    optimizer = torch.optim.Adam(twin.parameters(), 0.001)
    for step in Plan(setup.recipe, 52).steps(6):
        parts = step.ids.tensor_split(micro_batches)
        logits = torch.cat([twin(pyg_molecules(SMILES[i] for i in part)) for part in parts])
        known = ~LABELS[step.ids].isnan()
        expected = functional.binary_cross_entropy_with_logits(
            logits[known], LABELS[step.ids][known]
        )
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        loss, labels = trainer.take(step, trainer.load(step)).tolist()
        assert loss / labels == pytest.approx(expected.item(), rel=1e-10)
    ours, theirs = (
        [b for name, b in model.named_buffers() if "running" in name]
        for model in (trainer.model, twin)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-8, atol=1e-8)


def test_every_dropout_has_its_own_mask_and_evaluation_has_none(table, monkeypatch):
    task, model = task_and_model(graph_setup(table))
    seen, normalize = [], kernels.normalize
    monkeypatch.setattr(kernels, "normalize", lambda *a: seen.append(a[-1]) or normalize(*a))
    for key, training in [(1, True), (2, True), (3, False)]:
        model.train(training)(task.graphs.batch(torch.arange(5, 9), key))
    dropouts = [activation for activation in seen if activation.dropout]
    assert len(dropouts) == len({activation.key for activation in dropouts}) == 2 * (3 + 2)
