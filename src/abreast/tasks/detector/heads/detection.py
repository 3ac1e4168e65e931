"""The head of YOLOv1 (Redmon, Divvala, Girshick and Farhadi 2016)."""

import torch
from torch import Tensor

from abreast.tasks.detector.darknet.cfg import Section
from abreast.tasks.detector.darknet.layers import Shape, Weighted
from abreast.tasks.detector.heads.boxes import iou
from abreast.tasks.detector.heads.head import Head, Truths, at, marked


class Detection(Head):
    """Its input is [cells, classes], then [cells, boxes] confidences, then [cells, boxes, 4]."""

    keys = (
        "classes num side sqrt softmax rescore coord_scale object_scale noobject_scale "
        "class_scale jitter"
    )

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.side, self.per_cell = section.whole("side", 7), section.whole("num", 1)
        self.takes_roots, self.is_softmax = section.flag("sqrt"), section.flag("softmax")
        self.rescores = section.flag("rescore")
        self.scales = {
            n: section.number(f"{n}_scale", 1) for n in ("coord", "object", "noobject", "class")
        }

    def _parts(self, raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[images, cells, classes], [images, slots] confidences, and [images, slots, 4]."""
        cells, slots = self.side**2, self.side**2 * self.per_cell
        classes, confidences, t = raw.flatten(1).split([cells * self.classes, slots, 4 * slots], 1)
        return classes.unflatten(1, (cells, self.classes)), confidences, t.unflatten(1, (slots, 4))

    def _boxes(self, t: Tensor) -> Tensor:
        cells = torch.arange(t.shape[1], device=t.device) // self.per_cell
        centres = (t[..., :2] + torch.stack([cells % self.side, cells // self.side], 1)) / self.side
        return torch.cat([centres, t[..., 2:].square() if self.takes_roots else t[..., 2:]], -1)

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        classes, confidences, t = self._parts(raw)
        classes = classes.softmax(-1) if self.is_softmax else classes
        # Nothing bounds these outputs, and two negative ones mustn't make a detection.
        classes = classes.clamp(0, 1).repeat_interleave(self.per_cell, 1)
        return self._boxes(t), confidences.clamp(0, 1), classes

    def loss(self, raw: Tensor, truths: Truths, size: tuple[int, int], seen: int) -> Tensor:
        classes, confidences, t = self._parts(raw)
        (cells, offsets), true = truths.cells(self.side, self.side), truths.boxes
        holds = truths.holders(cells, self.side**2, keep="first")
        in_cell = at(self._boxes(t.detach()).unflatten(1, (self.side**2, self.per_cell)), cells)
        overlaps = iou(in_cell, true[:, :, None])
        nearest = (in_cell - true[:, :, None]).square().sum(-1).argmin(2)
        overlap, best = overlaps.max(2)
        slots = cells * self.per_cell + torch.where(overlap > 0, best, nearest)

        wanted = truths.classes[..., None] == torch.arange(self.classes, device=raw.device)
        if self.is_softmax:
            class_losses = -(at(classes, cells).log_softmax(-1) * wanted).sum(-1)
        else:
            class_losses = (at(classes, cells) - wanted.to(raw.dtype)).square().sum(-1) / 2
        sizes = true[..., 2:].sqrt() if self.takes_roots else true[..., 2:]
        assigned = (
            self.scales["coord"]
            * (at(t, slots) - torch.cat([offsets, sizes], -1)).square().sum(-1)
            / 2
            + self.scales["object"]
            * (at(confidences, slots) - (overlap if self.rescores else 1)).square()
            / 2
            + self.scales["class"] * class_losses
        )
        idle = self.scales["noobject"] * confidences.square() / 2
        return (assigned * holds).sum() + (idle * ~marked(slots, holds, t.shape[1])).sum()

    def box_rows(self) -> Tensor:
        return torch.arange(self.side**2 * self.classes, self.shape.channels)

    @torch.no_grad()
    def start(self, before: Weighted) -> None:
        before.weight.mul_(0.1)
        before.arrays()[0][-4 * self.side**2 * self.per_cell :] = 0.5
