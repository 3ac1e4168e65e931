import json
import struct

import cv2
import numpy as np
import pytest
import torch

import abreast
from abreast import InputError
from abreast.engine.plan import Plan
from abreast.engine.trainer import Trainer
from abreast.nn.norm import BatchNorm
from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.network import Network, outline
from abreast.tasks.detector.darknet.weights import WeightsFile, write_weights
from abreast.tasks.detector.small_network import small_network
from abreast.world import World
from tests.pictures import convolution, detector_setup, save_voc, sections, tiny_cfg, write

CFGS = ["tiny-yolo-voc", "yolo-fastest-1.1", "yolov1-tiny", "yolov1", "yolov2-tiny-voc"]
CFGS += ["yolov2-voc", "yolov3-spp", "yolov3-tiny", "yolov3", "yolov4-tiny", "yolov4"]


def parsed(text):
    return Cfg.parse(text, "t.cfg")


def random_network(cfg):
    """With running statistics that suit its weights, so that no layer's signal dies out."""
    torch.manual_seed(0)
    network, (width, height) = Network(cfg), cfg.size
    norms = [module for module in network.modules() if isinstance(module, BatchNorm)]
    with torch.no_grad():
        for norm in norms:
            norm.eps = 1e-6  # OpenCV's
            norm.weight.uniform_(0.2, 0.6), norm.bias.normal_(0, 0.3)
        network(torch.rand(2, 3, height, width))
    for norm in norms:
        norm.running_mean, norm.running_var, _ = norm.observed.pop()
    return network.eval()


@torch.no_grad()
def assert_equals_opencv(cfg, folder):
    network, (width, height) = random_network(cfg), cfg.size
    write_weights(folder / "t.weights", network, seen=0)
    image = torch.rand(1, 3, height, width)
    raws, last = network(image), cfg.layers[-1]
    if last.kind == "yolo":
        text = cfg.text.replace("[yolo]", "[yolo]\nthresh=0")
        decoded = (
            head.decode(raw, cfg.size) for head, raw in zip(network.heads, raws, strict=True)
        )
        ours = [torch.cat([b, o[..., None], o[..., None] * c], 2) for b, o, c in decoded]
    else:  # OpenCV suppresses a region's boxes, and has no [detection]: compare their input
        text, ours = "\n".join(cfg.text.split("\n")[: last.line - 1]), raws
    peer = cv2.dnn.readNetFromDarknet(str(write(folder / "t.cfg", text)), str(folder / "t.weights"))
    peer.setInput(image.numpy())
    for found, expected in zip(
        ours, peer.forward(peer.getUnconnectedOutLayersNames()), strict=True
    ):
        np.testing.assert_allclose(found.flatten(), expected.flatten(), rtol=1e-4, atol=1e-4)
    (folder / "t.weights").unlink()


@pytest.mark.parametrize(
    "name", [name for name in CFGS if name != "yolov1"]
)  # OpenCV has no [local]
def test_outputs_equal_opencvs(real_data, tmp_path, name):
    cfg = Cfg.read(real_data(f"darknet/cfg/{name}.cfg"))
    assert_equals_opencv(cfg if "v1" in name else cfg.with_size(160, 128), tmp_path)


def test_our_own_network_equals_opencvs(tmp_path):
    assert_equals_opencv(parsed(small_network(3, [[0.1, 0.2]] * 6, (96, 64))), tmp_path)


def test_a_regions_boxes_equal_opencvs(tmp_path):
    cfg = parsed(tiny_cfg("region")).with_size(96, 64)
    network, image = random_network(cfg), torch.rand(1, 3, 64, 96)
    write_weights(tmp_path / "t.weights", network, seen=0)
    peer = cv2.dnn.readNetFromDarknet(
        str(write(tmp_path / "t.cfg", cfg.text)), str(tmp_path / "t.weights")
    )
    peer.setInput(image.numpy())
    boxes, objectness, _ = network.heads[0].decode(network(image)[0].detach(), cfg.size)
    np.testing.assert_allclose(
        torch.cat([boxes, objectness[..., None]], 2)[0], peer.forward()[:, :5], atol=1e-5
    )


@pytest.mark.parametrize("name", CFGS)
def test_every_cfg_takes_a_training_step(real_data, tmp_path, name):
    size = {} if "v1" in name else {"image_size": 64}
    given = {
        "cfg": real_data(f"darknet/cfg/{name}.cfg"),
        "batch_size": 2,
        "optimizer": "sgd",
    } | size
    setup = detector_setup(save_voc(tmp_path), **given)
    trainer = Trainer(setup.open(World()), setup.recipe, World())
    first = trainer.model.layers[0].weight
    before, step = first.clone(), next(Plan(setup.recipe, 8).steps(1))
    loss, images = trainer.take(step, trainer.load(step)).tolist()
    assert (loss > 0, images) == (True, 2)
    assert first.isfinite().all()
    assert not torch.equal(first, before)


def test_local_and_crop_layers_compute_their_definitions():
    crop = sections("[crop] crop_width=4 crop_height=3 [local] filters=2 size=3 pad=1")
    crop += "activation=linear\n"
    head = "[connected]\noutput=6\n[detection]\nside=1\n"
    crop, local = Network(parsed(f"[net]\nwidth=6\nheight=5\n{crop}{head}")).layers[:2]
    bias, kernel = (array.data.normal_() for array in local.arrays())
    image = torch.rand(1, 3, 5, 6)
    padded = torch.nn.functional.pad(2 * image[0, :, 1:4, 1:5] - 1, (1, 1, 1, 1))
    out = local(crop(image))[0]
    for f, y, x in np.ndindex(2, 3, 4):
        window = padded[:, y : y + 3, x : x + 3] * kernel.view(12, 2, 3, 3, 3)[4 * y + x, f]
        assert out[f, y, x].item() == pytest.approx(
            (window.sum() + bias.view(2, 3, 4)[f, y, x]).item(), abs=1e-4
        )


def test_real_weights_come_back_unchanged_and_find_opencvs_boxes(real_data, tmp_path):
    folder = real_data("darknet")
    cfg, weights = folder / "cfg/yolo-fastest-1.1.cfg", folder / "yolo-fastest-1.1.weights"
    run = abreast.import_darknet(cfg, weights, names=folder / "coco.names", out=tmp_path / "run")
    _, exported, names = run.export(format="darknet", out=tmp_path / "back.weights")
    assert exported.read_bytes()[12:] == weights.read_bytes()[12:]
    assert names.read_text() == (folder / "coco.names").read_text()
    expected = [
        ("dog.jpg", "car", 0.897, [454, 76, 685, 180]),
        ("dog.jpg", "dog", 0.654, [123, 221, 365, 515]),
        ("dog.jpg", "cat", 0.567, [113, 212, 370, 517]),
        ("dog.jpg", "bicycle", 0.529, [243, 187, 589, 422]),
        ("dog.jpg", "car", 0.444, [690, 117, 729, 155]),
        ("person.jpg", "person", 0.986, [182, 88, 270, 380]),
        ("person.jpg", "dog", 0.853, [74, 260, 212, 353]),
        ("person.jpg", "sheep", 0.774, [420, 141, 583, 320]),
    ]
    found = json.loads(run.predict(folder, out=tmp_path / "p.json", threshold=0.4).read_text())
    assert [tuple(entry.values()) for entry in found] == [
        (image, label, pytest.approx(confidence, abs=0.002), pytest.approx(box, abs=1))
        for image, label, confidence, box in expected
    ]


@pytest.fixture
def saved(tmp_path):
    """A tiny network, and the payload of its weights file."""
    network = random_network(parsed(tiny_cfg()))
    write_weights(tmp_path / "t.weights", network, seen=0)
    return network, (tmp_path / "t.weights").read_bytes()[20:]


def loaded(tmp_path, content, cfg=None, classes=2):
    cfg = cfg or parsed(tiny_cfg())
    file, network = (
        WeightsFile.open(write(tmp_path / "t.weights", content), cfg),
        Network(cfg.with_classes(classes)),
    )
    file.load_into(network)
    return file, network


SHORT, LONG = struct.pack("<4i", 0, 1, 0, 77), struct.pack("<3iq", 0, 2, 5, 77)


@pytest.mark.parametrize("header", [SHORT, LONG], ids=["16", "20"])
def test_both_headers_are_read(saved, tmp_path, header):
    file, network = loaded(tmp_path, header + saved[1])
    assert (file.seen, file.is_whole) == (77, True)
    torch.testing.assert_close(network.state_dict(), saved[0].state_dict(), rtol=0, atol=0)


def test_a_partial_file_fills_its_layers_only(saved, tmp_path):
    file, network = loaded(tmp_path, LONG + saved[1][: 4 * (8 * (4 + 27) + 16 * (4 + 72))])
    assert file.layers == 2
    assert [torch.equal(network.layers[i].weight, saved[0].layers[i].weight) for i in range(3)] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("cfg_classes", [2, 4], ids=["own cfg", "edited cfg"])
def test_other_classes_keep_every_layer_and_the_heads_boxes(saved, tmp_path, cfg_classes):
    _, network = loaded(
        tmp_path, LONG + saved[1], parsed(tiny_cfg()).with_classes(cfg_classes), classes=4
    )
    assert torch.equal(network.layers[4].weight, saved[0].layers[4].weight)
    new, old = (n.layers[5].weight.unflatten(0, (2, -1)) for n in (network, saved[0]))
    assert (new.shape[1], old.shape[1]) == (9, 7)
    assert torch.equal(new[:, :5], old[:, :5])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda p: LONG + p[:2000],
            r"ends inside layer 1 \(\[convolutional\] on line 12\), 964 values short",
        ),
        (lambda p: LONG + p + bytes(28), "has 7 values more"),
        (lambda p: LONG + p[:-1], "isn't a whole Darknet"),
        (lambda p: b"<html>not found</html>  ", "isn't a whole Darknet"),
        (lambda p: LONG + p[32:] + p[:32], "impossible values for layer 0"),
    ],
)
def test_a_file_that_does_not_fit_is_explained(saved, tmp_path, spoil, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, spoil(saved[1]))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[lstm]\n", r"line 4: \[lstm\] isn't supported"),
        ("[convolutional]\n\nactivation=wobble\n", 'line 6: activation "wobble" isn\'t supported'),
        ("[convolutional]\nfilters=many\n", 'line 5: filters is "many"'),
        ("[convolutional]\nsize=99\n", "line 4: nothing is left"),
        ("[convolutional]\nxnor=1\n", "line 5: xnor=1 isn't supported"),
        ("[maxpool]\n[route]\nlayers=-2\n", "line 6: there is no earlier layer -2"),
        (
            "[maxpool]\n[maxpool]\nstride=2\n[route]\nlayers=0,1\n",
            "line 8: layers of 64x64 and 32x32",
        ),
        ("[convolutional]\nfilters=255\n[yolo]\nclasses=2\nnum=3\n", "line 7: .*\nSet filters=21"),
        ("oops\n", "line 4: 'oops' isn't part of"),
        (convolution(8), r"has no \[yolo\]"),
    ],
)
def test_a_bad_cfg_is_refused_with_its_line(layers, message):
    with pytest.raises(InputError, match=rf"t\.cfg.*{message}"):
        outline(parsed("[net]\nwidth=64\nheight=64\n" + layers))


def test_spaces_and_comments_mean_nothing_and_the_first_key_counts():
    cfg = parsed("# a net\n[ net ]\r\n wid th = 32 # pixels\n; so\nheight=64\nwidth=1\n")
    assert cfg.size == (32, 64)
