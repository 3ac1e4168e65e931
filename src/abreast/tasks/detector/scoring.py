"""From a network's scores to detections, and from those to Pascal VOC's average precision."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

MATCH_IOU, SUPPRESS_IOU = 0.5, 0.45

# [detections, 7]: image, class, confidence, and xmin, ymin, xmax, ymax in the image's pixels
Detections = NDArray[np.float64]


@dataclass(frozen=True)
class TrueBoxes:
    images: NDArray[np.integer]  # [boxes]
    classes: NDArray[np.integer]  # [boxes]
    corners: NDArray[np.float64]  # [boxes, 4] in pixels; a side is its high corner less its low one
    is_difficult: NDArray[np.bool_]  # [boxes]


def detections_in(
    image: int,
    size: tuple[int, int],
    boxes: NDArray[np.floating],
    scores: NDArray[np.floating],
    threshold: float,
) -> Detections:
    """Of [slots, 4] centred fractions and [slots, classes], those that survive suppression."""
    slots, classes = np.nonzero((scores >= threshold) & (boxes[:, 2:] > 0).all(1, keepdims=True))
    confidences, sides = (
        scores[slots, classes].astype(np.float64),
        boxes[slots, 2:].astype(np.float64),
    )
    lows = boxes[slots, :2] - sides / 2
    rectangles, kept = np.hstack([lows, sides]), []
    for label in np.unique(classes):
        # Ranks stand in for the confidences, which OpenCV would round to float32.
        own = np.flatnonzero(classes == label)
        own = own[np.argsort(-confidences[own], kind="stable")]
        ranks = np.arange(len(own), 0, -1, dtype=np.float32)
        kept += own[
            cv2.dnn.NMSBoxes(rectangles[own].tolist(), ranks.tolist(), 0, SUPPRESS_IOU)
        ].tolist()
    corners = np.hstack([lows, lows + sides]).clip(0, 1) * (*size, *size)
    rows = np.column_stack([np.full(len(slots), image), classes, confidences, corners])[kept]
    return rows[np.argsort(-rows[:, 2], kind="stable")]


def average_precisions(found: Detections, true: TrueBoxes, eleven_point: bool) -> dict[int, float]:
    """For each class with a box that isn't difficult. Difficult ones count neither way."""
    return {label: _area(hits, truths, eleven_point) for label, hits, truths in _hits(found, true)}


def precision_curves(found: Detections, true: TrueBoxes) -> dict[int, list[list[float]]]:
    """For the same classes: recalls from 0 to 1, and the best precision at each or beyond."""
    recalls = np.linspace(0, 1, 101)
    return {
        label: [recalls.tolist(), _precisions_at(recalls, hits, truths).round(4).tolist()]
        for label, hits, truths in _hits(found, true)
    }


def _hits(found: Detections, true: TrueBoxes) -> Iterator[tuple[int, NDArray[np.bool_], int]]:
    """Each class, which of its detections are right from the surest down, and its boxes' count."""
    for label in np.unique(true.classes[~true.is_difficult]).tolist():
        own = found[found[:, 1] == label]
        own, of_class = own[np.argsort(-own[:, 2], kind="stable")], true.classes == label
        is_difficult = true.is_difficult[of_class]
        matches = _matches(own, true.images[of_class], true.corners[of_class])
        matches = matches[(matches < 0) | ~is_difficult[matches]]
        is_hit = np.zeros(len(matches), bool)
        is_hit[np.unique(matches, return_index=True)[1]] = True  # only a box's first detection
        yield label, is_hit & (matches >= 0), int((~is_difficult).sum())


def _matches(
    found: Detections, images: NDArray[np.integer], corners: NDArray[np.float64]
) -> NDArray[np.int64]:
    """For each detection, the true box of its image that it overlaps most, or -1 if too little."""
    matches = np.full(len(found), -1)
    order, true_order = np.argsort(found[:, 0], kind="stable"), np.argsort(images, kind="stable")
    present, true_starts = np.unique(images[true_order], return_index=True)
    starts, stops = (np.searchsorted(found[order, 0], present, side) for side in ("left", "right"))
    for start, stop, boxes in zip(
        starts, stops, np.split(true_order, true_starts[1:]), strict=True
    ):
        a, b = found[order[start:stop], None, 3:], corners[boxes]
        shared = (
            (np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])).clip(0).prod(-1)
        )
        union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[:, 2:] - b[:, :2]).prod(-1) - shared
        overlaps = shared / union.clip(1e-12)
        matches[order[start:stop]] = np.where(
            overlaps.max(1) >= MATCH_IOU, boxes[overlaps.argmax(1)], -1
        )
    return matches


def _area(is_hit: NDArray[np.bool_], truths: int, eleven_point: bool) -> float:
    # In floats, as other tools have it: a recall of exactly 0.3 falls short of 3 * 0.1.
    recalls = np.arange(11) * 0.1 if eleven_point else np.arange(1, truths + 1) / truths
    return float(_precisions_at(recalls, is_hit, truths).mean())


def _precisions_at(recalls: NDArray[Any], is_hit: NDArray[np.bool_], truths: int) -> NDArray[Any]:
    hits = is_hit.cumsum()
    best_from_here = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return np.append(best_from_here, 0)[np.searchsorted(hits / truths, recalls)]
