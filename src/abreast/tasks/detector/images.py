"""Finding and decoding images."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif")
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF")
USUAL_DEPTHS = (8, 10, 12, 14, 16)
BRIGHTEST_FRACTION = 2  # filters overshoot 1

Pixels = NDArray[np.uint8]  # [height, width, 3] RGB


class BadImageError(Exception):
    """Its message says what is wrong, without naming the file."""


@dataclass(frozen=True)
class Inspected:
    size: tuple[int, int]  # width and height, upright
    is_sideways: bool  # its pixels are stored with the two swapped
    is_deep: bool  # it has more than 8 bits a channel
    is_animated: bool


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files at any depth, in order, without hidden ones such as macOS's `._` copies."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, n) for n in names if n.lower().endswith(suffixes) and n[0] != "."]
    return sorted(found)


def is_utf8(path: Path) -> bool:
    """Whether a path can stand in a store and in JSON. OpenCV crashes on one that can't."""
    return printable(path) == str(path)


def printable(path: Path) -> str:
    return str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise BadImageError(
            "isn't a JPEG, PNG, BMP, TIFF, WebP or GIF image of a kind that can be read"
        ) from None
    except (OSError, EOFError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadImageError(f"can't be read: {getattr(error, 'strerror', None) or error}") from None


def inspect(path: Path) -> Inspected:
    """Decode all of an image, which is the only way to know that it is whole."""
    with _opened(path) as image:
        is_deep = _is_deep_grey(image) or _is_deep_colour(image)
        image.load()
        is_sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size
        size = (height, width) if is_sideways else (width, height)
        # A JPEG's further pictures are only previews or depth maps.
        is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
        return Inspected(size, is_sideways, is_deep, is_animated)


def read_image(path: Path, upright: bool = True) -> Pixels:
    """Turned as its EXIF data says, if `upright`. Grey becomes RGB, and alpha is left out."""
    with _opened(path) as image:
        if _is_deep_colour(image) and (values := _deep_colours(path, upright)) is not None:
            return _as_bytes(values)
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if _is_deep_grey(image):  # which `convert` would clip
            return _as_bytes(np.asarray(image))[..., None].repeat(3, 2)
        return np.array(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: Image.Image) -> bool:
    """Only an image that isn't decoded yet shows this, as Pillow keeps the high bytes alone."""
    is_colour = image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA")
    return is_colour and any(";16" in str(tile[3]) for tile in getattr(image, "tile", []))


def _deep_colours(path: Path, upright: bool) -> NDArray[Any] | None:
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    turning = 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(np.fromfile(path, np.uint8), flags | turning)
    return None if values is None else values[..., ::-1]


def _as_bytes(stored: NDArray[Any]) -> Pixels:
    """Files seldom say how much of their range they use, so the values decide."""
    values = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    scaled: NDArray[Any]
    if low < 0 or high >= 2 ** USUAL_DEPTHS[-1]:
        scaled = (values / 2 - low / 2) * (510 / (high - low or 1)) + 0.5  # halves can't overflow
    elif stored.dtype.kind == "f" and high <= BRIGHTEST_FRACTION:
        scaled = values * 255 + 0.5
    else:
        scaled = values / 2 ** (next(bits for bits in USUAL_DEPTHS if high < 2**bits) - 8)
    return scaled.clip(0, 255).astype(np.uint8, order="C")
