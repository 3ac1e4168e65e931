"""Darknet's `.weights` files: a header, then the layers' float32 arrays, without names or sizes."""

import itertools
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from abreast.errors import InputError
from abreast.tasks.detector.darknet.cfg import Cfg
from abreast.tasks.detector.darknet.layers import Connected
from abreast.tasks.detector.darknet.network import Network, outline

MOST_CLASSES_RECOGNISED = 1000


@dataclass(frozen=True)
class WeightsFile:
    """A file that is known to fit `cfg`: all of it, or its first `layers`."""

    path: Path
    cfg: Cfg  # with the classes that the file was trained for
    layers: int
    is_whole: bool
    seen: int  # images that it was trained on
    header_bytes: int
    is_transposed: bool  # its connected layers are [inputs, outputs]

    @classmethod
    def open(cls, path: Path, cfg: Cfg) -> Self:
        try:
            with path.open("rb") as file:
                header, size = file.read(20).ljust(20, b"\0"), path.stat().st_size
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.\nGive a Darknet .weights file.") from None
        if header.lstrip().startswith((b"[net", b"#")):
            raise InputError(
                f"{path}: is a cfg, but was given as the weights.\n"
                "Give the .weights file in its place."
            )
        major, minor, _, seen = struct.unpack("<3iQ", header)
        is_long = 10 * major + minor >= 2 and max(major, minor) < 1000
        header_bytes, seen = (20, seen) if is_long else (16, seen & 0xFFFFFFFF)
        values, rest = divmod(size - header_bytes, 4)
        if values <= 0 or rest or not (0 <= major < 10_000 and 0 <= minor < 10_000):
            raise InputError(
                f"{path}: isn't a whole Darknet .weights file.\nDownload or export it again."
            )
        cfg, ends = _fitted(cfg, values, path)
        is_whole = values == ends[-1]
        layers = len(ends) if is_whole else ends.index(values) + 1
        return cls(path, cfg, layers, is_whole, seen, header_bytes, max(major, minor) > 1000)

    @torch.no_grad()
    def load_into(self, network: Network) -> None:
        """`network` may have other classes: its heads then keep what predicts boxes."""
        stored = outline(self.cfg).layers
        with self.path.open("rb") as file:
            file.seek(self.header_bytes)
            for index, (layer, own) in enumerate(
                zip(stored[: self.layers], network.layers, strict=False)
            ):
                for expected, array in zip(layer.arrays(), own.arrays(), strict=True):
                    values = torch.from_numpy(np.fromfile(file, "<f4", expected.numel()))
                    is_variance = layer.norm is not None and expected is layer.norm.running_var
                    if not values.isfinite().all() or (is_variance and values.min() < 0):
                        raise InputError(
                            f"{self.path}: has impossible values for {_named(self.cfg, index)}.\n"
                            "It is damaged, or belongs to another cfg: give its own."
                        )
                    if self.is_transposed and isinstance(layer, Connected) and expected.ndim == 2:
                        values = values.view(expected.shape[::-1]).T
                    values = values.reshape(expected.shape).to(array.dtype)
                    if values.shape == array.shape:
                        array.copy_(values)
                    elif index + 1 in self.cfg.heads:
                        rows = network.layers[index + 1].box_rows()
                        array[rows] = values[stored[index + 1].box_rows()]
                    else:
                        raise InputError(
                            f"{self.path}: {_named(self.cfg, index)} depends on the number of "
                            "classes, so it can't be kept.\nGive weights that end before it."
                        )


def _ends(cfg: Cfg) -> list[int]:
    """How many values the file has up to the end of each layer."""
    sizes = (sum(array.numel() for array in layer.arrays()) for layer in outline(cfg).layers)
    return list(itertools.accumulate(sizes))


def _fitted(cfg: Cfg, values: int, path: Path) -> tuple[Cfg, list[int]]:
    """The cfg that the file fits: as it is, or with the classes that it had before an edit."""
    ends = _ends(cfg)
    if values in ends:
        return cfg, ends
    per_class = _ends(cfg.with_classes(cfg.classes + 1))[-1] - ends[-1]
    more, rest = divmod(values - ends[-1], per_class)
    if not rest and 0 < cfg.classes + more <= MOST_CLASSES_RECOGNISED:
        original = cfg.with_classes(cfg.classes + more)
        return original, _ends(original)
    if values > ends[-1]:
        problem = f"has {values - ends[-1]:,} values more than all of its layers take"
    else:
        index = next(index for index, end in enumerate(ends) if end > values)
        problem = (
            f"ends inside {_named(cfg, index)}, {ends[index] - values:,} values short of its end"
        )
    raise InputError(
        f"{path}: doesn't fit {cfg.net.source}. It {problem}.\n"
        "Give the cfg that it was trained with, and check that the download is whole."
    )


def _named(cfg: Cfg, index: int) -> str:
    return f"layer {index} ([{cfg.layers[index].kind}] on line {cfg.layers[index].line})"


def write_weights(path: Path, network: Network, seen: int) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<3iQ", 0, 2, 0, seen))
        for layer in network.layers:
            for array in layer.arrays():
                file.write(array.detach().numpy().astype("<f4").tobytes())
