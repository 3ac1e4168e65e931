"""The classes of a data set, and the place among them of each box's label."""

from collections import defaultdict
from pathlib import Path

from abreast.data.tables import listed
from abreast.errors import counted
from abreast.tasks.detector.annotations import Annotation, Box, read_names
from abreast.tasks.detector.checking import Findings
from abreast.tasks.detector.layout import Layout

MOST_UNNAMED_CLASSES = 1000


class Classes:
    """`names` are a trained model's if there is one, else the data's own."""

    def __init__(
        self, layout: Layout, annotations: list[Annotation], trained: tuple[str, ...] | None
    ) -> None:
        self._file = layout.names
        own = read_names(layout.names) if layout.names else None
        self.names = list(trained or own or _annotated(annotations))
        self._places = {name: place for place, name in enumerate(self.names)}
        self._unknown: dict[str, list[tuple[Path, str]]] = defaultdict(list)
        # A model that was trained without names has only numbers to go by.
        is_nameless = self.names == _numbers(len(self.names)) and not set(own or ()) & {*self.names}
        self._numbered = own if own and not is_nameless else self.names
        self._whose = "model's classes" if trained else "classes"
        self.notes = self._origin(layout.is_txt, bool(trained), is_nameless)

    def _origin(self, is_txt: bool, is_trained: bool, is_nameless: bool) -> list[str]:
        if is_trained and is_nameless and self._file:
            return [f"The model's classes have no names, so {self._file} isn't used"]
        if self._file:
            return [f"Class names: {self._file}" + ", matched to the model's by name" * is_trained]
        if is_txt:
            meaning = "taken to be the model's" if is_trained else "the classes' names"
            return [f"No file of names was found, so the numbers are {meaning}; --names gives one"]
        return []

    def place_of(self, box: Box, source: Path) -> int | None:
        """None if the box's class is unknown, which `report` then says."""
        label = box.label
        if isinstance(label, int) and label < len(self._numbered):
            label = self._numbered[label]
        place = self._places.get(label) if isinstance(label, str) else None
        if place is None:
            shown = f'"{label[:60]}"' if isinstance(label, str) else f"number {label}"
            self._unknown[shown].append((source, box.place))
        return place

    def report(self, findings: Findings) -> None:
        """One problem for each unknown class, however many boxes have it."""
        for label, boxes in self._unknown.items():
            (source, place), sources = boxes[0], {source for source, _ in boxes}
            extent = f" ({len(boxes):,} boxes in {counted(len(sources), 'file')} do)"
            findings.problems.append(
                f"{source}: {place} has the unknown class {label}" + extent * (len(boxes) > 1)
            )
        if self._unknown:
            findings.asides.append(f"The {self._whose} are {listed(self.names)}.")
        if any(label.startswith("number") for label in self._unknown):
            findings.asides.append(f"Class numbers go from 0 to {len(self._numbered) - 1}.")


def _annotated(annotations: list[Annotation]) -> list[str]:
    labels = {box.label for annotation in annotations for box in annotation.boxes}
    numbers = [label for label in labels if isinstance(label, int) and label < MOST_UNNAMED_CLASSES]
    return _numbers(max(numbers) + 1) if numbers else sorted(map(str, labels))


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]
