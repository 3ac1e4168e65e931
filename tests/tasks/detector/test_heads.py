import numpy as np
import pytest
import torch

from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.layers import Shape
from abreast.tasks.detector.darknet.network import SECTIONS
from abreast.tasks.detector.heads.head import Truths
from tests.tasks.detector import literal

SCALES = {"coord_scale": 3, "object_scale": 5, "noobject_scale": 0.5, "class_scale": 2}


def assert_gradient(kind, keys, shape, expected, seen=0):
    """Three images: crowded enough for truths to share slots, with one truth, and with none."""
    lines = "".join(f"{k}={','.join(map(str, np.ravel(v)))}\n" for k, v in keys.items())
    head = SECTIONS[kind](
        Cfg.parse(f"[net]\n[{kind}]\n{lines}", "t.cfg").layers[0], [Shape(*shape)]
    )
    random = np.random.default_rng(0)
    boxes = np.concatenate([random.random((3, 20, 2)), random.uniform(0.02, 0.7, (3, 20, 2))], 2)
    classes, is_real = random.integers(3, size=(3, 20)), np.arange(20) < np.array([[20], [1], [0]])
    raw = torch.tensor(random.normal(size=(3, *shape)) * 0.7, requires_grad=True)
    head.loss(
        raw, Truths(*map(torch.tensor, (boxes, classes, is_real))), (160, 96), seen
    ).backward()
    for image in range(3):
        truths = [
            (c, *box) for c, box in zip(classes[image][is_real[image]], boxes[image], strict=False)
        ]
        wanted = expected(raw[image].detach().numpy(), truths)
        np.testing.assert_allclose(raw.grad[image], wanted, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"scale_x_y": 1.2, "iou_normalizer": 0.75, "obj_normalizer": 0.4, "ignore_thresh": 0.3},
        {"iou_thresh": 0.213},
        {"truth_thresh": 0.45, "ignore_thresh": 0.3},
        *({"iou_loss": kind} for kind in ("iou", "giou", "diou")),
        {"iou_loss": "ciou", "iou_thresh": 0.213, "iou_normalizer": 0.07, "scale_x_y": 1.05},
    ],
    ids=str,
)
def test_the_yolo_gradient_is_the_formulas(keys):
    keys |= {
        "anchors": [(10, 14), (37, 25), (50, 60), (100, 40)],
        "mask": [1, 2],
        "num": 4,
        "classes": 3,
    }
    assert_gradient(
        "yolo", keys, (16, 3, 5), lambda *image: literal.yolo(*image, (160, 96), **keys)
    )


@pytest.mark.parametrize("seen", [0, 12_800])
@pytest.mark.parametrize(
    "keys",
    [{}, {"softmax": 1, "bias_match": 1, "rescore": 1, "thresh": 0.3} | SCALES],
    ids=["plain", "voc"],
)
def test_the_region_gradient_is_the_formulas(keys, seen):
    keys = keys | {"anchors": [(0.6, 0.8), (2.5, 1.2)], "num": 2, "classes": 3}
    assert_gradient(
        "region", keys, (16, 3, 5), lambda *image: literal.region(*image, seen, **keys), seen
    )


@pytest.mark.parametrize("keys", [{}, {"softmax": 1}, {"sqrt": 1, "rescore": 1} | SCALES], ids=str)
def test_the_detection_gradient_is_the_formulas(keys):
    keys |= {"side": 4, "num": 2, "classes": 3}
    assert_gradient(
        "detection", keys, (208, 1, 1), lambda *image: literal.detection(*image, **keys)
    )
