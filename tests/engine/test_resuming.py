"""Checkpoints, signals and faults in one process. An epoch of the toy task has three steps."""

import math
import os
import resource
import signal
import time

import pytest
import torch

from abreast import InputError, RunError
from abreast.engine import checkpoint
from abreast.engine.folder import RunFolder
from abreast.engine.stopping import Stopped
from tests.engine.toy import Toy, fit
from tests.gpus import Notes
from tests.ranks import assert_same_outcome, lines


class Scored(Toy):
    """`happen(moment)` is called in each step, with its number, and in each evaluation."""

    def __init__(self, happen=lambda moment: None, dtype=torch.float64):
        super().__init__()
        self.happen, self.x, self.y = happen, self.x.to(dtype), self.y.to(dtype)

    def load(self, ids, key, step):
        return super().load(ids, key, step), step

    def loss(self, model, batch):
        self.happen(batch[1])
        return super().loss(model, batch[0])

    def evaluate(self, model, split, sharing):
        self.happen(split)
        return math.sin(40 * model(self.x).mean().item())  # so that the best epoch isn't the last


def steps_kept(folder):
    return [int(path.stem[5:]) for path in checkpoint.listed_in(folder / "checkpoints")]


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam", "schedule": "cosine", "patience": 2, "lr": 0.03},
        {"optimizer": "sgd", "momentum": 0.9, "schedule": "step", "lr": 0.01},
        {"optimizer": "rmsprop", "momentum": 0.5},
        {"optimizer": "adamw", "precision": "fp16", "lr": 0.3},
    ],
    ids=lambda options: options["optimizer"],
)
def test_pausing_after_every_step_changes_nothing(tmp_path, options):
    task = Scored(dtype=torch.float32 if "precision" in options else torch.float64)
    if "precision" in options:
        task.y *= 30  # so that the loss scale has to fall
    summary = fit(tmp_path / "whole", task, **options)
    assert (summary["steps"] < 18) == ("patience" in options)
    for pause in range(1, 20):
        fit(tmp_path / "paused", task, max_steps=pause, **options)
    assert_same_outcome(tmp_path / "paused", tmp_path / "whole")


def test_a_finished_run_can_be_made_longer_and_earlier_steps_keep_their_rates(tmp_path):
    options = {"schedule": "cosine", "epochs": 2, "lr": 1e-2, "every": 2}
    fit(tmp_path, Scored(), **options)
    fit(tmp_path, Scored(), longer=4, max_steps=7, **options)
    for step in (6, 7):  # as if they had been damaged
        (tmp_path / f"checkpoints/step-{step:09}.safetensors").unlink()
    assert fit(tmp_path, Scored(), **options)["steps"] == 12
    expected = [(1 + math.cos(math.pi * s / (6 if s < 6 else 12))) / 200 for s in range(12)]
    assert [line["lr"] for line in lines(tmp_path / "steps.jsonl")] == pytest.approx(expected)
    stretch = {"after_step": 6, "from_epochs": 2, "to_epochs": 4}
    assert RunFolder(tmp_path).config()["stretches"] == [stretch]
    with pytest.raises(InputError, match="has reached epoch 4, which is past --epochs 3"):
        fit(tmp_path, Scored(), longer=3, **options)


def flip(place):
    def spoil(path):
        content = bytearray(path.read_bytes())
        content[place] ^= 1
        path.write_bytes(content)

    return spoil


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: os.truncate(p, p.stat().st_size - 1),
        lambda p: os.truncate(p, 0),
        *map(flip, (0, 60, -1)),
    ],
    ids=["truncated", "empty", "length", "header", "weights"],
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(tmp_path, spoil):
    fit(tmp_path / "whole", Scored())
    fit(run := tmp_path / "run", Scored(), max_steps=11, every=2)
    assert steps_kept(run) == [11, 10, 8]
    spoil(run / "checkpoints/step-000000011.safetensors")
    fit(run, Scored(), progress=(notes := Notes()))
    assert "step-000000011.safetensors is damaged. Going on from step 10," in notes.text
    assert_same_outcome(run, tmp_path / "whole")


@pytest.mark.parametrize(
    ("spoil", "message"), [(flip(-1), "all damaged"), (os.unlink, "no checkpoint")]
)
def test_a_run_without_a_sound_checkpoint_is_not_started_over(tmp_path, spoil, message):
    fit(tmp_path, Scored())
    spoil(*(tmp_path / "checkpoints").iterdir())
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(InputError, match=message):
        fit(tmp_path, Scored())
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_newer_checkpoint_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        fit(tmp_path, Scored(), max_steps=1)
    with pytest.raises(InputError, match=r"01\.safetensors: written in format 2 by a newer"):
        fit(tmp_path, Scored())


@pytest.mark.parametrize("room", [30, 1500], ids=["in a log's line", "in a checkpoint"])
def test_a_full_disk_leaves_earlier_checkpoints_whole(tmp_path, room):
    """The system refuses to let a file grow, which fails a write part of the way through."""
    fit(tmp_path / "whole", Scored())
    run, limits = tmp_path / "run", resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(moment):
        if moment == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size(run / "steps.jsonl") + room, limits[1]))

    try:
        with pytest.raises(RunError, match="no room to write"):
            fit(run, Scored(fill), every=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (steps_kept(run), len(list((run / "checkpoints").iterdir()))) == ([4, 3, 2], 3)
    fit(run, Scored(), progress=(notes := Notes()))
    assert "Resuming after step 4" in notes.text
    assert_same_outcome(run, tmp_path / "whole")


def size(path):
    return path.stat().st_size


@pytest.mark.parametrize(
    ("fault", "message"), [("loss", "nan at step 5"), ("update", "after step 5")]
)
def test_what_is_not_finite_is_named_and_never_checkpointed(tmp_path, fault, message):
    class Diverging(Scored):
        def loss(self, model, batch):
            loss = super().loss(model, batch)
            if batch[1] == 5 and fault == "loss":
                loss.total.mul_(math.nan)
            elif batch[1] == 5:
                loss.total.register_hook(lambda gradient: gradient * math.nan)
            return loss

    with pytest.raises(RunError, match=message):
        fit(tmp_path, Diverging(), every=1)
    assert steps_kept(tmp_path) == [4, 3, 2]


def test_checkpoints_follow_the_clock_too(tmp_path, monkeypatch):
    clock, late = time.monotonic, [0]
    monkeypatch.setattr("abreast.engine.loop.time.monotonic", lambda: clock() + late[0])
    fit(tmp_path, Scored(lambda moment: moment == 9 and late.insert(0, 301)))
    assert steps_kept(tmp_path) == [18, 9]


def test_two_writers_cannot_hold_one_run(tmp_path):
    def intrude(moment):
        if moment == 2:
            with pytest.raises(InputError, match="another job is writing this run"):
                fit(tmp_path, Scored())

    fit(tmp_path, Scored(intrude))
    assert [line["step"] for line in lines(tmp_path / "steps.jsonl")] == list(range(1, 19))


@pytest.mark.parametrize(("when", "step", "epochs"), [(1, 1, 0), (6, 6, 1), ("valid", 3, 0)])
def test_a_signal_ends_the_step_or_leaves_the_evaluation_and_checkpoints(
    tmp_path, when, step, epochs
):
    fit(tmp_path / "whole", Scored())
    handler, run = signal.getsignal(signal.SIGTERM), tmp_path / "run"
    with pytest.raises(Stopped):
        fit(run, Scored(lambda moment: moment == when and signal.raise_signal(signal.SIGTERM)))
    assert (steps_kept(run), len(lines(run / "epochs.jsonl"))) == ([step], epochs)
    assert signal.getsignal(signal.SIGTERM) == handler
    fit(run, Scored())
    assert_same_outcome(run, tmp_path / "whole")


def test_a_second_ctrl_c_stops_at_once(tmp_path):
    def press_twice(moment):
        for _ in range(2 * (moment == 2)):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path, Scored(press_twice))
    finally:
        signal.signal(signal.SIGINT, before)
    assert steps_kept(tmp_path) == []
