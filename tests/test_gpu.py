"""On a CUDA machine: every task and every `--data-on` against the CPU. All data is synthetic."""

import math
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

import abreast
from abreast.api.diagnosis import diagnose
from abreast.engine.devices import Devices, supports_bf16
from abreast.engine.folder import RunFolder
from abreast.engine.launch import launch
from abreast.engine.plan import Plan
from abreast.engine.trainer import Trainer
from abreast.engine.transfer import moved
from abreast.progress import Progress
from abreast.tasks.nodes import inference, residence
from tests.gpus import Notes
from tests.graphs import awkward_graph, node_setup, save_npz
from tests.molecules import binary_columns, graph_setup, save_table
from tests.pictures import detector_setup, save_voc, tiny_cfg, write
from tests.ranks import assert_same_run, cpus, lines, trace_and_train

pytestmark = pytest.mark.gpu
NODES = {"batch_size": 25, "fanout": "3,2,4", "lr": 0.01, "epochs": 4}


def gpus(count, **settings):
    if count > torch.cuda.device_count():
        pytest.skip(f"needs {count} CUDA devices")
    return Devices(tuple(torch.device("cuda", card) for card in range(count)), 2, **settings)


def setup_of(model, folder, precision="fp64"):
    if model.startswith("gin"):
        table = save_table(folder / "table.csv", binary_columns())
        return graph_setup(table, model=model, batch_size=16, epochs=3, precision=precision)
    if model in ("yolo", "region", "detection"):
        cfg = str(write(folder / "net.cfg", tiny_cfg(model)))
        options = {"batch_size": 4, "epochs": 3, "precision": precision}
        return detector_setup(save_voc(folder / "voc"), cfg=cfg, **options)
    graph, heads = save_npz(folder, awkward_graph()), 3 if model == "gat" else 1
    return node_setup(graph, model=model, heads=heads, precision=precision, **NODES)


def assert_equals_the_cpu(setup, devices, folder):
    notes = Notes()
    expected = launch(partial(trace_and_train, setup, folder / "cpu"), cpus(1), Progress())
    found = launch(partial(trace_and_train, setup, folder / "gpu"), devices, notes)
    assert "Warning" not in notes.text
    assert_same_run(expected, found)
    return notes.text


def test_doctor_finds_nothing_wrong():
    assert not [finding.text for finding in diagnose() if finding.is_fault]


@pytest.mark.parametrize("data_on", ["auto", "gpu", "pinned", "host"])
@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
def test_node_models_equal_the_cpu_wherever_the_data_is(tmp_path, model, data_on):
    setup = replace(setup_of(model, tmp_path), data_on=data_on)
    notes = assert_equals_the_cpu(setup, gpus(1), tmp_path)
    assert f"Data on {data_on.replace('auto', 'gpu')}" in notes


def test_labor_equals_the_cpu(tmp_path):
    setup = setup_of("sage", tmp_path)
    assert_equals_the_cpu(
        replace(setup, recipe=replace(setup.recipe, sampler="labor")), gpus(1), tmp_path
    )


def test_a_partial_cache_and_streamed_layers_equal_the_cpu(tmp_path, monkeypatch):
    cache = residence.most_read_rows
    monkeypatch.setattr(residence, "most_read_rows", lambda *given: cache(*given[:3], 40))
    monkeypatch.setattr(inference, "SHARE_OF_GPU_FOR_A_LAYER", 0)
    setup = replace(setup_of("sage", tmp_path), data_on="pinned")
    assert "Caching" in assert_equals_the_cpu(setup, gpus(1), tmp_path)


def test_training_goes_on_after_pinning_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("abreast.engine.shared_memory.PORTABLE_AND_MAPPED", 2**20)  # no such flag
    setup = replace(setup_of("sage", tmp_path), data_on="pinned")
    assert "pinning failed" in assert_equals_the_cpu(setup, gpus(1), tmp_path)


@pytest.mark.parametrize("model", ["gin", "gin-virtual", "yolo", "region", "detection"])
def test_other_models_equal_the_cpu(tmp_path, model):
    assert_equals_the_cpu(setup_of(model, tmp_path), gpus(1), tmp_path)


@pytest.mark.parametrize("model", ["sage", "gin-virtual", "yolo"])
def test_two_gpus_equal_the_cpu(tmp_path, model):
    devices = gpus(2)
    assert_equals_the_cpu(replace(setup_of(model, tmp_path), data_on="pinned"), devices, tmp_path)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["gat", "gin-virtual", "yolo"])
def test_16_bit_training_starts_at_float32s_loss_and_stays_finite(tmp_path, model, precision):
    if precision == "bf16" and not supports_bf16(torch.device("cuda:0")):
        pytest.skip("this GPU has no bfloat16")
    setup, losses = setup_of(model, tmp_path, "fp32"), {}
    for name in ("fp32", precision):
        run, recipe = RunFolder(tmp_path / name), replace(setup.recipe, precision=name)
        launch(
            partial(trace_and_train, replace(setup, recipe=recipe), run.path), gpus(1), Progress()
        )
        losses[name] = [line["loss"] for line in lines(run.path / "steps.jsonl")]
    assert losses[precision][0] == pytest.approx(losses["fp32"][0], rel=0.05)
    assert all(map(math.isfinite, losses[precision]))


@pytest.mark.parametrize("model", ["gat", "gin-virtual", "yolo"])
def test_a_step_never_waits_for_the_gpu(tmp_path, model):
    def steps(setup, world, progress):
        trainer = Trainer(setup.open(world), setup.recipe, world)
        for step in Plan(setup.recipe, trainer.task.train_size).steps(3):
            batches = moved(trainer.load(step), world.device)
            torch.cuda.set_sync_debug_mode("error" if step.number > 1 else "default")
            try:
                sums = trainer.take(step, batches)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sums

    assert launch(partial(steps, setup_of(model, tmp_path, "fp16")), gpus(1), Progress())[1] > 0


def test_running_out_of_memory_names_the_options_that_help(tmp_path):
    data = save_npz(tmp_path, awkward_graph())
    options = {"hidden": 8192, "memory_fraction": 0.002, "data_on": "host", "devices": "cuda:0"}
    with pytest.raises(abreast.RunError, match=r"(?s)cuda:0.*--micro-batches.*--memory-fraction"):
        abreast.train("nodes", data, out=tmp_path / "run", **options)


def test_verify_compares_one_gpu_with_the_cpu(tmp_path):
    run = abreast.train("nodes", awkward_graph(), out=tmp_path / "run", max_steps=1)
    assert run.verify(devices="cuda:0").matches


def test_a_job_opens_no_context_on_another_card(tmp_path):
    gpus(2)
    script = (
        "import sys, torch, abreast\n"
        "abreast.train('nodes', sys.argv[1], out=sys.argv[2], devices='cuda:1', epochs=2)\n"
        "print([torch._C._cuda_hasPrimaryContext(card) for card in (0, 1)])"
    )
    command = [sys.executable, "-c", script, save_npz(tmp_path, awkward_graph()), tmp_path / "run"]
    assert subprocess.check_output(command, text=True).strip() == "[False, True]"
