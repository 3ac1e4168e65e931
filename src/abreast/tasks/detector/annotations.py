"""One image's annotation, in Pascal VOC's XML or YOLO's txt, and files of class names."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from abreast.data.text import text_lines
from abreast.errors import InputError
from abreast.tasks.detector.limits import MOST_ANNOTATION_BYTES, MOST_NAMES_BYTES, excess

CORNERS = ("xmin", "ymin", "xmax", "ymax")
LARGEST_FRACTION = 1.5  # a box may pass the image's edge
# A line of Darknet's obj.data or cfg, or of Ultralytics' data.yaml.
SETTING = re.compile(r"(classes|names|nc) ?[=:]")


@dataclass(frozen=True)
class Box:
    place: str  # in its file, for messages
    label: str | int  # a name, or a place in the names
    corners: tuple[float, ...]  # as the file gives them
    is_difficult: bool = False


@dataclass
class Annotation:
    is_in_pixels: bool  # counted from 1 and inclusive; else fractions of the image
    boxes: list[Box] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    filename: str = ""  # of the image, if it says
    size: tuple[float, float] | None = None  # likewise


def read_annotation(path: Path) -> Annotation:
    annotation = Annotation(is_in_pixels=path.suffix.lower() == ".xml")
    try:
        if problem := excess(path, MOST_ANNOTATION_BYTES, "an annotation"):
            annotation.problems.append(problem)
        else:
            (_read_xml if annotation.is_in_pixels else _read_txt)(path, annotation)
    except DefusedXmlException:
        annotation.problems.append("declares XML entities, which are never expanded")
    except ParseError as error:
        annotation.problems.append(f"isn't valid XML ({error})")
    except (InputError, OSError):
        annotation.problems.append("can't be read")
    return annotation


def _parsed(path: Path) -> Element:
    try:
        return ElementTree.fromstring(path.read_bytes())
    except DefusedXmlException:
        raise
    except (ParseError, ValueError, LookupError):  # it may not be in the encoding that it declares
        return ElementTree.fromstring(
            "".join(text_lines(path)).lstrip().encode(errors="replace").decode()
        )


def _read_xml(path: Path, annotation: Annotation) -> None:
    root = _parsed(path)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without a namespace
    if root.tag != "annotation":
        annotation.problems.append(f"has <{root.tag}> where Pascal VOC has <annotation>")
        return
    annotation.filename = _text(root, "filename").replace("\\", "/").rpartition("/")[2]
    width, height = _number(_text(root, "size/width")), _number(_text(root, "size/height"))
    annotation.size = (width, height) if width > 0 and height > 0 else None
    # Only an object's own children count: a <part> inside it has a name and a box too.
    for number, element in enumerate(root.iter("object"), 1):
        place, name = f"object {number}", " ".join(_text(element, "name").split())
        corners = tuple(_number(_text(element, f"bndbox/{corner}")) for corner in CORNERS)
        if lacking := [c for c, value in zip(CORNERS, corners, strict=True) if math.isnan(value)]:
            annotation.problems.append(f"{place} has no number for {', '.join(lacking)}")
        elif not name:
            annotation.problems.append(f"{place} has no name")
        elif len(element.findall("bndbox")) > 1:
            annotation.problems.append(f"{place} has more than one <bndbox>")
        else:
            is_difficult = _text(element, "difficult").lower() in ("1", "1.0", "true", "yes")
            annotation.boxes.append(Box(place, name, corners, is_difficult))
    if strays := {parent.tag for parent in root.iterfind(".//bndbox/..")} - {"object", "part"}:
        annotation.problems.append(f"has a <bndbox> in <{min(strays)}>, not in an <object>")
    if _are_fractions(annotation.boxes):
        annotation.problems.append("has fractions of the image where Pascal VOC has pixels")


def _are_fractions(boxes: list[Box]) -> bool:
    """Boxes without width don't tell: some tools write zeros for a stray click."""
    has_width = any(box.corners[0] != box.corners[2] for box in boxes)
    return has_width and all(max(box.corners) <= LARGEST_FRACTION for box in boxes)


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _read_txt(path: Path, annotation: Annotation) -> None:
    for number, line in enumerate(text_lines(path), 1):
        values = [_number(part) for part in line.partition("#")[0].split()]
        if not values:
            continue
        if len(values) != 5 or any(map(math.isnan, values)) or values[0] < 0 or values[0] % 1:
            annotation.problems.append(f"line {number} isn't: class x y width height")
        elif max(values[1:]) > LARGEST_FRACTION:
            annotation.problems.append(f"line {number} has pixels, not fractions of the image")
        else:
            label, x, y, width, height = values
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            annotation.boxes.append(Box(f"line {number}", int(label), corners))


def read_names(path: Path) -> list[str]:
    """One name a line. As in darkflow, a line `----` ends them."""
    if problem := excess(path, MOST_NAMES_BYTES, "a file of names"):
        raise InputError(f"{path}: {problem}.\nGive one class a line.")
    lines = [" ".join(line.split()) for line in text_lines(path)]
    if setting := next(filter(SETTING.match, lines), None):
        raise InputError(
            f'{path}: has settings such as "{setting[:40]}", not names.\n'
            "Give a file with one class a line, such as the one that obj.data has after names=."
        )
    names = [line for line in lines[: lines.index("----") if "----" in lines else None] if line]
    if not names:
        raise InputError(f"{path}: has no names.\nGive one class a line.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'{path}: has "{repeated[0]}" twice.\nGive each class one line.')
    return names
