"""Two torchrun agents on loopback, each with a folder and a cache of its own, as machines have."""

import os
import socket
import sys
from contextlib import ExitStack, contextmanager

import pytest

import abreast
from abreast.engine.folder import RunFolder
from tests.graphs import awkward_graph, save_npz
from tests.jobs import has_ended, started, wait_until
from tests.ranks import assert_same_outcome

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
RECIPE = {"hidden": 8, "batch_size": 25, "precision": "fp64", "schedule": "cosine", "epochs": 40}
# Every hidden layer goes through a machine's own file, and there is time to kill an agent.
SCRIPT = """
import pathlib, sys, time
from abreast import cli
from abreast.engine import sharing, trainer
sharing.LARGEST_COPIED_TABLE = sharing.LARGEST_PRIVATE_TABLE = 0
take = trainer.Trainer.take
def held_up(self, step, batches):
    if self.world.size == 1 and pathlib.Path("../hold").exists():
        time.sleep(1)
    while step.number == 50 and pathlib.Path("../hold").exists():
        time.sleep(0.05)
    return take(self, step, batches)
trainer.Trainer.take = held_up
cli.main()
"""


@pytest.fixture
def expected(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    data = save_npz(tmp_path, awkward_graph())
    return abreast.train("nodes", data, out=tmp_path / "alone", **RECIPE).path


@contextmanager
def agents(root, nodes, processes=(1, 1), outs=("run", "run"), extras=((), ()), second_after=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    recipe = [f"--{name.replace('_', '-')}={value}" for name, value in RECIPE.items()]
    with ExitStack() as stack:
        jobs = []
        for index, name in enumerate("ab"):
            wait_until(second_after if index and second_after else lambda: True)
            (home := root / name).mkdir(exist_ok=True)
            arguments = [
                *(f"--nnodes={nodes}", f"--nproc-per-node={processes[index]}", "--rdzv-id=test"),
                *("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"),
                f"--rdzv-conf=is_host={int(index == 0)},keep_alive_interval=1,last_call_timeout=1",
                *(
                    "--local-addr=127.0.0.1",
                    f"--max-restarts={3 * (nodes != 2)}",
                    root / "script.py",
                ),
                *("train", "nodes", root / "graph.npz", "--devices=cpu", "--checkpoint-every=7"),
                *("--out", outs[index], *recipe, *extras[index]),
            ]
            own = {"ABREAST_CACHE": str(home / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
            own |= {} if nodes == 2 else {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
            log = stack.enter_context((home / "log").open("w"))
            settings = {"cwd": home, "env": os.environ | own, "stderr": log, "stdout": log}
            jobs.append(stack.enter_context(started(*arguments, program=TORCHRUN, **settings)))
        yield jobs


def log_of(root, name):
    return (root / name / "log").read_text()


def test_machines_compute_what_one_process_does_and_a_new_one_is_sent_the_run(expected, tmp_path):
    """Only the second machine has the run's beginning."""
    abreast.train("nodes", tmp_path / "graph.npz", out=tmp_path / "b/run", max_steps=10, **RECIPE)
    with agents(tmp_path, nodes=2, processes=(2, 1)) as jobs:
        assert [job.wait(300) for job in jobs] == [0, 0], log_of(tmp_path, "a")
    for name in "ab":
        assert_same_outcome(tmp_path / name / "run", expected, 1e-8)
        assert abreast.Run(tmp_path / name / "run").summary["devices"] == 3
        assert log_of(tmp_path, name).count("Resuming after step 10,") == 1
        assert log_of(tmp_path, name).count("Test accuracy") == 1


def test_an_elastic_job_takes_in_a_machine_and_goes_on_alone_when_that_is_killed(
    expected, tmp_path
):
    (tmp_path / "hold").touch()
    has_begun = RunFolder(tmp_path / "a/run").has_begun
    with agents(tmp_path, nodes="1:2", second_after=has_begun) as (host, other):
        checkpoints = [tmp_path / n / "run/checkpoints/step-000000049.safetensors" for n in "ab"]
        wait_until(lambda: all(path.exists() for path in checkpoints))
        orphans = other.children()
        other.kill()
        wait_until(lambda: all(map(has_ended, orphans)))
        (tmp_path / "hold").unlink()
        assert host.wait(300) == 0, log_of(tmp_path, "a")
    assert_same_outcome(tmp_path / "a/run", expected, 1e-8)
    assert abreast.Run(tmp_path / "a/run").summary["devices"] == 1


@pytest.mark.slow
def test_machines_that_share_a_folder_write_it_once(expected, tmp_path):
    with agents(tmp_path, nodes=2, outs=["../run"] * 2) as jobs:
        assert [job.wait(300) for job in jobs] == [0, 0], log_of(tmp_path, "a")
    assert_same_outcome(tmp_path / "run", expected, 1e-8)


def test_machines_with_different_recipes_are_refused(expected, tmp_path):
    with agents(tmp_path, nodes=2, extras=[(), ["--lr=0.5"]]) as jobs:
        assert all(job.wait(300) for job in jobs)
    assert "Ranks 0 and 1 differ in --lr" in log_of(tmp_path, "a")
    assert not list(tmp_path.glob("*/run"))
