"""Finding and decoding images."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")

Pixels = NDArray[np.uint8]  # [height, width, 3] RGB


class BadImageError(Exception):
    """Its message says what is wrong, without naming the file."""


@dataclass(frozen=True)
class Inspected:
    size: tuple[int, int]  # width and height, upright
    is_sideways: bool  # its pixels are stored with the two swapped


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files at any depth, in order, without hidden ones such as macOS's `._` copies."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, n) for n in names if n.lower().endswith(suffixes) and n[0] != "."]
    return sorted(found)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise BadImageError("isn't a JPEG, PNG, BMP, TIFF or WebP image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadImageError(f"can't be read: {getattr(error, 'strerror', None) or error}") from None


def inspect(path: Path) -> Inspected:
    """Decode all of an image, which is the only way to know that it is whole."""
    with _opened(path) as image:
        image.load()
        is_sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size
        return Inspected((height, width) if is_sideways else (width, height), is_sideways)


def read_image(path: Path, upright: bool = True) -> Pixels:
    """Turned as its EXIF data says, if `upright`. Grey becomes RGB, and alpha is left out."""
    with _opened(path) as image:
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            return (np.asarray(image) >> 8).astype(np.uint8)[..., None].repeat(3, 2)
        return np.array(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))
