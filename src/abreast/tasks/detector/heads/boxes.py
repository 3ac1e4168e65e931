"""Overlaps of boxes given as [..., 4]: centre x, centre y, width, height. Shapes broadcast."""

import math

import torch
from torch import Tensor

TINY = 1e-12  # keeps a padding box of no size from dividing by zero


def corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return centre - half, centre + half


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    (a_low, a_high), (b_low, b_high) = corners(a), corners(b)
    shared = _area((torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).clamp(min=0))
    return shared, (_area(a[..., 2:]) + _area(b[..., 2:]) - shared).clamp(min=TINY)


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union = _shared_and_union(a, b)
    return shared / union


def shape_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of boxes with one centre, given as [..., 2] width and height."""
    shared = _area(torch.minimum(a, b))
    return shared / (_area(a) + _area(b) - shared).clamp(min=TINY)


def extended_iou(kind: str, predicted: Tensor, true: Tensor) -> Tensor:
    """`iou`, `giou` (Rezatofighi and others 2019), `diou` or `ciou` (Zheng and others 2020)."""
    shared, union = _shared_and_union(predicted, true)
    plain = shared / union
    if kind == "iou":
        return plain
    (low, high), (true_low, true_high) = corners(predicted), corners(true)
    hull = torch.maximum(high, true_high) - torch.minimum(low, true_low)
    if kind == "giou":
        return plain - 1 + union / _area(hull).clamp(min=TINY)
    distance = (predicted[..., :2] - true[..., :2]).square().sum(-1)
    diou = plain - distance / hull.square().sum(-1).clamp(min=TINY)
    if kind == "diou":
        return diou
    angles = [torch.atan(box[..., 2] / box[..., 3].clamp(min=TINY)) for box in (predicted, true)]
    skew = 4 / math.pi**2 * (angles[0] - angles[1]).square()
    return diou - skew.square() / (1 - plain + skew).clamp(min=TINY)
