"""Darknet's layers. Each is built from its section and its input's shape, and sets its own."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from abreast.nn.norm import BatchNorm
from abreast.tasks.detector.darknet.cfg import Section

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "relu": functional.relu,
    "mish": functional.mish,
    "swish": functional.silu,
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
}
MOST_WEIGHTS_OF_A_LAYER = 2**31 - 1  # Darknet counts them in an int


class Shape(NamedTuple):
    channels: int
    height: int
    width: int


class Layer(nn.Module):
    """It takes [images, channels, height, width] of each of the layers that it `reads`."""

    keys: ClassVar[str] = ""  # those of its section that it uses
    shape: Shape

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        """`earlier` has the shape of the image, and then of each layer before this one."""
        super().__init__()
        self.reads, self.shape = [len(earlier) - 1], earlier[-1]

    def arrays(self) -> list[Tensor]:
        """Its weights, in the order of a `.weights` file."""
        return []


class Weighted(Layer):
    """A product, then batch norm or a bias, then an activation."""

    def _set_up(self, section: Section, kernel: tuple[int, ...], fan_in: int, outputs: int) -> None:
        self.activation = section.word("activation", "logistic", ACTIVATIONS)
        if math.prod(kernel) > MOST_WEIGHTS_OF_A_LAYER:
            problem = f"this layer would have more than {MOST_WEIGHTS_OF_A_LAYER:,} weights"
            raise section.error(problem, "Check its numbers, and the image's size")
        self.weight = nn.Parameter(torch.empty(kernel).uniform_(-1, 1) * math.sqrt(2 / fan_in))
        self.norm = BatchNorm(outputs) if section.flag("batch_normalize") else None
        self.bias = None if self.norm else nn.Parameter(torch.zeros(outputs))

    def _finished(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](self.norm.of_images(x) if self.norm else x)

    def _offset_and_statistics(self) -> tuple[Tensor, list[Tensor]]:
        if self.bias is not None:
            return self.bias, []
        assert self.norm
        return self.norm.bias, [self.norm.weight, self.norm.running_mean, self.norm.running_var]

    def arrays(self) -> list[Tensor]:
        offset, statistics = self._offset_and_statistics()
        return [offset, *statistics, self.weight]


def _windows(shape: Shape, channels: int, size: int, stride: int, padding: int) -> Shape:
    """The shape after a sliding window, with `padding` pixels added in all."""
    return Shape(channels, *((side + padding - size) // stride + 1 for side in shape[1:]))


class Convolutional(Weighted):
    keys = "filters size stride groups pad padding batch_normalize activation"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        filters, size = section.whole("filters", 1), section.whole("size", 1)
        self.stride, self.groups = section.whole("stride", 1), section.whole("groups", 1)
        self.padding = size // 2 if section.flag("pad") else section.whole("padding", 0, at_least=0)
        inputs, rest = divmod(self.shape.channels, self.groups)
        if rest or filters % self.groups:
            problem = f"groups doesn't divide {self.shape.channels} inputs and {filters} filters"
            raise section.error(problem, "Change groups", "groups")
        self._set_up(section, (filters, inputs, size, size), inputs * size * size, filters)
        self.shape = _windows(self.shape, filters, size, self.stride, 2 * self.padding)

    def forward(self, x: Tensor) -> Tensor:
        # Through a flat view, the gradient comes back with the strides that DDP expects.
        weight = self.weight.flatten().view_as(self.weight)
        x = functional.conv2d(x, weight, self.bias, self.stride, self.padding, 1, self.groups)
        return self._finished(x)


class Connected(Weighted):
    keys = "output batch_normalize activation"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        inputs, outputs = math.prod(self.shape), section.whole("output", 1)
        self._set_up(section, (outputs, inputs), inputs, outputs)
        self.shape = Shape(outputs, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self._finished(
            functional.linear(x.flatten(1), self.weight, self.bias)[..., None, None]
        )

    def arrays(self) -> list[Tensor]:
        offset, statistics = self._offset_and_statistics()
        return [offset, self.weight, *statistics]


class Local(Weighted):
    """A convolution with other weights at each place."""

    keys = "filters size stride pad activation"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        filters, self.size = section.whole("filters", 1), section.whole("size", 1)
        self.stride, self.padding = section.whole("stride", 1), section.whole("pad", 0, at_least=0)
        if section.flag("batch_normalize"):
            raise section.error("[local] has no batch norm", "Remove this line", "batch_normalize")
        inputs = self.shape.channels * self.size**2
        self.shape = _windows(self.shape, filters, self.size, self.stride, 2 * self.padding)
        places = max(0, self.shape.height) * max(0, self.shape.width)
        self._set_up(section, (places, filters, inputs), inputs, filters * places)

    def forward(self, x: Tensor) -> Tensor:
        patches = functional.unfold(x, self.size, padding=self.padding, stride=self.stride)
        sums = torch.einsum("pfi,nip->nfp", self.weight, patches).flatten(1) + self.arrays()[0]
        return self._finished(sums.unflatten(1, self.shape))


class Maxpool(Layer):
    keys = "size stride padding"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.stride = section.whole("stride", 1)
        self.size = section.whole("size", self.stride)
        self.padding = section.whole("padding", self.size - 1, at_least=0)
        self.shape = _windows(self.shape, self.shape.channels, self.size, self.stride, self.padding)

    def forward(self, x: Tensor) -> Tensor:
        before, after = self.padding // 2, self.padding - self.padding // 2
        if before == after <= self.size // 2:
            return functional.max_pool2d(x, self.size, self.stride, before)
        padded = functional.pad(x, (before, after, before, after), value=-math.inf)
        return functional.max_pool2d(padded, self.size, self.stride)


class Avgpool(Layer):
    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.shape = Shape(self.shape.channels, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)


def _referred(section: Section, key: str, earlier: list[Shape]) -> list[int]:
    """Places in `earlier` of the layers that a key names, counted from 0 or back from this one."""
    own, named = len(earlier) - 1, section.wholes(key)
    if wrong := [index for index in named if not -own <= index < own]:
        fix = f"Name layers from 0 to {own - 1}, or from -1 to -{own}"
        raise section.error(f"there is no earlier layer {wrong[0]}", fix, key)
    return [index % own + 1 for index in named]


def _check_same_size(section: Section, key: str, shapes: list[Shape]) -> None:
    if len({shape[1:] for shape in shapes}) > 1:
        sizes = " and ".join(f"{shape.width}x{shape.height}" for shape in shapes)
        fix = "Check the layers' numbers, and that the image's sides are multiples of 32"
        raise section.error(f"layers of {sizes} can't be joined", fix, key)


class Route(Layer):
    keys = "layers groups group_id"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.reads = _referred(section, "layers", earlier)
        self.groups, self.group = (
            section.whole("groups", 1),
            section.whole("group_id", 0, at_least=0),
        )
        shapes = [earlier[place] for place in self.reads]
        _check_same_size(section, "layers", shapes)
        if self.group >= self.groups or any(shape.channels % self.groups for shape in shapes):
            problem = f"its inputs have no part {self.group} of {self.groups} equal ones"
            raise section.error(problem, "Change groups or group_id", "groups")
        self.shape = shapes[0]._replace(channels=sum(s.channels for s in shapes) // self.groups)

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [x.chunk(self.groups, 1)[self.group] if self.groups > 1 else x for x in inputs]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class Shortcut(Layer):
    keys = "from activation"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.reads += _referred(section, "from", earlier)
        self.activation = section.word("activation", "linear", ACTIVATIONS)
        _check_same_size(section, "from", [earlier[place] for place in self.reads])

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        for other in others:
            lacking = x.shape[1] - other.shape[1]  # negative padding crops
            x = x + (functional.pad(other, (0, 0, 0, 0, 0, lacking)) if lacking else other)
        return ACTIVATIONS[self.activation](x)


class Upsample(Layer):
    keys = "stride scale"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.stride, self.scale = section.whole("stride", 2), section.number("scale", 1)
        self.shape = Shape(self.shape.channels, *(side * self.stride for side in self.shape[1:]))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.interpolate(x, scale_factor=self.stride)
        return x if self.scale == 1 else x * self.scale


class Reorg(Layer):
    """Darknet's own shuffle, which is neither space-to-depth nor `pixel_unshuffle`."""

    keys = "stride"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.stride = stride = section.whole("stride", 1)
        channels, height, width = self.shape
        if channels % stride**2 or height % stride or width % stride:
            problem = f"stride {stride} doesn't divide {channels} channels of {width}x{height}"
            raise section.error(problem, "Make the image's sides multiples of 32", "stride")
        self.shape = Shape(channels * stride**2, height // stride, width // stride)

    def forward(self, x: Tensor) -> Tensor:
        (images, channels, height, width), s = x.shape, self.stride
        x = x.reshape(images, channels // s**2, height, s, width, s).permute(0, 3, 5, 1, 2, 4)
        return x.reshape(images, channels * s**2, height // s, width // s)


class Crop(Layer):
    """Always central. Random crops and flips belong to augmentation, which moves the boxes too."""

    keys = "crop_width crop_height noadjust flip angle saturation exposure"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.adjusts = not section.flag("noadjust")
        height, width = section.whole("crop_height", None), section.whole("crop_width", None)
        if height > self.shape.height or width > self.shape.width:
            raise section.error(
                "the crop is larger than its input", "Make it smaller", "crop_width"
            )
        self.shape = Shape(self.shape.channels, height, width)

    def forward(self, x: Tensor) -> Tensor:
        _, height, width = self.shape
        top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
        x = x[:, :, top : top + height, left : left + width]
        return 2 * x - 1 if self.adjusts else x


class Dropout(Layer):
    """The network applies it, having the key and the images' ids."""

    keys = "probability"

    def __init__(self, section: Section, earlier: list[Shape]) -> None:
        super().__init__(section, earlier)
        self.probability = section.number("probability", 0.5)
        if not 0 <= self.probability < 1:
            raise section.error("probability isn't from 0 to below 1", "Change it", "probability")

    def forward(self, x: Tensor) -> Tensor:
        return x


LAYERS: dict[str, type[Layer]] = {
    kind.__name__.lower(): kind
    for kind in (
        Convolutional,
        Connected,
        Local,
        Maxpool,
        Avgpool,
        Route,
        Shortcut,
        Upsample,
        Reorg,
        Crop,
        Dropout,
    )
}
