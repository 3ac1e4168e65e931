"""The head of YOLOv3 (Redmon and Farhadi 2018) and v4 (Bochkovskiy, Wang and Liao 2020)."""

import torch
from torch import Tensor
from torch.nn import functional

from abreast.tasks.detector.darknet.cfg import Section
from abreast.tasks.detector.darknet.layers import Shape
from abreast.tasks.detector.heads.boxes import extended_iou, shape_iou
from abreast.tasks.detector.heads.head import AnchorHead, Truths, at, marked

# Darknet's hand-written derivative of the IoU losses leaves factors out, so its `iou_normalizer`
# doesn't carry over to the true derivative.
IOU_LOSS_WEIGHT = 2.0


def _bce(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        logits, targets.to(logits.dtype), reduction="none"
    )


class Yolo(AnchorHead):
    """Anchors are in pixels of the input. This head predicts with those in `mask`."""

    keys = (
        "classes num anchors mask scale_x_y ignore_thresh truth_thresh iou_thresh iou_loss "
        "iou_normalizer obj_normalizer jitter random"
    )
    mask: Tensor

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        mask = section.wholes("mask", list(range(len(self.anchors))))
        if not all(0 <= anchor < len(self.anchors) for anchor in mask):
            fix = f"Name anchors from 0 to {len(self.anchors) - 1}"
            raise section.error("mask names an anchor that doesn't exist", fix, "mask")
        self.register_buffer("mask", torch.tensor(mask), persistent=False)
        self.stretch = section.number("scale_x_y", 1)
        self.ignore_above = section.number("ignore_thresh", 0.5)
        self.true_above = section.number("truth_thresh", 1)
        self.assign_above = section.number("iou_thresh", 1)
        self.box_loss = section.word("iou_loss", "mse", ("mse", "iou", "giou", "diou", "ciou"))
        self.box_weight = section.number("iou_normalizer", 1)
        self.object_weight = section.number("obj_normalizer", 1)

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        scores = self.slots(raw)[..., 4:].sigmoid()
        boxes = self.boxes(raw, self.anchors_in(*size)[self.mask], self.stretch)
        return boxes, scores[..., 0], scores[..., 1:]

    def loss(self, raw: Tensor, truths: Truths, size: tuple[int, int], seen: int) -> Tensor:
        t, anchors = self.slots(raw), self.anchors_in(*size)
        boxes, count = self.boxes(raw, anchors[self.mask], self.stretch), t.shape[1]
        best_iou, best_truth = truths.best_iou(boxes.detach())
        slots, which, is_assigned = self._pairs(raw, truths, anchors, best_iou, best_truth)

        is_object = marked(slots, is_assigned, count)
        counts = is_object | (best_iou <= self.ignore_above)
        total = self.object_weight * (_bce(t[..., 4], is_object) * counts).sum()

        # A slot with several truths learns all their classes at once, and each of their boxes.
        wanted = marked(
            slots * self.classes + at(truths.classes, which), is_assigned, count * self.classes
        )
        wanted = at(wanted.view(len(t), count, self.classes), slots)
        sharers = slots.new_zeros(len(t), count).scatter_add(1, slots, is_assigned.long())
        own = at(t, slots)
        class_losses = _bce(own[..., 5:], wanted).sum(-1) / sharers.gather(1, slots).clamp(min=1)
        true = at(truths.boxes, which)
        if self.box_loss == "mse":
            box_losses = self.box_weight * self._squared_error(raw, own, slots, true, anchors)
        else:
            box_losses = IOU_LOSS_WEIGHT * (1 - extended_iou(self.box_loss, at(boxes, slots), true))
        if self.assign_above < 1:
            box_losses = box_losses / wanted.sum(-1).clamp(min=1)
        return total + ((box_losses + class_losses) * is_assigned).sum()

    def _pairs(
        self, raw: Tensor, truths: Truths, anchors: Tensor, best_iou: Tensor, best_truth: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[images, pairs] slots, truths, and whether that slot is to predict that truth."""
        fits = shape_iou(truths.boxes[:, :, None, 2:], anchors)
        is_best = fits.argmax(2, keepdim=True) == self.mask
        is_assigned = (is_best | (fits[..., self.mask] > self.assign_above)) & truths.is_real[
            ..., None
        ]
        cells, _ = truths.cells(raw.shape[3], raw.shape[2])
        slots = cells[..., None] * self.per_cell + torch.arange(self.per_cell, device=raw.device)
        which = torch.arange(cells.shape[1], device=raw.device)[:, None].expand_as(slots)
        pairs = [part.flatten(1) for part in (slots, which, is_assigned)]
        if self.true_above < 1:
            every = torch.arange(best_iou.shape[1], device=raw.device).expand_as(best_truth)
            more = every, best_truth, best_iou > self.true_above
            pairs = [torch.cat(both, 1) for both in zip(pairs, more, strict=True)]
        return pairs[0], pairs[1], pairs[2]

    def _squared_error(
        self, raw: Tensor, own: Tensor, slots: Tensor, true: Tensor, anchors: Tensor
    ) -> Tensor:
        """Darknet's box gradient is the error after the sigmoid, which is cross-entropy's."""
        (_, _, height, width), cells = raw.shape, slots // self.per_cell
        offsets = torch.stack(
            [true[..., 0] * width - cells % width, true[..., 1] * height - cells // width], -1
        )
        centre = self.stretch * _bce(
            own[..., :2], (offsets + (self.stretch - 1) / 2) / self.stretch
        )
        sides = own[..., 2:4] - (true[..., 2:] / anchors[self.mask][slots % self.per_cell]).log()
        return (2 - true[..., 2] * true[..., 3]) * (centre + sides.square() / 2).sum(-1)
