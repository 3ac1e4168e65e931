"""The pictures that a store stands for: image files, or the frames of a video."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch

from abreast.data.reading import Skipping
from abreast.data.store import Facts, Store, StoreWriter
from abreast.errors import InputError, more_like_it
from abreast.progress import Progress
from abreast.tasks.detector.checking import Findings, check_images
from abreast.tasks.detector.images import (
    IMAGE_SUFFIXES,
    BadImageError,
    Pixels,
    files_in,
    is_utf8,
    printable,
    read_image,
)

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv")
UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".ppm", ".pgm", ".dng", ".dcm")


def input_files(data: Path, reading: Skipping) -> list[Path]:
    if data.is_file() and data.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES:
        return [data]
    if data.is_dir() and (images := files_in(data, IMAGE_SUFFIXES)):
        return images
    if data.is_dir() and (others := files_in(data, VIDEO_SUFFIXES + UNREAD_SUFFIXES)):
        raise InputError(
            f"{data}: has no image that can be read, but has {others[0].relative_to(data)}"
            f"{more_like_it(len(others))}.\nGive one video at a time, or convert images to JPEG."
        )
    if data.is_file() and data.suffix.lower() in UNREAD_SUFFIXES:
        raise InputError(f"{data}: images of this format can't be read.\nConvert it to JPEG.")
    raise InputError(f"{data}: is no image, folder of images or video.\nGive one of those.")


def convert_inputs(data: Path, reading: Skipping, store: StoreWriter, progress: Progress) -> Facts:
    """List what there is to predict on."""
    root = (data if data.is_dir() else data.parent).resolve()
    if data.is_file() and data.suffix.lower() in VIDEO_SUFFIXES:
        check_video_path(root / data.name)
        frames = _count_frames(root / data.name, progress)
        return {"root": str(root), "video": data.name, "images": frames}
    paths, findings = input_files(data, reading), Findings()
    folder = data if data.is_dir() else data.parent
    checked = check_images(paths, folder, findings, progress)
    good = [path for path, image in zip(paths, checked, strict=True) if image]
    for other in files_in(data, VIDEO_SUFFIXES + UNREAD_SUFFIXES):
        what = (
            "videos in a folder aren't read; give one at a time"
            if other.suffix.lower() in VIDEO_SUFFIXES
            else f"{other.suffix.lower()} images aren't read; convert them to JPEG"
        )
        findings.warn(what, printable(other.relative_to(data)))
    for note in findings.conclude(data, reading.on_bad_rows):
        progress.note(note)
    store.text("paths").append(str(path.relative_to(folder)) for path in good)
    return {"root": str(root), "images": len(good)}


def check_video_path(path: Path) -> None:
    if not is_utf8(path):
        raise InputError(
            f"{printable(path)}: this path isn't UTF-8, which OpenCV needs for a video.\n"
            "Rename the file or its folder."
        )


def _count_frames(path: Path, progress: Progress) -> int:
    """A video's own count is only an estimate."""
    capture, frames = cv2.VideoCapture(str(path)), 0
    while capture.grab():
        frames += 1
        progress.advance("Counting frames", frames, 0)
    if frames == 0:
        raise InputError(f"{path}: has no frame that OpenCV can read.\nConvert it to MP4.")
    progress.advance("Counting frames", frames, frames)
    if frames < 0.95 * (stated := capture.get(cv2.CAP_PROP_FRAME_COUNT)) - 1:
        progress.note(
            f"Warning: {path} says it has {stated:,.0f} frames, but {frames:,} can be read"
        )
    return frames


class ImageFiles:
    def __init__(self, store: Store) -> None:
        self._root = Path(store.facts["root"])
        self._names = store.text("paths", slice(0, store.facts["images"])) or []
        self._upright = store.array("upright") if "upright" in store.arrays else None

    def name(self, index: int) -> str:
        return self._names[index]

    def read(self, index: int) -> Pixels:
        path = self._root / self._names[index]
        try:
            return read_image(path, self._upright is None or bool(self._upright[index]))
        except BadImageError as error:
            raise InputError(
                f"{path}: {error}.\nPut it back, or name the data's new place."
            ) from None

    def read_many(self, indices: Sequence[int]) -> list[Pixels]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(self.read, indices))


class Video:
    """Seeking isn't exact in every format, so frames can be read in rising order only."""

    def __init__(self, store: Store) -> None:
        self._name, self._next = store.facts["video"], 0
        self._capture = cv2.VideoCapture(str(Path(store.facts["root"], self._name)))
        self.frames_per_second = self._capture.get(cv2.CAP_PROP_FPS) or 25.0

    def name(self, index: int) -> str:
        return self._name

    def read(self, index: int) -> Pixels:
        assert index >= self._next
        for _ in range(index - self._next):
            self._capture.grab()
        (is_read, frame), self._next = self._capture.read(), index + 1
        if not is_read:
            raise InputError(f"{self._name}: frame {index} can't be read.\nConvert it to MP4.")
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))

    def read_many(self, indices: Sequence[int]) -> list[Pixels]:
        return [self.read(index) for index in indices]


def open_media(store: Store) -> ImageFiles | Video:
    return Video(store) if "video" in store.facts else ImageFiles(store)
