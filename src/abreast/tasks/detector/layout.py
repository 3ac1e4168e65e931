"""Finding a data set's images, their annotations and its split, in the usual layouts."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from abreast.data.text import text_lines
from abreast.errors import InputError
from abreast.tasks.detector.images import IMAGE_SUFFIXES, files_in
from abreast.tasks.detector.recipe import DetectorReading

IMAGE_FOLDERS, ANNOTATION_FOLDERS = ("jpegimages", "images"), ("annotations", "labels")
SPLIT_WORDS = {
    "train": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
}
NOT_LABELS = {*SPLIT_WORDS, "trainval", "classes", "labels", "license", "readme"}


@dataclass(frozen=True)
class Layout:
    """An image and its annotation have the same key: their path without what tells them apart."""

    image_root: Path
    images: dict[str, list[Path]]  # by key
    annotations: dict[str, Path]  # by key
    lists: dict[str, Path]  # by split, or "trainval"
    names: Path | None

    @property
    def files(self) -> list[Path]:
        images = [path for paths in self.images.values() for path in paths]
        return [
            *images,
            *self.annotations.values(),
            *self.lists.values(),
            *filter(None, [self.names]),
        ]

    def listed(self, split: str) -> list[tuple[str, str | None]]:
        """Each entry of a list: where it stands, and its key unless it names no one image."""
        by_name = defaultdict(set)
        for key in self.images.keys() | self.annotations.keys():
            by_name[PurePosixPath(key).name].add(key)
        entries = []
        for number, line in enumerate(text_lines(self.lists[split]), 1):
            if entry := line.strip().replace("\\", "/"):
                wanted = _key(PurePosixPath(entry))
                found = by_name.get(PurePosixPath(wanted).name, set())
                if len(found) > 1:
                    found = {key for key in found if f"/{wanted}".endswith(f"/{key}")}
                place = f'{self.lists[split]}, line {number}: "{entry[-60:]}"'
                entries.append((place, next(iter(found)) if len(found) == 1 else None))
        return entries


def _key(relative: PurePosixPath | Path) -> str:
    *folders, name = relative.parts
    has_suffix = name.lower().endswith((*IMAGE_SUFFIXES, ".xml", ".txt"))
    kept = [part for part in folders if part.lower() not in (*IMAGE_FOLDERS, *ANNOTATION_FOLDERS)]
    return "/".join([*kept, name.rpartition(".")[0] if has_suffix else name])


def split_of_folder(key: str) -> str | None:
    words = (SPLIT_WORDS.get(part.lower().rstrip("0123456789")) for part in key.split("/")[:-1])
    return next(filter(None, words), None)


def find_layout(data: Path, reading: DetectorReading) -> Layout:
    image_root = Path(reading.images) if reading.images else _child(data, IMAGE_FOLDERS) or data
    for folder in (data, image_root, Path(reading.annotations or data)):
        if not folder.is_dir():
            raise InputError(f"{folder}: isn't a folder.\nGive folders of images and annotations.")
    images = defaultdict(list)
    for path in files_in(image_root, IMAGE_SUFFIXES):
        images[_key(path.relative_to(image_root))].append(path)
    if not images:
        raise InputError(f"{image_root}: has no images.\nName their folder with --images.")
    lists = _lists(data / "ImageSets" / "Main") or _lists(data)
    usual_names = [
        *sorted(data.glob("*.names")),
        data / "classes.txt",
        data / "labels" / "classes.txt",
    ]
    names = Path(reading.names) if reading.names else next(filter(Path.is_file, usual_names), None)
    if names and not names.is_file():
        raise InputError(f"{names}: no such file.\nGive --names a file with one class a line.")
    annotations = _annotations(data, reading, set(images), names)
    return Layout(image_root, dict(images), annotations, lists, names)


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    children = {path.name.lower(): path for path in folder.glob("*") if path.is_dir()}
    return next((children[name] for name in names if name in children), None)


def _lists(folder: Path) -> dict[str, Path]:
    words = SPLIT_WORDS | {"trainval": "trainval"}
    return {
        split: path for word, split in words.items() if (path := folder / f"{word}.txt").is_file()
    }


def _annotations(
    data: Path, reading: DetectorReading, images: set[str], names: Path | None
) -> dict[str, Path]:
    """XML files where there are any, else txt files: in the usual folder, or else anywhere."""
    usual = [_child(data, (name,)) for name in ANNOTATION_FOLDERS]
    roots = [Path(reading.annotations)] if reading.annotations else [*filter(None, usual), data]
    for root, suffix in itertools.product(roots, (".xml", ".txt")):
        found = {_key(path.relative_to(root)): path for path in files_in(root, (suffix,))}
        found = {
            key: path
            for key, path in found.items()
            if key in images or not (path == names or path.name.lower().split(".")[0] in NOT_LABELS)
        }
        if found and (suffix == ".xml" or found.keys() & images):
            return found
    raise InputError(
        f"{roots[-1]}: has no Pascal VOC .xml files, and no YOLO .txt files named as the images.\n"
        "Name their folder with --annotations."
    )
