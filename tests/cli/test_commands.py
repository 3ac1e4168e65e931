import contextlib
import json
import os
import pty
import signal
import subprocess
from importlib import metadata

import psutil
import pytest

import abreast
from abreast.engine.matching import Comparison
from tests.graphs import awkward_graph, save_npz
from tests.jobs import ABREAST, has_ended, started, wait_until
from tests.molecules import binary_columns, save_table
from tests.pictures import voc_xml, write
from tests.ranks import lines


def run_command(*arguments, **settings):
    done = subprocess.run(
        [*ABREAST, *map(str, arguments)], capture_output=True, text=True, timeout=600, **settings
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def data(tmp_path):
    return save_npz(tmp_path, awkward_graph())


@pytest.mark.slow
def test_cora_trains_on_two_processes_with_no_options(cora, tmp_path, call):
    run = tmp_path / "run"
    done = run_command("train", "nodes", cora, "--out", run, "--devices", "cpu:2")
    summary = json.loads((run / "summary.json").read_text())
    assert summary["test"] >= 0.77
    assert (summary["task"], summary["steps"], summary["devices"]) == ("nodes", 300, 2)
    assert f"Test accuracy: {summary['test']:.4f}" in done.stdout
    assert "Nodes: 2,708" in done.stderr
    assert "\x1b" not in done.stderr
    _, out, _ = call("evaluate", run, "--json")
    assert json.loads(out) == {"metric": "accuracy", "split": "test", "score": summary["test"]}


def test_the_demo_says_synthetic_learns_and_verifies(tmp_path, call, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    status, out, _ = call("demo", "--threads", 2)
    assert (status, "synthetic" in out) == (0, True)
    assert abreast.Run("runs/demo-2").summary["test"] > 0.6
    status, out, _ = call("verify", "runs/demo-2", "--devices", "cpu:2")
    assert (status, "Largest difference over 5 steps" in out) == (0, True)
    monkeypatch.setattr("abreast.api.run.Run.verify", lambda *_, **__: Comparison(5, 0, 1e-6, 0))
    status, out, _ = call("verify", "runs/demo-2", "--devices", "cpu:2")
    assert (status, "1.0e-06" in out) == (1, True)


def test_prepare_prints_what_it_read_and_flags_override_the_config(data, tmp_path, call):
    _, out, _ = call("prepare", "nodes", data, "--out", tmp_path / "store", "--directed")
    assert "Nodes: 120 (6 isolated, 30 unlabelled)" in out
    assert "Edges: 487 directed" in out
    (tmp_path / "c.toml").write_text("hidden = 4\nlayers = 5\nmax-steps = 2")
    options = "--config", tmp_path / "c.toml", "--layers", 2, "--fanout", "-1,3"
    assert call("train", "nodes", tmp_path / "store", "--out", tmp_path / "run", *options)[0] == 0
    run = abreast.Run(tmp_path / "run")
    assert run.config["recipe"].items() >= {"hidden": 4, "layers": 2, "fanout": [-1, 3]}.items()
    assert run.summary["steps"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fanout", "5,5"], "--layers is 3"),
        (["--devices", "cuda:0,99"], "needs cuda:99"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
        (["--epochs", "many"], "Invalid value"),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_written(data, tmp_path, call, options, message):
    status, out, error = call("train", "nodes", data, "--out", tmp_path / "run", *options)
    assert (status, out) == (2, "")
    assert message in error
    assert not (tmp_path / "run").exists()


def test_a_detector_is_imported_scored_and_exported(real_data, tmp_path, call):
    folder, run = real_data("darknet"), tmp_path / "run"
    files = folder / "cfg/yolo-fastest-1.1.cfg", folder / "yolo-fastest-1.1.weights"
    assert call("import", *files, "--names", folder / "coco.names", "--out", run)[0] == 0
    assert (
        call("predict", run, folder / "dog.jpg", "--out", tmp_path / "p.json", "--threshold", 0.8)[
            0
        ]
        == 0
    )
    assert [entry["label"] for entry in json.loads((tmp_path / "p.json").read_text())] == ["car"]
    write(tmp_path / "data/dog.jpg", (folder / "dog.jpg").read_bytes())
    write(tmp_path / "data/dog.xml", voc_xml([("dog", 128, 224, 314, 537)], size=None))
    _, out, _ = call("evaluate", run, tmp_path / "data", "--split", "all")
    assert out == "all map: 1.0000\n  dog: 1.0000\n"
    assert call("export", run, "--format", "pyg", "--out", tmp_path / "m")[0] == 2
    assert call("export", run, "--format", "darknet", "--out", tmp_path / "m.weights")[0] == 0
    assert (tmp_path / "m.names").exists()


def test_label_columns_can_be_repeated(tmp_path, call):
    table, columns = save_table(tmp_path / "t.csv", binary_columns()), ("task2", "task0")
    options = [word for name in columns for word in ("--label-column", name)]
    _, out, _ = call("prepare", "graphs", table, "--out", tmp_path / "store", *options)
    assert 'Targets: 2 binary ("task2", "task0")' in out
    assert 'Columns not used: "task1"' in out


def test_help_does_not_import_pytorch():
    done = run_command(
        "train", "nodes", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "fanout" in done.stdout
    assert "typer" in done.stderr
    assert " torch" not in done.stderr


def test_a_terminal_gets_a_bar(data, tmp_path):
    ours, theirs = pty.openpty()
    command = [*ABREAST, "train", "nodes", data, "--out", tmp_path / "run", "--hidden", "8"]
    screen, environment = b"", os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(command, stderr=theirs, env=environment), contextlib.suppress(OSError):
        os.close(theirs)
        while part := os.read(ours, 4096):
            screen += part
    os.close(ours)
    assert "━" in screen.decode()
    assert "/300" in screen.decode()


def test_two_jobs_started_at_once_both_finish(data, tmp_path):
    command = "train", "nodes", data, "--devices", "cpu:2", "--hidden", 8, "--epochs", 30, "--out"
    with started(*command, tmp_path / "a") as first, started(*command, tmp_path / "b") as second:
        assert [first.wait(300), second.wait(300)] == [0, 0]
    a, b = ([line["loss"] for line in lines(tmp_path / name / "steps.jsonl")] for name in "ab")
    assert a == b
    assert len(a) == 30


@pytest.mark.parametrize(("how", "status"), [("ctrl-c", 130), ("terminate", 143), ("kill", -9)])
def test_a_job_listens_on_loopback_only_and_stops_cleanly(data, tmp_path, how, status):
    steps = tmp_path / "run" / "steps.jsonl"
    options = "--devices", "cpu:2", "--hidden", 8, "--epochs", 10**6
    with started("train", "nodes", data, "--out", steps.parent, *options) as job:
        wait_until(lambda: steps.exists() and steps.stat().st_size)
        workers = job.children(recursive=True)
        sockets = [s for process in [job, *workers] for s in process.net_connections("inet")]
        assert len(workers) == 2
        assert any(s.status == psutil.CONN_LISTEN for s in sockets)
        assert {s.laddr.ip for s in sockets} <= {"127.0.0.1", "::1"}
        if how == "ctrl-c":
            os.killpg(job.pid, signal.SIGINT)
        else:
            getattr(job, how)()
        assert job.wait(60) == status
        wait_until(lambda: all(map(has_ended, workers)))
        assert "Traceback" not in (said := job.stderr.read())
    if how != "kill":
        taken = len(lines(steps))
        command = f"abreast resume {steps.parent} --devices cpu:2"
        assert said.endswith(f"checkpoint at step {taken:,}. To go on, run: {command}\n")
        assert abreast.resume(steps.parent, max_steps=taken + 1).summary["steps"] == taken + 1


def test_doctor_checks_the_kernels_and_an_all_reduce(call):
    status, out, _ = call("doctor", "--devices", "cpu:2")
    assert status == 0
    assert f"torch {metadata.version('torch')}" in out
    assert "float64, equal to the reference: sample, relabel" in out
    assert "All-reduce across 2 processes: ok" in out


def test_doctor_reports_a_wrong_kernel(call, monkeypatch):
    monkeypatch.setattr("abreast.kernels.cpu.pool", lambda x, offsets: x[offsets[:-1]])
    monkeypatch.setattr("abreast.api.diagnosis.launch", lambda *_: [])
    status, out, error = call("doctor", "--devices", "cpu")
    assert (status, error) == (1, "Error: 2 checks failed.\n")
    assert "Kernel pool on CPU, Numba, float32, is WRONG" in out
