"""A network built from a cfg."""

from typing import Any

import torch
from torch import Tensor, nn

from abreast import kernels, keys
from abreast.kernels.activation import Activation
from abreast.tasks.detector.darknet.cfg import Cfg, Section
from abreast.tasks.detector.darknet.layers import (
    LAYERS,
    Connected,
    Convolutional,
    Crop,
    Dropout,
    Layer,
    Local,
    Shape,
)
from abreast.tasks.detector.heads.detection import Detection
from abreast.tasks.detector.heads.head import Head
from abreast.tasks.detector.heads.region import Region
from abreast.tasks.detector.heads.yolo import Yolo

SECTIONS: dict[str, Any] = LAYERS | {"yolo": Yolo, "region": Region, "detection": Detection}
# Keys that change what a layer computes, with the value at which they don't.
UNSUPPORTED = {
    **dict.fromkeys(("antialiasing", "background", "binary", "dropblock", "extra", "flatten"), "0"),
    **dict.fromkeys(("flipped", "maxpool_depth", "new_coords", "reverse", "xnor"), "0"),
    **dict.fromkeys(("share_index", "stride_x", "stride_y", "tree"), ""),
    **{"dilation": "1", "coords": "4", "weights_type": "none"},
}


class Network(nn.Module):
    def __init__(self, cfg: Cfg) -> None:
        super().__init__()
        width, height = cfg.size
        if cfg.net.whole("channels", 3) != 3:
            raise cfg.net.error("channels isn't 3", "Use a network for RGB images", "channels")
        shapes = [Shape(3, height, width)]
        layers: Any = nn.ModuleList()
        for section in cfg.layers:
            layers.append(_layer(section, shapes))
            shapes.append(layers[-1].shape)
        self.layers = layers
        self.heads: list[Head] = [self.layers[index] for index in cfg.heads]
        for index, head in zip(cfg.heads, self.heads, strict=True):
            section, before = cfg.layers[index], self.layers[index - 1]
            if not isinstance(before, Connected if isinstance(head, Detection) else Convolutional):
                wanted = "connected" if isinstance(head, Detection) else "convolutional"
                raise section.error(f"[{section.kind}] doesn't follow a [{wanted}]", "Add one")
            if head.classes != cfg.classes:
                problem = f"this head has {head.classes} classes, and the first has {cfg.classes}"
                raise section.error(problem, "Give all heads the same", "classes")
            head.start(before)
        # Where each output is last read, so that it can be freed there.
        self._last_read = {place: i for i, layer in enumerate(self.layers) for place in layer.reads}

    @property
    def takes_any_size(self) -> bool:
        return not any(isinstance(layer, Connected | Local | Crop) for layer in self.layers)

    def forward(
        self, images: Tensor, image_ids: Tensor | None = None, key: int = 0
    ) -> list[Tensor]:
        """Each head's input, for [images, 3, height, width] RGB from 0 to 1.

        Dropout acts only if `image_ids` are given, which key it.
        """
        outputs, raw = {0: images}, []
        for index, layer in enumerate(self.layers):
            x = layer(*(outputs[place] for place in layer.reads))
            if isinstance(layer, Dropout) and image_ids is not None:
                own_key = keys.derive(key, "dropout", index)
                x = _dropped(x, Activation(image_ids, False, layer.probability, own_key))
            if isinstance(layer, Head):
                raw.append(x)
            outputs[index + 1] = x
            outputs = {p: y for p, y in outputs.items() if self._last_read.get(p, -1) > index}
        return raw

    def decoded(self, raws: list[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """[images, slots, 4] centred boxes as fractions, and [images, slots, classes] scores."""
        parts = [head.decode(raw, size) for head, raw in zip(self.heads, raws, strict=True)]
        boxes, objectness, classes = (torch.cat(each, 1) for each in zip(*parts, strict=True))
        return boxes, objectness[..., None] * classes


def outline(cfg: Cfg) -> Network:
    """The network without memory for its weights: enough to check a cfg and to know its shapes."""
    with torch.device("meta"):
        return Network(cfg)


def unused_keys(cfg: Cfg) -> list[str]:
    """The layers' keys that Abreast doesn't act on."""
    return sorted(
        {
            key
            for section in cfg.layers
            for key in section.values.keys()
            - SECTIONS[section.kind].keys.split()
            - UNSUPPORTED.keys()
        }
    )


def _layer(section: Section, earlier: list[Shape]) -> Layer:
    if section.kind not in SECTIONS:
        raise section.error(f"[{section.kind}] isn't supported", f"Use only {', '.join(SECTIONS)}")
    for key, (value, _) in section.values.items():
        if UNSUPPORTED.get(key, value) != value:
            raise section.error(f"{key}={value} isn't supported", "Use a cfg of YOLOv1 to v4", key)
    layer = SECTIONS[section.kind](section, earlier)
    if min(layer.shape) < 1:
        raise section.error("nothing is left of the image here", "Use a larger image size")
    return layer


def _dropped(x: Tensor, activation: Activation) -> Tensor:
    pixels = x.permute(0, 2, 3, 1)
    return kernels.activate(pixels.flatten(1), activation).view(pixels.shape).permute(0, 3, 1, 2)
