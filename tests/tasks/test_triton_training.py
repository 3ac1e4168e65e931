"""Training through Triton's kernels, with no GPU."""

import sys
from dataclasses import dataclass, replace

import pytest
import torch

from abreast import kernels
from abreast.engine.matching import trace
from abreast.engine.plan import Plan
from abreast.engine.trainer import Trainer
from abreast.kernels.activation import Activation
from abreast.nn.norm import BatchNorm
from abreast.tasks.nodes.residence import needs_of
from abreast.world import World
from tests.gpus import Notes, PretendSite, needs_interpreter, pretend_cuda_runtime, triton_kernels
from tests.graphs import awkward_graph, node_setup, save_npz
from tests.molecules import binary_columns, graph_setup, save_table
from tests.pictures import detector_setup, save_voc, sections, tiny_cfg, write
from tests.ranks import assert_match

pytestmark = needs_interpreter
CPU, META = torch.device("cpu"), torch.device("meta")


def setup_of(model, folder, **options):
    if model in ("sage", "gcn", "gat"):
        options |= {"heads": 1 + (model == "gat"), "batch_size": 4, "layers": 2, "fanout": "2,3"}
        return node_setup(save_npz(folder, awkward_graph()), model=model, **options)
    if model.startswith("gin"):
        table = save_table(folder / "table.csv", binary_columns())
        return graph_setup(table, model=model, batch_size=3, layers=2, **options)
    text = tiny_cfg(model, "batch=4", before_head=sections("[dropout] probability=.2"))
    cfg = str(write(folder / "net.cfg", text))
    return detector_setup(save_voc(folder / "voc"), cfg=cfg, recipe="cfg", epochs=1, **options)


@pytest.mark.parametrize(
    ("model", "data_on"),
    [
        ("sage", "gpu"),
        ("gcn", "pinned"),
        ("gat", "pinned"),
        ("gin", "host"),
        ("gin-virtual", "host"),
    ],
)
def test_steps_through_triton_match_the_cpus(tmp_path, monkeypatch, model, data_on):
    setup, notes = setup_of(model, tmp_path), Notes()
    task = setup.open(World())
    expected = trace(Trainer(task, setup.recipe, World()), 3)
    site = PretendSite(World(), notes, data_on)
    if data_on == "pinned":
        needs = needs_of(task.graph, setup.recipe)
        site = replace(site, gpu=needs.index + needs.step + 2000)
        pretend_cuda_runtime(monkeypatch)
    task = setup.kind.open(setup.store, setup.recipe, setup.trained_on, site)
    assert ("Caching 42 of 120 rows" in notes.text) == (data_on == "pinned")
    with kernels.using(triton_kernels(), CPU):
        assert_match(expected, trace(Trainer(task, setup.recipe, World()), 3))


@dataclass(frozen=True)
class Twins(World):
    """A team whose other rank has the same rows."""

    def stack(self, values):
        return torch.stack([values, values])


@pytest.fixture
def valueless_device(monkeypatch):
    """PyTorch's meta device refuses to give a value back, or to mix with the CPU's tensors."""

    def launch(kernel, grid):
        def check(*arguments, **_):
            assert all(a.is_meta for a in arguments if torch.is_tensor(a)), kernel
            launches.append(kernel)

        return check

    backend, launches = triton_kernels(), []
    monkeypatch.setattr(type(backend.masking._mask), "__getitem__", launch)
    optimizers = sys.modules["torch.optim.optimizer"]
    monkeypatch.setattr(optimizers, "_get_fused_kernels_supported_devices", lambda: ["meta"])
    with kernels.using(backend, META):
        yield
    assert launches


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [
        ("sage", "adam"),
        ("gcn", "rmsprop"),
        ("gat", "adam"),
        ("gin-virtual", "adamw"),
        *((head, "adam") for head in ("yolo", "region", "detection")),
    ],
)
def test_a_step_keeps_to_its_device_and_reads_nothing_back(
    tmp_path, valueless_device, model, optimizer
):
    options = {"optimizer": optimizer, "precision": "fp16", "clip_norm": 1.0, "micro_batches": 2}
    setup = setup_of(model, tmp_path, **options)
    trainer = Trainer(setup.open(World()), setup.recipe, World(device=META))
    for step in Plan(setup.recipe, trainer.task.train_size).steps(2):
        assert trainer.take(step, trainer.load(step)).is_meta


def test_synchronised_batch_norm_reads_nothing_back(valueless_device):
    norm, x = BatchNorm(5).to(META), torch.ones(4, 5, device=META, requires_grad=True)
    norm.team = Twins(size=2, device=META)
    norm(x, Activation(torch.arange(4, device=META), relu=True)).sum().backward()
    assert x.grad.is_meta


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["gat", "gin-virtual"])
def test_16_bit_steps_through_triton_are_near_float32s(tmp_path, model, precision):
    setup = setup_of(model, tmp_path, precision="fp32")
    task, half = setup.open(World()), replace(setup.recipe, precision=precision)
    expected = trace(Trainer(task, setup.recipe, World()), 1)
    with kernels.using(triton_kernels(), CPU):
        found = trace(Trainer(task, half, World()), 1)
    assert found.losses != expected.losses
    torch.testing.assert_close(found.losses, expected.losses, rtol=0.05, atol=0)
