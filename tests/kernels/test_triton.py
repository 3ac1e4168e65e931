"""What only Triton's kernels do. The tests that they share with the CPU's are beside this file."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from abreast import kernels
from abreast.engine import backends
from abreast.kernels import checking, reference
from abreast.kernels.row_cache import RowCache
from abreast.world import World
from tests.gpus import TRITON_DEVICE, Notes, needs_interpreter, triton_kernels


def test_every_kernel_compiles_for_three_architectures_in_each_type():
    source = "".join(p.read_text() for p in Path(triton_kernels().__file__).parent.glob("*.py"))
    launched = set(re.findall(r"(?:launch|over_runs|over_tiles)\(\s*(_\w+)", source))
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_triton.py"), "75", "80", "90"]
    built = json.loads(subprocess.check_output(command, env=environment))
    assert len(launched) == 10
    assert set(map(tuple, built)) == {
        (name, architecture, f"torch.{dtype}")
        for name in launched
        for architecture in (75, 80, 90)
        for dtype in ("float16", "bfloat16", "float32", "float64")
        if (architecture, dtype) != (75, "bfloat16")
    }


@pytest.mark.parametrize("dtype", checking.TOLERANCES, ids=str)
def test_every_kernel_passes_the_check_that_doctor_runs(dtype):
    with torch.inference_mode(), torch.autocast(TRITON_DEVICE.type):  # as a caller's code may be
        found = checking.problems(triton_kernels(), TRITON_DEVICE, dtype)
    assert found == dict.fromkeys(set(reference.__all__) - {"normalize_gradient"}, "")


def test_cached_rows_are_read_from_the_cache():
    x = torch.arange(50.0, device=TRITON_DEVICE)[:, None].repeat(1, 3)
    slots = torch.full((50,), -1, dtype=torch.int32, device=TRITON_DEVICE)
    slots[7], slots[0] = 0, 1
    ids = torch.tensor([0, 8, 7, 49], device=TRITON_DEVICE)
    found = triton_kernels().gather(x, ids, RowCache(-x[[1, 2]], slots))
    assert found[:, 2].tolist() == [-2, 8, -1, 49]


@needs_interpreter
@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        (None, "^$"),
        ("missing", "Triton can't be imported.*plain PyTorch"),
        ("wrong", "Triton's pool fails its check.*off by.*plain PyTorch"),
        ("no compiler", "Triton's sample fails.*RuntimeError: no C compiler.*plain PyTorch"),
    ],
)
def test_a_gpu_falls_back_to_the_reference_with_a_warning(monkeypatch, fault, warning):
    def fail(*_):
        raise RuntimeError("no C compiler")

    backend, check, notes = triton_kernels(), backends.triton_kernels, Notes()
    if fault == "missing":
        monkeypatch.setitem(sys.modules, backend.__name__, None)
    elif fault == "wrong":
        monkeypatch.setattr(backend, "pool", lambda *given: 1.001 * reference.pool(*given))
    elif fault:
        monkeypatch.setattr(backend, "sample", fail)
    monkeypatch.setattr(backends, "triton_kernels", lambda _: check(TRITON_DEVICE))
    world = World(device=torch.device("cuda:0"))
    with backends.best_kernels(world, notes):
        assert kernels.runs_triton(world.device) == (fault is None)
    assert re.search(warning, notes.text)
