"""Finding a data set's images, their annotations and its split, in the usual layouts."""

import filecmp
import itertools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from abreast.data.tables import listed
from abreast.data.text import text_lines
from abreast.errors import InputError, more_like_it
from abreast.tasks.detector.annotations import read_names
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
NAMES_FILES = ("*.names", "classes.txt", "labels.txt")  # the first kind that is found counts


@dataclass(frozen=True)
class Layout:
    """An image and its annotation have the same key: their path without what tells them apart."""

    image_root: Path
    images: dict[str, list[Path]]  # by key
    annotations: dict[str, Path]  # by key
    lists: dict[str, Path]  # by split, or "trainval"
    names: Path | None
    notes: list[str]  # about what was chosen, where there was a choice

    @property
    def is_txt(self) -> bool:
        return _are_txt(self.annotations)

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
                wanted = key_of(PurePosixPath(entry))
                found = by_name.get(PurePosixPath(wanted).name, set())
                if len(found) > 1:
                    found = {key for key in found if f"/{wanted}".endswith(f"/{key}")}
                place = f'{self.lists[split]}, line {number}: "{entry[-60:]}"'
                entries.append((place, next(iter(found)) if len(found) == 1 else None))
        return entries


def key_of(relative: PurePosixPath | Path) -> str:
    *folders, name = relative.parts
    has_suffix = name.lower().endswith((*IMAGE_SUFFIXES, ".xml", ".txt"))
    kept = [part for part in folders if part.lower() not in (*IMAGE_FOLDERS, *ANNOTATION_FOLDERS)]
    return "/".join([*kept, name.rpartition(".")[0] if has_suffix else name])


def split_of_folder(key: str) -> str | None:
    words = (SPLIT_WORDS.get(part.lower().rstrip("0123456789")) for part in key.split("/")[:-1])
    return next(filter(None, words), None)


def find_layout(data: Path, reading: DetectorReading) -> Layout:
    root = data if reading.images else _voc_folder_in(data) or data
    image_root = Path(reading.images) if reading.images else _child(root, IMAGE_FOLDERS) or root
    for folder in (root, image_root, Path(reading.annotations or root)):
        if not folder.is_dir():
            raise InputError(f"{folder}: isn't a folder.\nGive folders of images and annotations.")
    images = defaultdict(list)
    for path in files_in(image_root, IMAGE_SUFFIXES):
        images[key_of(path.relative_to(image_root))].append(path)
    if not images:
        raise InputError(f"{image_root}: has no images.\nName their folder with --images.")
    lists = _lists(root / "ImageSets" / "Main") or _lists(root)
    names = Path(reading.names) if reading.names else None
    if names and not names.is_file():
        raise InputError(f"{names}: no such file.\nGive --names a file with one class a line.")
    notes = [f"Reading only the Pascal VOC folder {root}"] if root != data else []
    annotations = _annotations(root, reading, set(images), notes)
    if reading.classes and not _are_txt(annotations):
        notes += [f"XML files name their classes, so {names} isn't needed"] if names else []
        names = None
    elif not names:
        names = _names_file([data, root], annotations)
    return Layout(image_root, dict(images), annotations, lists, names, notes)


def _voc_folder_in(data: Path) -> Path | None:
    """The folder with split lists, such as VOCdevkit/VOC2007, if `data` is only one above it."""
    if _child(data, (*IMAGE_FOLDERS, *ANNOTATION_FOLDERS, "imagesets")) or _lists(data):
        return None
    mains = [*data.glob("*/ImageSets/Main"), *data.glob("*/*/ImageSets/Main")]
    found = sorted(main.parents[1] for main in mains if _lists(main))
    if len(found) > 1:
        folders = listed([str(folder.relative_to(data)) for folder in found])
        raise InputError(
            f"{data}: has several Pascal VOC folders, each with its own splits: {folders}.\n"
            "Give one of them."
        )
    return found[0] if found else None


def _names_file(tops: list[Path], annotations: dict[str, Path]) -> Path | None:
    """At the data's top, or among the annotations, where labelImg puts it."""
    sources = set(annotations.values())
    beside = sorted({source.parent for source in sources})
    folders = dict.fromkeys([*tops, *(top / "labels" for top in tops), *beside])
    for pattern in NAMES_FILES:
        every = (path for folder in folders for path in sorted(folder.glob(pattern)))
        found = [p for p in every if p.is_file() and p.name[0] != "." and p not in sources]
        if differing := [path for path in found[1:] if read_names(path) != read_names(found[0])]:
            raise InputError(
                f"{found[0]}: has other classes than {differing[0]}.\nChoose one with --names."
            )
        if found:
            return found[0]
    return None


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    children = {path.name.lower(): path for path in folder.glob("*") if path.is_dir()}
    return next((children[name] for name in names if name in children), None)


def _lists(folder: Path) -> dict[str, Path]:
    words = SPLIT_WORDS | {"trainval": "trainval"}
    return {
        split: path for word, split in words.items() if (path := folder / f"{word}.txt").is_file()
    }


def _are_txt(annotations: dict[str, Path]) -> bool:
    return next(iter(annotations.values())).suffix.lower() == ".txt"


def _annotations(
    data: Path, reading: DetectorReading, images: set[str], notes: list[str]
) -> dict[str, Path]:
    """XML or txt files, whichever annotate more: in the usual folder, or else anywhere."""
    usual = [_child(data, (name,)) for name in ANNOTATION_FOLDERS]
    roots = [Path(reading.annotations)] if reading.annotations else [*filter(None, usual), data]
    kinds: dict[str, dict[str, list[Path]]] = {}
    counts: dict[str, int] = {}
    for root, suffix in itertools.product(roots, (".xml", ".txt")):
        if suffix not in kinds:
            found = _by_key(root, suffix, images, Path(reading.names) if reading.names else None)
            # XML may name its image inside.
            if count := len(found if suffix == ".xml" else found.keys() & images):
                kinds[suffix], counts[suffix] = found, count
    if not kinds:
        raise InputError(
            f"{roots[-1]}: has no Pascal VOC .xml files, and no YOLO .txt files named as the "
            "images.\nName their folder with --annotations."
        )
    chosen = max(counts, key=counts.__getitem__)
    for suffix in kinds.keys() - {chosen}:
        [first, *_], *_ = kinds[suffix].values()
        notes.append(
            f"The annotations are the {chosen} files, so {first} isn't read"
            f"{more_like_it(len(kinds[suffix]))}"
        )
    return {key: _only(paths) for key, paths in kinds[chosen].items()}


def _by_key(root: Path, suffix: str, images: set[str], names: Path | None) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in files_in(root, (suffix,)):
        key = key_of(path.relative_to(root))
        if key not in images and key.lower().endswith(IMAGE_SUFFIXES):  # as in dog.jpg.txt
            key = key.rpartition(".")[0]
        if key in images or not (path == names or path.name.lower().split(".")[0] in NOT_LABELS):
            found[key].append(path)
    return found


def _only(paths: list[Path]) -> Path:
    """Copies of one annotation do no harm."""
    for other in paths[1:]:
        if not filecmp.cmp(paths[0], other, shallow=False):
            raise InputError(
                f"{paths[0]}: annotates an image of the same name as {other} does.\n"
                "Keep one of them, or give their images different names."
            )
    return paths[0]
