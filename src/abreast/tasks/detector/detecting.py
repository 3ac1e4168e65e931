"""From pictures to detections."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from abreast.engine.transfer import moved
from abreast.tasks.detector.augmenting import resized
from abreast.tasks.detector.darknet.network import Network
from abreast.tasks.detector.images import Pixels
from abreast.tasks.detector.scoring import Detections, detections_in
from abreast.tasks.metrics import finite


def as_floats(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """Still channels-last in memory, which convolutions prefer."""
    return pixels.permute(0, 3, 1, 2).to(dtype) / 255


@torch.no_grad()
def detect(
    network: Network,
    size: tuple[int, int],
    images: Sequence[Pixels],
    ids: Sequence[int],
    threshold: float,
) -> Detections:
    """`size` is the network's input, and `ids` stand for the images in the result."""
    if not images:
        return np.empty((0, 7))
    pixels = torch.from_numpy(np.stack([resized(image, size) for image in images]))
    weight = next(network.parameters())
    raws = network(as_floats(moved(pixels, weight.device), weight.dtype))
    boxes, scores = (t.cpu().numpy() for t in network.decoded(list(map(finite, raws)), size))
    each = zip(ids, images, boxes, scores, strict=True)
    return np.concatenate(
        [detections_in(i, p.shape[1::-1], b, s, threshold) for i, p, b, s in each]
    )
