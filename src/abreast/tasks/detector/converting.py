"""From a user's images and annotations to a store. It holds the boxes, and the images' paths."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from abreast.data.splits import ALL, SPLITS, count_splits, describe_splits, needed_splits
from abreast.data.store import Facts, StoreWriter
from abreast.data.tables import listed
from abreast.errors import InputError
from abreast.progress import Progress
from abreast.tasks.detector.annotations import Annotation, read_annotation
from abreast.tasks.detector.checking import (
    Checked,
    Findings,
    annotated_frame,
    as_fractions,
    check_images,
)
from abreast.tasks.detector.classes import Classes
from abreast.tasks.detector.images import IMAGE_SUFFIXES
from abreast.tasks.detector.layout import Layout, find_layout, key_of
from abreast.tasks.detector.recipe import DetectorReading
from abreast.tasks.detector.small_network import fitted_anchors
from abreast.tasks.detector.splitting import completed_splits, stated_splits

SMALLEST_ANCHOR = 1e-3

Pair = tuple[str, Path, Annotation]  # a key, its image and its annotation


@dataclass(frozen=True)
class Example:
    path: Path
    split: str | None
    image: Checked
    is_upright: bool  # the boxes refer to the image as EXIF turns it
    boxes: list[list[float]]  # corners as fractions, class, difficult

    @property
    def is_scorable(self) -> bool:
        return not all(box[5] for box in self.boxes)


def source_files(data: Path, reading: DetectorReading) -> list[Path]:
    return find_layout(data, reading).files


def convert(data: Path, reading: DetectorReading, store: StoreWriter, progress: Progress) -> Facts:
    layout, findings = find_layout(data, reading), Findings()
    is_whole = reading.scored_split == ALL
    splits = {} if is_whole else stated_splits(layout, reading.on_bad_rows, findings)
    pairs = _unshared(_pairs(layout, splits, findings), layout, findings)
    classes = Classes(layout, [p[2] for p in pairs], reading.classes)
    images = check_images([p[1] for p in pairs], layout.image_root, findings, progress)
    examples = []
    for (key, path, annotation), image in zip(pairs, images, strict=True):
        source = layout.annotations.get(key, path)
        example = image and _example(
            path, splits.get(key), image, annotation, classes, source, findings
        )
        findings.problems += [f"{source}: {problem}" for problem in annotation.problems]
        if example and not annotation.problems:
            examples.append(example)
    classes.report(findings)
    notes = [*layout.notes, *classes.notes, *findings.conclude(data, reading.on_bad_rows)]
    if is_whole:
        ids = {split: np.arange(len(examples) if split == "test" else 0) for split in SPLITS}
    else:
        names = [key_of(example.path.relative_to(layout.image_root)) for example in examples]
        stated, has_boxes = [e.split for e in examples], [e.is_scorable for e in examples]
        ids = completed_splits(stated, names, has_boxes, notes)
    for split in needed_splits(reading.scored_split):
        if not any(examples[image].is_scorable for image in ids[split]):
            raise InputError(
                f"{data}: the {split} split ({len(ids[split]):,} images) has no box to score.\n"
                "Add annotated images, or list each split's in train.txt, val.txt and test.txt."
            )
    return _write(examples, ids, layout, store) | {"classes": classes.names, "notes": notes}


def _pairs(layout: Layout, splits: dict[str, str], findings: Findings) -> list[Pair]:
    """Each key that is in use, with its image and its annotation."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    owners = {PurePosixPath(key).name: layout.annotations.get(key) for key in layout.images}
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
            problem = _without_one_image(paths, owners.get(stem))
            findings.problems += [f"{source}: {each}" for each in [problem, *annotation.problems]]
    for key, paths in layout.images.items():
        for path in (path for path in paths if path not in used):
            if has_training_list and key not in splits:
                findings.warn("images in no split aren't used", path.stem)
            elif layout.is_txt:
                findings.warn("images without a txt file count as having no objects", path.name)
                pairs.append((key, path, Annotation(is_in_pixels=False)))
            elif layout.lists and key in splits:
                findings.problems.append(f"{path}: is in a split, but has no annotation")
            else:
                findings.warn("images without an annotation aren't used", path.name)
    return pairs


def _without_one_image(paths: list[Path], owner: Path | None) -> str:
    if paths:
        return f"could belong to {listed([path.name for path in paths])}"
    return f"its <filename> is the image of {owner.name}" if owner else "its image is missing"


def _unshared(pairs: list[Pair], layout: Layout, findings: Findings) -> list[Pair]:
    """Without the images that several annotations claim, since none is surely the right one."""
    claims = defaultdict(list)
    for key, path, _ in pairs:
        claims[path].append(key)
    for path, own in claims.items():
        if len(own) > 1:
            sources = listed([key + layout.annotations[key].suffix for key in own])
            findings.problems.append(f"{path}: has more than one annotation: {sources}")
    return [pair for pair in pairs if len(claims[pair[1]]) == 1]


def _example(
    path: Path,
    split: str | None,
    image: Checked,
    annotation: Annotation,
    classes: Classes,
    source: Path,
    findings: Findings,
) -> Example | None:
    """None if a box has an unknown class."""
    frame, is_upright = annotated_frame(annotation, image.found, source.name, findings)
    labels, boxes = [classes.place_of(box, source) for box in annotation.boxes], []
    for box, label in zip(annotation.boxes, labels, strict=True):
        corners = as_fractions(box, annotation, frame, source.name, findings)
        if corners and label is not None:
            boxes.append([*corners, label, box.is_difficult])
    return None if None in labels else Example(path, split, image, is_upright, boxes)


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
