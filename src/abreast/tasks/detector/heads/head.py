"""What all heads share. Losses are summed over the images, and never read a value back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from abreast.tasks.detector.darknet.cfg import Section, head_classes, head_inputs
from abreast.tasks.detector.darknet.layers import Layer, Shape, Weighted
from abreast.tasks.detector.heads.boxes import iou

LARGEST_LOG_SIZE = 10  # a box is at most e^10 times its anchor, so that nothing overflows
FIRST_OBJECTNESS = -4.5  # a logit: about 1%, so that the background doesn't swamp the first steps


@dataclass(frozen=True)
class Truths:
    """Each image's boxes, padded to the same number, which is at least one."""

    boxes: Tensor  # [images, truths, 4] centre and size, as fractions of the image
    classes: Tensor  # [images, truths] 0 in the padding
    is_real: Tensor  # [images, truths] False in the padding

    def cells(self, width: int, height: int) -> tuple[Tensor, Tensor]:
        """Each centre's cell of a grid, counted by rows, and [..., 2] its offset from 0 to 1."""
        x, y = self.boxes[..., 0] * width, self.boxes[..., 1] * height
        column, row = x.floor().clamp(0, width - 1), y.floor().clamp(0, height - 1)
        return (row * width + column).long(), torch.stack([x - column, y - row], -1)

    def best_iou(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For [images, slots, 4], the highest IoU with a truth, and which truth that is."""
        return (iou(boxes[:, :, None], self.boxes[:, None]) * self.is_real[:, None]).max(2)

    def holders(self, slots: Tensor, count: int, keep: str) -> Tensor:
        """Which truths have their slot, where of several only the "first" or "last" does."""
        order = torch.arange(1, slots.shape[1] + 1, device=slots.device)
        claims = (order if keep == "last" else order.flip(0)) * self.is_real
        strongest = slots.new_zeros(len(slots), count).scatter_reduce(1, slots, claims, "amax")
        return self.is_real & (strongest.gather(1, slots) == claims)


def at(values: Tensor, places: Tensor) -> Tensor:
    """Of [images, slots, ...], each image's slots at `places` [images, some]."""
    # The gradient of `gather` adds up in a fixed order on the CPU, and that of indexing doesn't.
    index = places[(..., *[None] * (values.ndim - 2))].expand(-1, -1, *values.shape[2:])
    return values.gather(1, index)


def marked(slots: Tensor, where: Tensor, count: int) -> Tensor:
    """[images, count] which slots are named by an entry of `slots` for which `where` holds."""
    hits = slots.new_zeros(len(slots), count).scatter_add(
        1, slots.flatten(1), where.flatten(1).long()
    )
    return hits > 0


class Head(Layer, ABC):
    """It passes its input on. `size` is the width and height of the network's input."""

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.classes = head_classes(section)
        self.jitter, self.varies_size = section.number("jitter", 0.2), section.flag("random")
        if self.shape.channels != (needed := head_inputs(section, self.classes)):
            key = "output" if section.kind == "detection" else "filters"
            problem = (
                f"{self.classes} classes need {needed} inputs, but it gets {self.shape.channels}"
            )
            raise section.error(problem, f"Set {key}={needed} in the layer before it", "classes")

    def forward(self, x: Tensor) -> Tensor:
        return x

    @abstractmethod
    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [images, slots, 4], objectness [images, slots], and classes' probabilities."""

    @abstractmethod
    def loss(self, raw: Tensor, truths: Truths, size: tuple[int, int], seen: int) -> Tensor:
        """Its gradient is Darknet's, where `seen` images have been trained on."""

    @abstractmethod
    def box_rows(self) -> Tensor:
        """The input channels that give boxes and objectness, and so outlast a change of classes."""

    @abstractmethod
    def start(self, before: Weighted) -> None:
        """Give the layer before it first weights that predict little."""


class AnchorHead(Head):
    """Slots go by row, column and anchor, each with x, y, width, height, objectness, classes."""

    anchors: Tensor  # [all anchors of the network, 2]

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        count, sides = section.whole("num", 1), section.numbers("anchors")
        if len(sides) != 2 * count or min(sides) <= 0:
            problem = f"num is {count}, so anchors needs {2 * count} numbers above 0"
            raise section.error(problem, "Give a width and a height for each", "anchors")
        anchors = torch.tensor(sides, dtype=torch.float64).view(count, 2)
        self.register_buffer("anchors", anchors, persistent=False)
        self.per_cell = self.shape.channels // (5 + self.classes)

    def slots(self, raw: Tensor) -> Tensor:
        """[images, slots, 5 + classes]"""
        return raw.permute(0, 2, 3, 1).unflatten(3, (self.per_cell, -1)).flatten(1, 3)

    def boxes(self, raw: Tensor, anchors: Tensor, stretch: float = 1) -> Tensor:
        """[images, slots, 4], given this head's anchors as fractions of the image."""
        _, _, height, width = raw.shape
        t = self.slots(raw).unflatten(1, (height, width, self.per_cell))
        offsets = t[..., :2].sigmoid() * stretch - (stretch - 1) / 2
        x = (offsets[..., 0] + torch.arange(width, device=raw.device)[:, None]) / width
        y = (offsets[..., 1] + torch.arange(height, device=raw.device)[:, None, None]) / height
        sizes = t[..., 2:4].clamp(max=LARGEST_LOG_SIZE).exp() * anchors
        return torch.cat([x[..., None], y[..., None], sizes], -1).flatten(1, 3)

    def anchors_in(self, width: int, height: int) -> Tensor:
        """All anchors as fractions of a width and a height."""
        return torch.stack([self.anchors[:, 0] / width, self.anchors[:, 1] / height], 1)

    def box_rows(self) -> Tensor:
        return torch.arange(self.shape.channels).view(self.per_cell, -1)[:, :5].flatten()

    @torch.no_grad()
    def start(self, before: Weighted) -> None:
        before.weight.mul_(0.1)
        before.arrays()[0].view(self.per_cell, -1)[:, 4] = FIRST_OBJECTNESS
