"""The head of YOLOv2 (Redmon and Farhadi 2017)."""

import torch
from torch import Tensor
from torch.nn import functional

from abreast.tasks.detector.darknet.cfg import Section
from abreast.tasks.detector.darknet.layers import Shape
from abreast.tasks.detector.heads.boxes import iou, shape_iou
from abreast.tasks.detector.heads.head import AnchorHead, Truths, at, marked

PRIOR_IMAGES, PRIOR_WEIGHT = 12_800, 0.01  # at first, idle slots are drawn towards their anchors


class Region(AnchorHead):
    """Anchors are in cells. Each truth goes to one slot of its centre's cell."""

    keys = (
        "classes num anchors softmax bias_match rescore thresh coord_scale object_scale "
        "noobject_scale class_scale jitter random"
    )

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.is_softmax, self.rescores = section.flag("softmax"), section.flag("rescore")
        self.matches_anchors, self.ignore_above = (
            section.flag("bias_match"),
            section.number("thresh", 0.5),
        )
        self.scales = {
            n: section.number(f"{n}_scale", 1) for n in ("coord", "object", "noobject", "class")
        }

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        t = self.slots(raw)
        classes = t[..., 5:].softmax(-1) if self.is_softmax else t[..., 5:].sigmoid()
        return (
            self.boxes(raw, self.anchors_in(raw.shape[3], raw.shape[2])),
            t[..., 4].sigmoid(),
            classes,
        )

    def loss(self, raw: Tensor, truths: Truths, size: tuple[int, int], seen: int) -> Tensor:
        t, (_, _, height, width) = self.slots(raw), raw.shape
        anchors, true = self.anchors_in(width, height), truths.boxes
        boxes = self.boxes(raw.detach(), anchors)
        cells, offsets = truths.cells(width, height)
        in_cell = at(boxes.unflatten(1, (height * width, self.per_cell)), cells)
        shapes = anchors if self.matches_anchors else in_cell[..., 2:]
        anchor = shape_iou(true[:, :, None, 2:], shapes).argmax(2)
        slots = cells * self.per_cell + anchor
        holds = truths.holders(slots, t.shape[1], keep="last")

        own = at(t, slots)
        box_errors = _box_error(own, offsets, (true[..., 2:] / anchors[anchor]).log())
        confidence = iou(at(boxes, slots), true) if self.rescores else 1
        assigned = (
            self.scales["coord"] * (2 - true[..., 2] * true[..., 3]) * box_errors
            + self.scales["object"] * (own[..., 4].sigmoid() - confidence).square() / 2
            + self.scales["class"] * self._class_loss(own[..., 5:], truths.classes)
        )
        is_empty = truths.best_iou(boxes)[0] <= self.ignore_above
        idle = self.scales["noobject"] * t[..., 4].sigmoid().square() / 2 * is_empty
        if seen < PRIOR_IMAGES:
            idle = idle + PRIOR_WEIGHT * _box_error(t, 0.5, 0)
        return (assigned * holds).sum() + (idle * ~marked(slots, holds, t.shape[1])).sum()

    def _class_loss(self, logits: Tensor, classes: Tensor) -> Tensor:
        wanted = classes[..., None] == torch.arange(self.classes, device=classes.device)
        if self.is_softmax:
            return -(logits.log_softmax(-1) * wanted).sum(-1)
        return (functional.softplus(logits) - logits * wanted).sum(-1)


def _box_error(t: Tensor, offsets: Tensor | float, log_sizes: Tensor | float) -> Tensor:
    return ((t[..., :2].sigmoid() - offsets).square() + (t[..., 2:4] - log_sizes).square()).sum(
        -1
    ) / 2
