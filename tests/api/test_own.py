"""Users' own models and tasks, against plain PyTorch and PyG and against one process."""

import copy
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from pyarrow import parquet
from safetensors.torch import load_file
from torch import nn
from torch_geometric.nn import GCNConv
from torch_geometric.nn.models import GraphSAGE
from torch_geometric.utils import remove_self_loops, to_undirected

import abreast
from abreast import InputError
from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe
from abreast.engine.trainer import Trainer
from abreast.tasks.own import OwnSetup
from examples import own_graph_model, own_node_model
from tests.graphs import awkward_graph, node_setup, save_npz
from tests.molecules import binary_columns, graph_setup, save_table
from tests.ranks import assert_same_outcome, assert_same_run, train_all

EXAMPLES, GRAPH = Path(__file__).parents[2] / "examples", awkward_graph()


class Sines:
    train_size, metric, higher_is_better = 23, "error", False

    def __init__(self, seed=0):
        self.x = torch.randn(30, 3, generator=torch.Generator().manual_seed(seed))

    def load(self, ids, key):
        return self.x[ids], self.x[ids].sum(1, keepdim=True).sin()

    def loss(self, model, batch):
        assert len(batch[0])
        return (model(batch[0]) - batch[1]).square().sum(), len(batch[0])

    def evaluate(self, model, split, map_rows):
        return map_rows(lambda ids: model(self.x[ids]), [23, 24]).square().mean()


class Centring(nn.Module):
    def forward(self, x):
        return x - x.mean(0) if self.training else x


def network(*middle):
    return nn.Sequential(nn.Linear(3, 5), *copy.deepcopy(middle), nn.Tanh(), nn.Linear(5, 1))


ZEROS = nn.Linear(5, 5, bias=False)
nn.init.zeros_(ZEROS.weight)
CASES = {  # the layers in the middle, micro-batches, and why they must stay whole
    "plain": ([], 1, None),
    "dropout": ([nn.Dropout()], 1, "draws random numbers"),
    "norm": ([nn.BatchNorm1d(5)], 2, "has batch norm"),
    "both, with micro-batches of one and none": ([nn.BatchNorm1d(5), nn.Dropout()], 7, None),
    "centring": ([Centring()], 1, "lets examples affect each other"),
    "centring before zeros": ([Centring(), ZEROS], 1, "lets examples affect each other"),
    "frozen norm": ([nn.BatchNorm1d(5).eval()], 1, None),
}


def warnings_of(setup, world, progress):
    return Trainer(setup.open(world), setup.recipe, world).warnings


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    recipe = Recipe(precision="fp64", batch_size=8, epochs=4, lr=0.01)
    setups = {
        name: OwnSetup(Sines(), partial(network, *middle), replace(recipe, micro_batches=count), "")
        for name, (middle, count, _) in CASES.items()
    }
    extra = {("warnings", name): partial(warnings_of, setup) for name, setup in setups.items()}
    cumulative = partial(network, nn.BatchNorm1d(5, momentum=None))
    extra["own state"] = partial(warnings_of, OwnSetup(Sines(), cumulative, recipe, ""))
    small = {"layers": 2, "epochs": 3, "batch_size": 25}
    setups["nodes"] = node_setup(
        save_npz(root, GRAPH), model=own_node_model.Net, fanout="3,3", **small
    )
    table = save_table(root / "t.csv", binary_columns())
    setups["graphs"] = graph_setup(table, model=own_graph_model.Net, micro_batches=4, **small)
    return {count: train_all(setups, count, root, extra) for count in (1, 3)}


@pytest.mark.parametrize("name", [*CASES, "nodes", "graphs"])
def test_three_processes_match_one(results, name):
    assert_same_run(results[1][name], results[3][name])


@pytest.mark.parametrize("name", CASES)
def test_idle_devices_are_explained(results, name):
    reasons = [warning.split(",")[0] for warning in results[3]["warnings", name]]
    assert reasons == [f"the model {reason}" for reason in CASES[name][2:] if reason]


def test_state_that_the_engine_cannot_follow_gets_a_warning(results):
    assert "changes its buffer 1.running_mean by itself" in results[3]["own state"][1]


def test_fit_equals_a_plain_loop_with_stock_batch_norm_and_leaves_the_generator_alone(tmp_path):
    task, model = Sines(), network(nn.BatchNorm1d(5)).double()
    plain, state = copy.deepcopy(model), torch.get_rng_state()
    options = {"precision": "fp64", "batch_size": 8, "epochs": 2, "optimizer": "sgd", "lr": 0.1}
    run = abreast.fit(task, model, out=tmp_path, micro_batches=2, eval="none", **options)
    assert torch.equal(torch.get_rng_state(), state)
    optimizer = torch.optim.SGD(plain.parameters(), 0.1)
    for step in Plan(Recipe(**options), 23).steps(6):
        optimizer.zero_grad()
        for ids in step.ids.tensor_split(2):
            batch = [part.double() for part in task.load(ids, 0)]
            (task.loss(plain, batch)[0] / len(step.ids)).backward()
        optimizer.step()
    found, expected = ({k: v for k, v in m.state_dict().items() if v.ndim} for m in (model, plain))
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)
    assert run.evaluate()["score"] == pytest.approx(
        plain.eval()(task.x[23:25].double()).square().mean().item()
    )


def test_a_lazy_model_in_evaluation_mode_trains_in_training_mode(tmp_path):
    seen = []

    class Watching(Sines):
        def loss(self, model, batch):
            seen.append((model.training, torch.is_grad_enabled()))
            return super().loss(model, batch)

    def lazy():
        return nn.Sequential(nn.LazyLinear(5), nn.Dropout(), nn.Linear(5, 1)).eval()

    run = abreast.fit(Watching(), lazy, out=tmp_path, epochs=2)
    assert [mode for mode, is_a_step in seen if is_a_step] == [True, True]
    assert run.evaluate()["score"] == run.summary["test"]


def test_a_count_may_be_a_small_weight_and_a_mean_is_refused(tmp_path):
    class Weighted(Sines):
        def loss(self, model, batch):
            total, count = super().loss(model, batch)
            return total * 0.01, count * 0.01

    class Mean(Sines):
        def loss(self, model, batch):
            total, count = super().loss(model, batch)
            return total / count, count

    fit = partial(abreast.fit, model=network, epochs=3, precision="fp64", optimizer="sgd", lr=0.1)
    assert_same_outcome(
        fit(Weighted(), out=tmp_path / "a").path, fit(Sines(), out=tmp_path / "b").path, 1e-12
    )
    with pytest.raises(InputError, match="loss is a mean"):
        fit(Mean(), out=tmp_path / "c")


def test_fit_resumes_only_when_asked_and_only_with_the_same_data(tmp_path):
    fit = partial(abreast.fit, model=partial(network, nn.Dropout()), batch_size=8, epochs=3)
    fit(Sines(), out=tmp_path / "whole")
    fit(Sines(), out=(run := tmp_path / "run"), max_steps=4)
    for task, options, message in (
        (Sines(), {}, "already exists"),
        (Sines(1), {"resume": True}, "fingerprint"),
    ):
        with pytest.raises(InputError, match=message):
            fit(task, out=run, **options)
    with pytest.raises(InputError, match=r"Call abreast\.fit again with resume=True"):
        abreast.resume(run)
    fit(Sines(), out=run, resume=True)
    assert_same_outcome(run, tmp_path / "whole")
    assert fit(Sines(), out=run, resume=True, epochs=5).summary["steps"] == 15


class Mixed(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.sage, self.gcn = GraphSAGE(features, 6, 1), GCNConv(6, outputs, normalize=False)

    def forward(self, x, blocks):
        x = self.sage(x, blocks[0].edge_index)[: blocks[0].size[1]].relu()
        return self.gcn(x, blocks[1].gcn_edge_index, blocks[1].gcn_edge_weight)[: blocks[1].size[1]]


def test_stock_layers_on_blocks_predict_what_they_do_on_the_whole_graph(tmp_path):
    options = {"model": "tests.api.test_own:Mixed", "layers": 2, "epochs": 2, "precision": "fp64"}
    run = abreast.Run(abreast.train("nodes", GRAPH, out=tmp_path / "run", **options).path)
    out = run.predict(out=tmp_path / "p.parquet", ids=[5, 119, 0, 5], probabilities=True)
    model, edges = Mixed(9, 4).double(), to_undirected(torch.from_numpy(GRAPH["edge_index"]))
    model.load_state_dict(load_file(run.path / "model.safetensors"))
    model.gcn.normalize = model.gcn.add_self_loops = True
    hidden = model.sage(torch.from_numpy(GRAPH["x"]).double(), remove_self_loops(edges)[0]).relu()
    expected = model.gcn(hidden, edges).softmax(1)[[5, 119, 0, 5], 2]
    assert parquet.read_table(out)["p_2"].to_pylist() == pytest.approx(expected.tolist(), rel=1e-9)


def test_a_factory_that_cannot_be_imported_is_given_again(tmp_path):
    factory = partial(own_node_model.Net, hidden=4)
    run = abreast.train("nodes", GRAPH, out=tmp_path, model=factory, layers=2, max_steps=1)
    with pytest.raises(InputError, match=r"(?s)can't be imported.*Run\(path, model=factory\)"):
        abreast.Run(tmp_path).evaluate()
    assert abreast.Run(tmp_path, model=factory).evaluate()["score"] == run.summary["test"]
    assert abreast.resume(tmp_path, model=factory, max_steps=2).summary["steps"] == 2


class Wide(Mixed):
    def forward(self, x, blocks):
        return self.sage(x, blocks[0].edge_index)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent:make", "No module named 'absent'"),
        (nn.Linear(1, 1), "is a built model"),
        (lambda: None, "can't be called"),
        (lambda features, outputs: None, "returned None"),
        (Wide, r"The model returned \[\d+, 6\], not \[71, 4\]"),
    ],
)
def test_a_model_that_does_not_fit_is_explained(tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        abreast.train("nodes", GRAPH, out=tmp_path, model=model, layers=2)


def example(*command, **settings):
    said = subprocess.check_output([sys.executable, *command], text=True, **settings).split()
    assert said[1] == "True"
    return float(said[0])


def test_the_own_task_example_runs_with_no_file_as_in_a_notebook(tmp_path):
    assert example("-", tmp_path, input=(EXAMPLES / "own_task.py").read_text()) > 0.85


def test_the_node_model_example_learns_cora(cora, tmp_path):
    assert example(EXAMPLES / "own_node_model.py", cora, tmp_path) > 0.6


@pytest.mark.slow
def test_the_graph_model_example_learns_solubility(real_data, tmp_path):
    assert example(EXAMPLES / "own_graph_model.py", real_data("ogbg_molesol"), tmp_path) < 2.3
