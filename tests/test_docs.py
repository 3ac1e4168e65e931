"""The manual's commands and Python, on small synthetic files under the names that it uses.

To be quick, training stops after two steps, and only `verify` gets a second process.
"""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import abreast
from tests.api.test_own import Sines, network
from tests.graphs import awkward_graph, save_csvs, save_ogb, save_tables
from tests.molecules import SMILES, save_table, splits
from tests.pictures import picture, save_voc, tiny_cfg, write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    """The benchmarks' commands need their data, and minutes each."""
    texts = (page.read_text(encoding="utf-8") for page in PAGES if page.stem != "benchmarks")
    return [block for text in texts for block in re.findall(rf"(?s)```{language}\n(.*?)```", text)]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ABREAST_OGB_URL", "none")  # so that nothing is ever downloaded
    graph = awkward_graph()
    tables = save_tables(
        Path("FOLDER"), {"f": graph["x"][:, 0], "label": graph["y"]}, graph["edge_index"]
    )
    for path in list(tables.iterdir()):
        for name in (path.name, f"new_{path.name}", f"DATA/{path.name}", f"NEW/PLACE/{path.name}"):
            write(Path(name), path.read_bytes())
    save_ogb(Path("dataset/ogbn_arxiv"), graph)
    pairs = {
        "num-node-list": [2] * 6,
        "num-edge-list": [1] * 6,
        "edge": [[0, 1]] * 6,
        "graph-label": [0, 1] * 3,
    }
    parts = {f"split/s/{s}": [2 * i, 2 * i + 1] for i, s in enumerate(("train", "valid", "test"))}
    save_csvs(Path("dataset/ogbg_molhiv"), {f"raw/{n}": rows for n, rows in pairs.items()} | parts)
    columns = {"smiles": SMILES, "active": np.arange(len(SMILES)) % 2, "split": splits(len(SMILES))}
    shutil.copy(save_table(Path("my.csv"), columns), "new.csv")
    write(Path("photos/dog.jpg"), picture(0)[0])
    cfg, data = write(Path("net.cfg"), tiny_cfg()), save_voc(Path("VOC_FOLDER"))
    abreast.train("detector", data, cfg=cfg, out="first", max_steps=1).export(
        format="darknet", out="yolo"
    )


def test_every_command_runs(files, call):
    commands = re.findall(r"(?m)^abreast (.*)", "".join(blocks("sh")))
    assert len(commands) > 25
    for command in commands:
        count = 2 if command.startswith("verify") else 1
        words = shlex.split(
            re.sub(r"--devices \S+", f"--devices cpu:{count}", command), comments=True
        )
        words += ["--max-steps", "2"] * (words[0] in ("train", "resume"))
        words += ["--hidden", "8"] * (words[:2] == ["train", "graphs"])
        status, _, said = call(*words)
        assert status == 0, (command, said)


def test_every_python_example_runs(files, monkeypatch):
    monkeypatch.setattr(abreast, "train", partial(abreast.train, max_steps=2), raising=False)
    graph = awkward_graph()
    names = {
        "abreast": abreast,
        "numpy": np,
        "task": Sines(),
        "model": network(),
        "edges": graph["edge_index"],
    }
    names |= {
        "x": graph["x"],
        "y": graph["y"],
        **dict(zip("abc", list(graph.values())[3:], strict=True)),
    }
    examples = blocks("python")
    assert len(examples) >= 5
    for example in examples:
        example = re.sub(r"devices=\d", 'devices="cpu"', example)
        exec(example.replace('verify(devices="cpu"', 'verify(devices="cpu:2"'), dict(names))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
