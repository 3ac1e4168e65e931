"""Exported models, run by the programs that they are for."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from pyarrow import parquet
from torch_geometric.data import Batch, Data
from torch_geometric.nn import models
from torch_geometric.utils import to_undirected

import abreast
from abreast import InputError
from tests.graphs import awkward_graph
from tests.molecules import SMILES, binary_columns, import_ogb, save_table, splits
from tests.pictures import picture, save_voc, sections, tiny_cfg, write


@pytest.mark.parametrize(
    ("name", "kind", "extra"),
    [("sage", models.GraphSAGE, {}), ("gcn", models.GCN, {}), ("gat", models.GAT, {"heads": 2})],
)
def test_pygs_stock_models_load_the_state_dict_and_predict_alike(
    tmp_path, name, kind, extra, capsys
):
    graph = awkward_graph()
    run = abreast.train(
        "nodes", graph, out=tmp_path / "run", model=name, hidden=8, epochs=3, **extra
    )
    [path] = run.export(format="pyg", out=tmp_path / "model.pt")
    assert f"torch_geometric.nn.{kind.__name__}(9, 8, 3, 4" in capsys.readouterr().err
    model = kind(9, 8, 3, 4, **extra).eval()
    model.load_state_dict(torch.load(path, weights_only=True))
    logits = model(
        torch.from_numpy(graph["x"]), to_undirected(torch.from_numpy(graph["edge_index"]))
    )
    ours = parquet.read_table(run.predict(out=tmp_path / "p.parquet"))["confidence"].to_pylist()
    assert logits.softmax(1).amax(1).tolist() == pytest.approx(ours, abs=1e-5)
    with pytest.raises(InputError, match="Choose --format pyg"):
        run.export(format="onnx", out=tmp_path / "model.onnx")


@pytest.mark.parametrize("model", ["gin", "gin-virtual"])
def test_onnxruntime_predicts_any_number_of_molecules_alike(tmp_path, model):
    numbers = {"smiles": SMILES, "y": [len(s) * 7.5 for s in SMILES], "split": splits(len(SMILES))}
    table = save_table(tmp_path / "t.csv", numbers if model == "gin" else binary_columns())
    run = abreast.train(
        "graphs", table, out=tmp_path / "run", model=model, hidden=8, layers=2, epochs=2
    )
    session = onnxruntime.InferenceSession(*run.export(format="onnx", out=tmp_path / "m.onnx"))
    names = json.loads(session.get_modelmeta().custom_metadata_map["targets"])
    ours = parquet.read_table(run.predict(out=tmp_path / "p.parquet"))
    graphs = [
        Data(*(torch.from_numpy(graph[part]) for part in ("node_feat", "edge_index", "edge_feat")))
        for graph in map(import_ogb("utils").smiles2graph, SMILES)
    ]
    for count in (1, len(graphs)):  # the first has no bond
        batch = Batch.from_data_list(graphs[:count])
        [found] = session.run(None, {i.name: batch[i.name].numpy() for i in session.get_inputs()})
        expected = np.stack([ours[name].to_numpy() for name in names], 1)[:count]
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-5)


EVERY_LAYER = sections(
    "[maxpool] size=2 stride=1 [shortcut] from=-2 [upsample] stride=2 [route] layers=-1 groups=2 "
    "group_id=1 [reorg] stride=2 [dropout] [convolutional] filters=8 size=1 activation=mish"
)


@pytest.mark.parametrize("head", ["yolo", "region", "detection"])
def test_onnxruntime_finds_the_same_boxes_in_any_number_of_images(tmp_path, head):
    cfg = write(tmp_path / "net.cfg", tiny_cfg(head, before_head=EVERY_LAYER * (head == "yolo")))
    run = abreast.train(
        "detector",
        save_voc(tmp_path / "voc"),
        cfg=cfg,
        out=tmp_path / "run",
        epochs=20,
        eval="none",
    )
    session = onnxruntime.InferenceSession(*run.export(format="onnx", out=tmp_path / "m.onnx"))
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    pixels = np.stack([picture(seed)[0][:, :64] for seed in range(3)])
    for index, image in enumerate(pixels):
        write(tmp_path / f"new/{index}.png", image)
    ours = json.loads(
        run.predict(tmp_path / "new", out=tmp_path / "p.json", threshold=1e-4).read_text()
    )
    for count in (1, 3):
        images = (pixels[:count] / 255).transpose(0, 3, 1, 2).astype(np.float32)
        boxes, scores = session.run(["boxes", "scores"], {"images": images})
        for index in range(count):
            best = next(entry for entry in ours if entry["image"] == f"{index}.png")
            slot, label = np.unravel_index(scores[index].argmax(), scores[index].shape)
            assert (classes[label], scores[index].max()) == (
                best["label"],
                pytest.approx(best["confidence"], abs=1e-5),
            )
            assert boxes[index, slot].clip(0, 1) * 64 == pytest.approx(best["box"], abs=0.02)
