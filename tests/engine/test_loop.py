import pytest
import safetensors.torch
import torch

from abreast import RunError
from tests.engine.toy import Toy, fit
from tests.ranks import lines


def test_patience_stops_the_run_and_the_best_model_is_kept_and_tested(tmp_path):
    task = Toy(scores=[5, 3, 4, 3, 9])
    summary = fit(tmp_path, task, patience=2)
    assert summary == {
        "metric": "error",
        "valid": 3,
        "test": 9,
        "best_epoch": 2,
        "steps": 12,
        "devices": 1,
    }
    splits, weights, had_gradients, was_training = zip(*task.evaluated, strict=True)
    assert splits == ("valid",) * 4 + ("test",)
    assert not any(had_gradients + was_training)
    assert torch.equal(weights[4], weights[1])
    assert not torch.equal(weights[3], weights[1])
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert torch.equal(saved["0.weight"], weights[1])
    assert [line["valid"] for line in lines(tmp_path / "epochs.jsonl")] == [5, 3, 4, 3]


def test_max_steps_pauses_without_changing_the_schedule(tmp_path):
    fit(tmp_path / "whole", Toy(scores=range(9)), schedule="cosine")
    summary = fit(tmp_path / "paused", Toy(scores=[2, 1, 0]), max_steps=5, schedule="cosine")
    whole, paused = (lines(tmp_path / name / "steps.jsonl") for name in ("whole", "paused"))
    assert [(s["step"], s["epoch"]) for s in paused] == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)]
    assert [(s["loss"], s["lr"]) for s in paused] == [(s["loss"], s["lr"]) for s in whole[:5]]
    assert all(0 <= s["wait_seconds"] <= s["seconds"] for s in paused)
    assert len(lines(tmp_path / "paused" / "epochs.jsonl")) == 1
    assert (summary["steps"], summary["valid"], summary["test"]) == (5, 1, 0)


def test_an_epochs_loss_is_the_mean_over_its_known_labels(tmp_path):
    task = Toy(scores=[0, 0])
    fit(tmp_path, task, epochs=1, lr=1e-30)
    model = task.build_model().double()
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    expected = (model(task.x)[:, 0] - task.y).square().nanmean().item()
    assert lines(tmp_path / "epochs.jsonl")[0]["loss"] == pytest.approx(expected, rel=1e-12)


def test_without_evaluation_the_scores_are_null(tmp_path):
    summary = fit(tmp_path, Toy(), eval="none")
    assert (summary["valid"], summary["test"], summary["steps"]) == (None, None, 18)
    assert (tmp_path / "model.safetensors").exists()


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    task = Toy()
    task.y[1:] = torch.inf
    with pytest.raises(RunError, match="at step 1"):
        fit(tmp_path, task)
