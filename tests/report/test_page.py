import base64
import csv
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import abreast
from tests.graphs import awkward_graph, save_tables
from tests.molecules import SMILES, save_table, splits
from tests.pictures import save_voc, tiny_cfg, write
from tests.ranks import lines

pytestmark = pytest.mark.charts
NAMES = ["<script>alert(1)</script>", "=1+1", "$a_$ & </svg>"]


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed((run / "report.html").read_text(encoding="utf-8"))
        assert "script" not in self.tags
        assert all(link.startswith(("#", "data:")) for link in self.links)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_classes_stay_text_in_the_confusion_matrix_and_in_csv(tmp_path):
    graph = awkward_graph()
    labels, split = np.array(NAMES)[graph["x"][:, :3].argmax(1)], np.array(splits(120, 20, 40))
    columns = {"f": graph["x"][:, 0], "label": labels, "split": split}
    data = save_tables(tmp_path / "data", columns, graph["edge_index"])
    run = abreast.train("nodes", data, out=tmp_path / "<b>run", hidden=8, epochs=9, lr=0.05)
    page = Page(run.path)
    assert {*NAMES, "<b>run", "Waiting for data", "batch-size", "Validation accuracy"} <= set(
        page.texts
    )
    assert page.tags.count("svg") == 2
    with run.predict(out=tmp_path / "p.csv").open(encoding="utf-8") as file:
        predicted = np.array([row["prediction"] for row in csv.DictReader(file)])
    assert "'=1+1" in predicted
    assert "=1+1" not in predicted
    expected = metrics.confusion_matrix(labels[-40:], np.char.lstrip(predicted[-40:], "'"))
    assert (
        json.loads((run.path / "details.json").read_text())["confusion"]["counts"]
        == expected.tolist()
    )


@pytest.mark.parametrize("kind", ["roc", "parity"])
def test_molecules_get_roc_curves_or_parity_plots(tmp_path, kind):
    sizes = np.array([len(smiles) for smiles in SMILES])
    targets = {
        name: (sizes + i) % 2 if kind == "roc" else sizes * 1.5 for i, name in enumerate(NAMES)
    }
    table = save_table(
        tmp_path / "t.csv", {"smiles": SMILES, **targets, "split": splits(len(sizes), 8, 20)}
    )
    run = abreast.train(
        "graphs", table, out=tmp_path / "run", label_column=NAMES, hidden=4, epochs=1
    )
    texts, drawn = Page(run.path).texts, json.loads((run.path / "details.json").read_text())[kind]
    assert all(any(text.startswith(name) for text in texts) for name in NAMES)
    score = metrics.auc if kind == "roc" else metrics.root_mean_squared_error
    assert np.mean([score(*xy) for xy in drawn.values()]) == pytest.approx(
        run.summary["test"], 1e-4
    )


def test_a_detector_gets_curves_and_pictures(tmp_path):
    cfg = write(tmp_path / "net.cfg", tiny_cfg())
    run = abreast.train(
        "detector", save_voc(tmp_path / "voc"), cfg=cfg, out=tmp_path / "run", epochs=2
    )
    page = Page(run.path)
    assert {"Recall", "blue", "red"} <= set(page.texts)
    pictures = [base64.b64decode(link.split(",")[1]) for link in page.links if link[0] == "d"]
    assert [Image.open(io.BytesIO(picture)).size for picture in pictures] == [(96, 64)] * 3


def test_a_run_that_fails_gets_a_report_too(tmp_path):
    with pytest.raises(abreast.RunError):
        abreast.train(
            "nodes", awkward_graph(), out=tmp_path, lr=1e30, batch_size=9, optimizer="sgd"
        )
    assert "The run stopped before its end." in Page(tmp_path).texts


def test_tensorboard_has_each_step_once_after_steps_were_lost(tmp_path):
    options = {"hidden": 4, "epochs": 4, "checkpoint_every": 1, "tensorboard": True}
    abreast.train("nodes", awkward_graph(), out=tmp_path, max_steps=3, **options)
    (tmp_path / "checkpoints/step-000000003.safetensors").unlink()
    abreast.resume(tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    expected = [
        (line["step"], pytest.approx(line["loss"])) for line in lines(tmp_path / "steps.jsonl")
    ]
    assert [(event.step, event.value) for event in events.Scalars("step/loss")] == expected
    assert len(events.Scalars("epoch/valid")) == 4
