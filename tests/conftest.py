import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from abreast import cli

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # which must be set before Triton is imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ABREAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """Find a public data set by its name, or skip the test."""

    def find(name):
        root = os.environ.get("ABREAST_TEST_DATA")
        if not root or not Path(root, name).exists():
            pytest.skip(f"needs {name} in the folder that ABREAST_TEST_DATA names")
        return Path(root, name).resolve()

    return find


@pytest.fixture(scope="session")
def cora(real_data):
    return real_data("cora_ogb")


@pytest.fixture
def call(monkeypatch, capsys):
    """Run a command in this process; return its status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["abreast", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def no_charts_unless_marked(request, monkeypatch):
    """Drawing them would take longer than most tests' training does."""
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("abreast.report.charts.chart", lambda *_, **__: "")
