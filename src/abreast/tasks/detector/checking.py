"""One pass over images and their annotations, which finds every problem."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import joblib

from abreast.errors import InputError, counted
from abreast.processes import ahead_in_order
from abreast.progress import Progress
from abreast.tasks.detector.annotations import Annotation, Box
from abreast.tasks.detector.images import BadImageError, Inspected, inspect, is_utf8, printable

MOST_EXAMPLES_OF_A_WARNING = 3


class Findings:
    """Problems keep an image out. Warnings don't."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.asides: list[str] = []  # said once, after the problems that they explain
        self._warnings: dict[str, list[str]] = defaultdict(list)

    def warn(self, what: str, where: str) -> None:
        self._warnings[what].append(where)

    def conclude(self, data: Path, on_bad_rows: str) -> list[str]:
        """Refuse the data if it has problems that aren't to be skipped; else return the notes."""
        listing, total = (
            [f"  {line}" for line in [*self.problems, *self.asides]],
            counted(len(self.problems), "problem"),
        )
        if listing and on_bad_rows == "error":
            fix = "Correct them, or pass --on-bad-rows skip to leave these images out."
            raise InputError("\n".join([f"{data}: has {total}.", *listing, fix]))
        notes = [f"Left out the images with these {total}:", *listing] if listing else []
        for what, places in self._warnings.items():
            rest = len(places) - MOST_EXAMPLES_OF_A_WARNING
            examples = "; ".join(places[:MOST_EXAMPLES_OF_A_WARNING])
            notes.append(
                f"Warning: {what}: {examples}" + (f"; and {rest:,} more" if rest > 0 else "")
            )
        return notes


@dataclass(frozen=True)
class Checked:
    found: Inspected
    digest: bytes  # of the file


def check_images(
    paths: Sequence[Path], root: Path, findings: Findings, progress: Progress
) -> list[Checked | None]:
    """Decode every image, on all cores. A bad one gives None."""

    def check(path: Path) -> Checked | str:
        if not is_utf8(path.relative_to(root)):
            return f"{printable(path)}: its name isn't UTF-8, so it must be renamed"
        try:
            return Checked(inspect(path), hashlib.sha256(path.read_bytes()).digest()[:8])
        except BadImageError as error:
            return f"{path}: {error}"

    results: list[Checked | None] = []
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for path, result in ahead_in_order(pool, check, paths, 4 * joblib.cpu_count()):
            if isinstance(result, str):
                findings.problems.append(result)
            else:
                _warn_of_losses(result.found, path.name, findings)
            results.append(None if isinstance(result, str) else result)
            progress.advance("Checking images", len(results), len(paths))
    return results


def _warn_of_losses(image: Inspected, name: str, findings: Findings) -> None:
    if image.is_deep:
        findings.warn("images of more than 8 bits are scaled to 8, each by its own range", name)
    if image.is_animated:
        findings.warn("only the first frame or page is read", name)


def annotated_frame(
    annotation: Annotation, image: Inspected, name: str, findings: Findings
) -> tuple[tuple[float, float], bool]:
    """The width and height that the boxes refer to, and whether that is the upright image."""
    if annotation.size is None or annotation.size == image.size:
        return image.size, True
    if annotation.size != image.size[::-1]:
        findings.warn("boxes are scaled, since <size> isn't the image's", name)
    elif image.is_sideways:
        findings.warn("EXIF rotation is ignored, since <size> is that before it", name)
        return annotation.size, False
    else:
        annotation.problems.append("<size> has the image's width and height swapped")
    return annotation.size, True


def as_fractions(
    box: Box, annotation: Annotation, frame: tuple[float, float], name: str, findings: Findings
) -> list[float] | None:
    """A box's corners from 0 to 1, or None after noting why it has none."""
    (left, top, right, bottom), where = box.corners, f"{name}, {box.place}"
    if left > right or top > bottom:
        annotation.problems.append(f"{box.place} has its corners swapped")
        return None
    if left == right or top == bottom:
        findings.warn("boxes of zero area are scored, but not trained on", where)
    scales = (*frame, *frame)
    # VOC's pixel 1 reaches from 0 to 1.
    pixels = (
        (left - 1, top - 1, right, bottom)
        if annotation.is_in_pixels
        else [value * scale for value, scale in zip(box.corners, scales, strict=True)]
    )
    inside = [min(max(value, 0), scale) for value, scale in zip(pixels, scales, strict=True)]
    if pixels[0] > frame[0] or pixels[1] > frame[1] or min(pixels[2:]) < 0:
        annotation.problems.append(f"{box.place} lies outside the image")
        return None
    if max(abs(a - b) for a, b in zip(pixels, inside, strict=True)) > 1.5:
        findings.warn("boxes that pass the image's edge are cut there", where)
    return [value / scale for value, scale in zip(inside, scales, strict=True)]
