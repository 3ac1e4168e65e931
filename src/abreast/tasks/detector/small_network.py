"""The network for users who bring none: a residual backbone with heads at strides 32 and 16."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

DEFAULT_SIZE = (320, 320)
ANCHORS = 6
STAGES = ((32, 0), (64, 1), (128, 2), (256, 1))  # width and residual blocks, each at half the size


def fitted_anchors(sizes: NDArray[np.floating]) -> list[list[float]]:
    """Typical [width, height] of these boxes, small to large: k-means on their logarithms."""
    logs = np.log(sizes.astype(np.float64))
    by_area = np.argsort(logs.sum(1), kind="stable")
    centres = logs[by_area[((np.arange(ANCHORS) + 0.5) * len(logs) / ANCHORS).astype(int)]]
    for _ in range(30):
        nearest = np.square(logs[:, None] - centres).sum(2).argmin(1)
        for anchor in np.unique(nearest):
            centres[anchor] = logs[nearest == anchor].mean(0)
    return np.exp(centres[np.argsort(centres.sum(1), kind="stable")]).round(5).tolist()


def small_network(classes: int, anchors: list[list[float]], size: Sequence[int]) -> str:
    """Its cfg, given anchors as fractions of the image. Darknet and OpenCV read it too."""
    sections: list[str] = []

    def add(kind: str, **values: object) -> int:
        sections.append(
            f"[{kind}]\n" + "".join(f"{k.rstrip('_')}={v}\n" for k, v in values.items())
        )
        return len(sections) - 2  # the layer's number

    def convolve(filters: int, side: int, stride: int = 1) -> int:
        shape = {"filters": filters, "size": side, "stride": stride, "pad": 1}
        return add("convolutional", batch_normalize=1, **shape, activation="leaky")

    def detect(mask: str) -> None:
        convolve(128, 3)
        add("convolutional", filters=3 * (5 + classes), size=1, stride=1, activation="linear")
        pixels = ", ".join(
            f"{max(1, round(w * size[0]))},{max(1, round(h * size[1]))}" for w, h in anchors
        )
        add(
            "yolo",
            mask=mask,
            anchors=pixels,
            classes=classes,
            num=ANCHORS,
            ignore_thresh=0.7,
            iou_thresh=0.4,
        )

    add("net", batch=1, width=size[0], height=size[1], channels=3)
    ends = [convolve(16, 3, stride=2)]
    for width, blocks in STAGES:
        ends.append(convolve(width, 3, stride=2))
        for _ in range(blocks):
            convolve(width // 2, 1)
            convolve(width, 3)
            ends[-1] = add("shortcut", from_=-3, activation="linear")
    coarse = convolve(128, 1)
    detect("3,4,5")
    add("route", layers=coarse)
    add("upsample", stride=2)
    add("route", layers=f"-1,{ends[-2]}")
    convolve(96, 1)
    detect("0,1,2")
    return "\n".join(sections)
