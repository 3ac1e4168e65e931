"""From a user's images and annotations to a store. It holds the boxes, and the images' paths."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from abreast import keys
from abreast.data.splits import ALL, SPLITS, count_splits, describe_splits, needed_splits
from abreast.data.store import Facts, StoreWriter
from abreast.data.tables import listed
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks.detector.annotations import Annotation, read_annotation, read_names
from abreast.tasks.detector.checking import (
    Checked,
    Findings,
    annotated_frame,
    as_fractions,
    check_images,
)
from abreast.tasks.detector.images import IMAGE_SUFFIXES
from abreast.tasks.detector.layout import Layout, find_layout, split_of_folder
from abreast.tasks.detector.recipe import DetectorReading
from abreast.tasks.detector.small_network import fitted_anchors

MOST_UNNAMED_CLASSES = 1000
SMALLEST_ANCHOR = 1e-3


@dataclass(frozen=True)
class Example:
    path: Path
    split: str | None
    image: Checked
    is_upright: bool  # the boxes refer to the image as EXIF turns it
    boxes: list[list[float]]  # corners as fractions, class, difficult


def source_files(data: Path, reading: DetectorReading) -> list[Path]:
    return find_layout(data, reading).files


def convert(data: Path, reading: DetectorReading, store: StoreWriter, progress: Progress) -> Facts:
    layout, findings = find_layout(data, reading), Findings()
    splits = {} if reading.scored_split == ALL else _stated_splits(layout, findings)
    pairs = _pairs(layout, splits, findings)
    names = (
        list(reading.classes)
        if reading.classes
        else _class_names(layout, [p[2] for p in pairs], data)
    )
    examples = []
    for (key, path, annotation), image in zip(
        pairs,
        check_images([p[1] for p in pairs], layout.image_root, findings, progress),
        strict=True,
    ):
        source = layout.annotations.get(key, path)
        example = image and _example(
            path, splits.get(key), image, annotation, names, source.name, findings
        )
        findings.problems += [f"{source}: {problem}" for problem in annotation.problems]
        if example and not annotation.problems:
            examples.append(example)
    notes = findings.conclude(data, reading.on_bad_rows)
    if reading.scored_split == ALL:
        ids = {split: np.arange(len(examples) if split == "test" else 0) for split in SPLITS}
    else:
        ids = _completed_splits([example.split for example in examples], notes)
    for split in needed_splits(reading.scored_split):
        if all(box[5] for image in ids[split] for box in examples[image].boxes):
            raise InputError(
                f"{data}: the {split} split ({len(ids[split]):,} images) has no box to score.\n"
                "Add annotated images, or list each split's in train.txt, val.txt and test.txt."
            )
    return _write(examples, ids, layout, store) | {"classes": names, "notes": notes}


def _stated_splits(layout: Layout, findings: Findings) -> dict[str, str]:
    """By key, from lists or else from folders' names. `trainval` is for what no other list has."""
    if not layout.lists:
        every = layout.images.keys() | layout.annotations.keys()
        return {key: split for key in every if (split := split_of_folder(key))}
    splits: dict[str, str] = {}
    for split in [
        name for name in layout.lists if name != "trainval" or "train" not in layout.lists
    ]:
        for place, key in layout.listed(split):
            if key is None:
                findings.problems.append(f"{place} isn't the name of one image")
            elif split == "trainval" and splits.get(key) != "test":
                splits.setdefault(key, "train")
            elif splits.setdefault(key, split) != split:
                findings.problems.append(f"{place} is in the {splits[key]} split already")
    return splits


def _pairs(
    layout: Layout, splits: dict[str, str], findings: Findings
) -> list[tuple[str, Path, Annotation]]:
    """Each key that is in use, with its image and its annotation."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    pairs, used = [], set()
    for key, paths in layout.images.items():
        if key not in layout.annotations:
            by_name[PurePosixPath(key).name] += paths
    has_training_list = "train" in splits.values()
    for key, source in layout.annotations.items():
        if has_training_list and key not in splits:
            findings.warn("images in no split aren't used", source.stem)
            used.update(layout.images.get(key, []))
            continue
        annotation = read_annotation(source)
        stated = annotation.filename
        stem = stated.rpartition(".")[0] if stated.lower().endswith(IMAGE_SUFFIXES) else stated
        # <filename> is often stale, so it counts only where the file's own name finds nothing.
        paths = layout.images.get(key) or by_name.get(source.stem) or by_name.get(stem, [])
        used.update(paths)
        paths = (
            [path for path in paths if path.name == stated] or paths if len(paths) > 1 else paths
        )
        if len(paths) == 1:
            pairs.append((key, paths[0], annotation))
        else:
            problem = (
                "its image is missing"
                if not paths
                else f"could belong to {listed([p.name for p in paths])}"
            )
            findings.problems += [f"{source}: {each}" for each in [problem, *annotation.problems]]
    is_txt = next(iter(layout.annotations.values())).suffix.lower() == ".txt"
    for key, paths in layout.images.items():
        for path in (path for path in paths if path not in used):
            if has_training_list and key not in splits:
                findings.warn("images in no split aren't used", path.stem)
            elif is_txt:
                findings.warn("images without a txt file count as having no objects", path.name)
                pairs.append((key, path, Annotation(is_in_pixels=False)))
            elif layout.lists and key in splits:
                findings.problems.append(f"{path}: is in a split, but has no annotation")
            else:
                findings.warn("images without an annotation aren't used", path.name)
    return pairs


def _class_names(layout: Layout, annotations: list[Annotation], data: Path) -> list[str]:
    if layout.names:
        return read_names(layout.names)
    labels = {box.label for annotation in annotations for box in annotation.boxes}
    numbers = [label for label in labels if isinstance(label, int) and label < MOST_UNNAMED_CLASSES]
    return [str(n) for n in range(max(numbers) + 1)] if numbers else sorted(map(str, labels))


def _example(
    path: Path,
    split: str | None,
    image: Checked,
    annotation: Annotation,
    names: list[str],
    name: str,
    findings: Findings,
) -> Example:
    frame, is_upright = annotated_frame(annotation, image.found, name, findings)
    boxes = []
    for box in annotation.boxes:
        corners = as_fractions(box, annotation, frame, name, findings)
        label = names.index(box.label) if box.label in names else box.label
        if not isinstance(label, int) or label >= len(names):
            annotation.problems.append(f'{box.place} has the unknown class "{box.label}"')
        elif corners:
            boxes.append([*corners, label, box.is_difficult])
    return Example(path, split, image, is_upright, boxes)


def _completed_splits(stated: list[str | None], notes: list[str]) -> dict[str, NDArray[np.int64]]:
    """A split that the data lacks is a tenth of the training images, drawn with a fixed seed."""
    ids = {split: np.flatnonzero([(own or "train") == split for own in stated]) for split in SPLITS}
    lacking = [split for split in ("valid", "test") if not len(ids[split])]
    pool = ids["train"][keys.permutation(keys.derive(0, "split"), len(ids["train"]))]
    share = max(1, len(pool) // 10)
    for split in lacking:
        ids[split], pool = np.sort(pool[:share]), pool[share:]
        notes.append(f"The data has no {split} split, so a tenth of the training images became one")
    return ids | {"train": np.sort(pool)}


def _write(
    examples: list[Example],
    splits: dict[str, NDArray[np.int64]],
    layout: Layout,
    store: StoreWriter,
) -> Facts:
    boxes = [np.array(example.boxes, np.float64).reshape(-1, 6) for example in examples]
    for split, ids in splits.items():
        store.write(split, np.int64, [ids])
    every = np.concatenate(boxes)
    store.text("paths").append(
        str(example.path.relative_to(layout.image_root)) for example in examples
    )
    sizes = [e.image.found.size[:: 1 if e.is_upright else -1] for e in examples]
    store.write("sizes", np.int32, [np.array(sizes)])
    store.write("upright", np.bool_, [np.array([example.is_upright for example in examples])])
    store.write(
        "digests", np.uint8, [np.array([list(example.image.digest) for example in examples])]
    )
    store.write("box_offsets", np.int64, [np.cumsum([0, *map(len, boxes)])])
    store.write("boxes", np.float64, [every[:, :4]])
    store.write("box_classes", np.int32, [every[:, 4]])
    store.write("difficult", np.bool_, [every[:, 5]])
    training = np.concatenate([boxes[image] for image in splits["train"]] or boxes)
    return {
        "root": str(layout.image_root.resolve()),
        "images": len(examples),
        "boxes": len(every),
        "anchors": fitted_anchors((training[:, 2:4] - training[:, :2]).clip(min=SMALLEST_ANCHOR)),
        "splits": count_splits(splits, np.ones(len(examples), bool)),
    }


def describe(facts: Facts) -> list[str]:
    classes = f"{len(facts['classes']):,} classes ({listed(facts['classes'])})"
    sizes = f"Images: {facts['images']:,}, with {facts['boxes']:,} boxes of {classes}"
    return [sizes, describe_splits(facts["splits"], facts["images"]), *facts["notes"]]
