"""Synthetic pictures of coloured rectangles, with annotations, and tiny cfgs for each head."""

import numpy as np
from PIL import Image

from abreast.progress import Progress
from abreast.tasks.detector.task import DETECTOR
from abreast.tasks.jobs import Setup
from abreast.tasks.preparing import store_for

COLOURS = {"blue": (30, 60, 230), "red": (230, 40, 30)}
WIDTH, HEIGHT = 96, 64


def picture(seed):
    """Pixels, and up to two objects as (name, xmin, ymin, xmax, ymax) in VOC's pixels."""
    random = np.random.default_rng(seed)
    pixels, objects = random.integers(100, 140, (HEIGHT, WIDTH, 3), np.uint8), []
    for half in range(1 + seed % 2):
        name, (width, height) = list(COLOURS)[(seed // 2 + half) % 2], random.integers(20, 40, 2)
        left, top = 48 * half + random.integers(48 - width), random.integers(HEIGHT - height)
        pixels[top : top + height, left : left + width] = COLOURS[name]
        objects.append((name, left + 1, top + 1, left + width, top + height))
    return pixels, objects


def voc_object(name, xmin, ymin, xmax, ymax, extra=""):
    corners = f"<xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax><ymax>{ymax}</ymax>"
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def voc_xml(objects, size=(WIDTH, HEIGHT), extra=""):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>{extra}{stated}{''.join(voc_object(*o) for o in objects)}</annotation>"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save_voc(root, train=range(8), val=range(8, 10), test=range(10, 13)):
    """Each split is given as the seeds of its pictures."""
    for split, seeds in {"train": train, "val": val, "test": test}.items():
        names = [f"{split}{seed:02}" for seed in seeds]
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(names))
        for name, (pixels, objects) in zip(names, map(picture, seeds), strict=True):
            write(root / f"JPEGImages/{name}.png", pixels)
            write(root / f"Annotations/{name}.xml", voc_xml(objects))
    return root


def sections(words):
    """A cfg from its lines, given with spaces between them."""
    return "".join(f"{word}\n" for word in words.split())


def convolution(filters, stride=1):
    shape = f"filters={filters} size=3 stride={stride} pad=1"
    return sections(f"[convolutional] batch_normalize=1 {shape} activation=leaky")


HEADS = {
    "yolo": "[convolutional] filters=14 size=1 activation=linear [yolo] anchors=16,22,24,34 "
    "ignore_thresh=1",
    "region": "[convolutional] filters=14 size=1 activation=linear [region] anchors=1,1.4,1.5,2.1 "
    "softmax=1 bias_match=1 object_scale=5",
    "detection": "[connected] output=108 activation=linear [detection] side=3 sqrt=1 "
    "coord_scale=5 noobject_scale=.5",
}


def tiny_cfg(head="yolo", net="", before_head=""):
    body = "".join(convolution(filters, 2) for filters in (8, 16, 24, 32)) + convolution(32)
    return f"[net]\nwidth=64\nheight=64\n{net}\n{body}{before_head}" + sections(
        f"{HEADS[head]} classes=2 num=2"
    )


def image_store(data, **reading):
    return store_for(DETECTOR, data, reading, Progress())


def detector_setup(data, **given):
    store = image_store(data)
    recipe = DETECTOR.recipe.take_from(DETECTOR.defaults(given, store.facts, Progress()) | given)
    return Setup(DETECTOR, store, DETECTOR.settle(recipe, store.facts, Progress()), store.facts)
