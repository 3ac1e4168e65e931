"""What earlier releases wrote must open whole. The samples are synthetic, and are never rewritten.

For each task, a sample has data (a store, or images), a run on it that was paused after step 3,
and in `expected.json` the losses of the unbroken run's steps.
"""

import json
import shutil
from pathlib import Path

import pytest

import abreast
from abreast import InputError
from tests.ranks import lines

SAMPLES = sorted(Path(__file__).parent.glob("samples/format-*/*"))


@pytest.fixture(params=SAMPLES, ids=lambda path: f"{path.parent.name}-{path.name}")
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


def test_there_is_a_sample_of_each_task():
    assert {path.name for path in SAMPLES} == {"nodes", "graphs", "detector"}


def test_a_sample_scores_as_it_did_and_resumes_on_its_curve(sample):
    data, run = sample / "data", abreast.Run(sample / "run")
    assert run.evaluate(data)["score"] == pytest.approx(run.summary["test"], abs=1e-8)
    abreast.resume(run.path, data)
    losses = [line["loss"] for line in lines(run.path / "steps.jsonl")]
    assert losses == pytest.approx(json.loads((sample / "expected.json").read_text()), rel=1e-8)


def test_a_newer_run_format_is_refused(sample):
    config = json.loads((sample / "run/config.json").read_text())
    (sample / "run/config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(InputError, match="format 99 by a newer Abreast"):
        abreast.resume(sample / "run")
