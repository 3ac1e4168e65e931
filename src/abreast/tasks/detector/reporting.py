"""Writing detections as JSON, and drawing them on their images or video."""

import base64
import colorsys
import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from abreast import files
from abreast.data.store import Store
from abreast.errors import InputError
from abreast.tasks.detector.images import IMAGE_SUFFIXES, Pixels
from abreast.tasks.detector.media import VIDEO_SUFFIXES, Video, check_video_path, open_media
from abreast.tasks.detector.recipe import Detecting
from abreast.tasks.detector.scoring import Detections

CODECS = {".mp4": "mp4v", ".avi": "MJPG"}
THUMBNAIL_SIDE = 640


def check_drawing(store: Store, options: Detecting) -> None:
    if options.draw is None:
        return
    path, root = Path(options.draw), Path(store.facts["root"])
    inputs = [root / open_media(store).name(0)] if store.facts["images"] else []
    if any(each.resolve().is_relative_to(path.resolve()) for each in [root, *inputs]):
        raise InputError(
            f"{path}: holds the input, which is never drawn over.\nGive --draw a new name."
        )
    if path.exists() and (_names_a_file(path) or not files.is_vacant(path)):
        raise InputError(f"{path}: already exists.\nGive --draw a new name.")
    if "video" in store.facts:
        check_video_path(path)
        fits, wanted = path.suffix.lower() in CODECS, "an .mp4 or .avi file for a video"
    elif store.facts["images"] == 1:
        fits, wanted = path.suffix.lower() not in VIDEO_SUFFIXES, "an image's name, or a folder"
    else:
        fits, wanted = not _names_a_file(path), f"a folder for {store.facts['images']:,} images"
    if not fits:
        raise InputError(f"{path}: can't hold these drawings.\nGive --draw {wanted}.")


def _names_a_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES


def write_detections(
    out: Path,
    parts: Iterable[tuple[int, Detections]],
    store: Store,
    classes: list[str],
    options: Detecting,
) -> None:
    """`parts` has every image in order, with its detections."""
    check_drawing(store, options)
    media = open_media(store)
    with ExitStack() as stack:
        file = stack.enter_context(
            stack.enter_context(files.replacing(out)).open("w", encoding="utf-8")
        )
        draw = options.draw and stack.enter_context(_drawing(Path(options.draw), media))
        separator = "\n"
        file.write("[")
        for index, rows in parts:
            where = {"image": media.name(index)} | (
                {"frame": index} if isinstance(media, Video) else {}
            )
            for _, label, confidence, *box in rows.tolist():
                what = {"label": classes[int(label)], "confidence": round(confidence, 6)}
                entry = where | what | {"box": [round(corner, 2) for corner in box]}
                file.write(separator + json.dumps(entry, ensure_ascii=False))
                separator = ",\n"
            if draw:
                draw(media.name(index), _with_boxes(media.read(index), rows, classes))
        file.write("\n]\n")


def thumbnail(media: Any, index: int, found: Detections, classes: list[str]) -> dict[str, str]:
    """An image's name, and a small JPEG of it in base 64 with the boxes that `predict` gives."""
    picture, content = Image.fromarray(media.read(index)), io.BytesIO()
    rows, width = (
        found[(found[:, 0] == index) & (found[:, 2] >= Detecting.threshold)],
        picture.width,
    )
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    rows[:, 3:] *= picture.width / width
    _with_boxes(np.asarray(picture), rows, classes).save(content, "JPEG", quality=80)
    return {"name": media.name(index), "jpeg": base64.b64encode(content.getvalue()).decode()}


@contextmanager
def _drawing(path: Path, media: object) -> Iterator[Callable[[str, Image.Image], None]]:
    writers: list[Any] = []

    def save(name: str, picture: Image.Image) -> None:
        target = path if _names_a_file(path) else path / name
        files.make_folder(target.parent)
        picture.save(target, quality=90)

    def append(name: str, picture: Image.Image) -> None:
        if not writers:
            assert isinstance(media, Video)
            files.make_folder(path.parent)
            codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()])
            writers.append(cv2.VideoWriter(str(path), codec, media.frames_per_second, picture.size))
        if not writers[0].isOpened():
            raise InputError(f"{path}: OpenCV can't write this video.\nChoose another --draw.")
        writers[0].write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    try:
        yield append if isinstance(media, Video) else save
    finally:
        for writer in writers:
            writer.release()


def _with_boxes(pixels: Pixels, rows: Detections, classes: list[str]) -> Image.Image:
    picture = Image.fromarray(pixels)
    pen, unit = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    font = ImageFont.load_default(6 * unit + 2)
    for _, label, confidence, *box in rows[::-1].tolist():  # the surest end up on top
        # Steps of the golden ratio keep neighbouring classes' hues apart.
        colour = tuple(
            round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.9, 0.75)
        )
        caption, place = f"{classes[int(label)]} {confidence:.2f}", (box[0] + unit, box[1])
        pen.rectangle(box, outline=colour, width=unit)
        pen.rectangle(pen.textbbox(place, caption, font), fill=colour)
        pen.text(place, caption, "white", font)
    return picture
