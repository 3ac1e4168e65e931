"""Random changes to an image and its boxes, each a function of a key."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from abreast import keys
from abreast.tasks.detector.images import Pixels

LEAST_VISIBLE = 0.3  # of a box's area, after cropping
SMALLEST_SIDE = 1.0  # pixels of the network's input
GREY = (127, 127, 127)
SIZE_STEP, SIZE_RANGE = 32, 1.4


@dataclass(frozen=True)
class Augmentation:
    jitter: float = 0.0  # each edge moves by up to this fraction of the image
    flips: bool = False
    hue: float = 0.0  # the largest shift, as a fraction of the circle
    saturation: float = 1.0  # a factor from 1 to this, or its reciprocal
    exposure: float = 1.0  # likewise


def _uniform(key: int, count: int) -> NDArray[np.float64]:
    """Draws from -1 to 1."""
    return (keys.numbers(key, np.arange(count)) >> np.uint64(11)) / 2**52 - 1


def varied_size(size: tuple[int, int], key: int) -> tuple[int, int]:
    """Up to 1.4 times larger or smaller, by steps that every YOLO network's strides divide."""
    factor = SIZE_RANGE ** _uniform(keys.derive(key, "size"), 1)[0]
    steps = [
        max(round(side * (factor - 1) / SIZE_STEP), -((side - 1) // SIZE_STEP)) for side in size
    ]
    return size[0] + SIZE_STEP * steps[0], size[1] + SIZE_STEP * steps[1]


def resized(image: Pixels, size: tuple[int, int]) -> Pixels:
    """Stretched as Darknet and OpenCV's `blobFromImage` do it."""
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR))


def augmented(
    image: Pixels, boxes: NDArray[np.float64], size: tuple[int, int], how: Augmentation, key: int
) -> tuple[Pixels, NDArray[np.float64], NDArray[np.bool_]]:
    """The image at `size`, its [boxes, 4] corners as fractions, and which of them to train on."""
    *edges, flip, hue, saturation, exposure = _uniform(key, 8)
    height, width = image.shape[:2]
    sides = np.array([width, height, width, height])
    window = ((np.array([0, 0, 1, 1]) + how.jitter * np.array(edges)) * sides).round().astype(int)
    window[2:] = np.maximum(window[2:], window[:2] + 1)
    image = resized(_cropped(image, *window), size)
    whole = (boxes * sides - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)
    boxes = whole.clip(0, 1)
    extent, full_extent = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    is_kept = (extent.prod(1) >= LEAST_VISIBLE * full_extent.prod(1)) & (
        extent * size >= SMALLEST_SIDE
    ).all(1)
    is_kept &= (full_extent * (window[2:] - window[:2]) > 1.001).all(1)  # zero area in VOC's pixels
    if how.flips and flip > 0:
        image = np.asarray(cv2.flip(image, 1))
        boxes = np.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], 1)
    if (how.hue, how.saturation, how.exposure) != (0, 1, 1):
        factors = _factor(saturation, how.saturation), _factor(exposure, how.exposure)
        image = _recoloured(image, hue * how.hue, *factors)
    return image, boxes, is_kept


def _cropped(image: Pixels, left: int, top: int, right: int, bottom: int) -> Pixels:
    height, width = image.shape[:2]
    margins = max(0, -top), max(0, bottom - height), max(0, -left), max(0, right - width)
    inside = image[
        min(max(top, 0), height - 1) : max(bottom, 1), min(max(left, 0), width - 1) : max(right, 1)
    ]
    return np.asarray(cv2.copyMakeBorder(inside, *margins, cv2.BORDER_CONSTANT, value=GREY))


def _factor(draw: float, largest: float) -> float:
    factor = 1 + abs(draw) * (largest - 1)
    return factor if draw > 0 else 1 / factor


def _recoloured(image: Pixels, hue: float, saturation: float, exposure: float) -> Pixels:
    levels = np.arange(256)
    tables = [
        (levels + round(hue * 180)) % 180,
        levels * saturation,
        levels * exposure,
    ]  # OpenCV's hue is 0 to 179
    table = np.stack(tables, 1).round().clip(0, 255).astype(np.uint8)[None]
    changed = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table)
    return np.asarray(cv2.cvtColor(changed, cv2.COLOR_HSV2RGB))
