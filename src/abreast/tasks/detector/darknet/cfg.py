"""Darknet's `.cfg` files: sections of `key=value` lines, of which the first is `[net]`."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from abreast.data.text import text_lines
from abreast.errors import InputError
from abreast.tasks.detector.limits import MOST_CFG_BYTES, excess

Value = TypeVar("Value")

ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "conn": "connected",
    "avg": "avgpool",
}
HEADS = ("yolo", "region", "detection")


@dataclass(frozen=True)
class Section:
    source: str  # the file, for messages
    kind: str
    line: int  # from 1
    values: dict[str, tuple[str, int]] = field(default_factory=dict)  # each key's text and line

    def error(self, problem: str, fix: str, key: str = "") -> InputError:
        line = self.values[key][1] if key in self.values else self.line
        return InputError(f"{self.source}, line {line}: {problem}.\n{fix}.")

    def word(self, key: str, default: str, choices: Collection[str]) -> str:
        word = self.values[key][0].lower() if key in self.values else default
        if word not in choices:
            raise self.error(
                f'{key} "{word}" isn\'t supported', f"Use one of {', '.join(choices)}", key
            )
        return word

    def whole(self, key: str, default: int | None, at_least: int = 1) -> int:
        [value] = self._list(key, None if default is None else [default], _whole, 1)
        if value < at_least:
            raise self.error(f"{key} is {value}", f"Make it at least {at_least}", key)
        return value

    def flag(self, key: str) -> bool:
        return bool(self.number(key, 0))

    def number(self, key: str, default: float) -> float:
        return self._list(key, [default], _finite, 1)[0]

    def wholes(self, key: str, default: list[int] | None = None) -> list[int]:
        return self._list(key, default, _whole)

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        return self._list(key, default, _finite)

    def _list(
        self, key: str, default: list[Value] | None, parse: Callable[[str], Value], count: int = 0
    ) -> list[Value]:
        if key not in self.values:
            if default is None:
                raise self.error(f"[{self.kind}] has no {key}", f"Add a line {key}=...")
            return default
        text = self.values[key][0]
        try:
            values = [parse(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            values = []
        if not values or (count and len(values) != count):
            kind = "whole number" if parse is _whole else "number"
            wanted = f"one {kind}" if count else f"{kind}s between commas"
            raise self.error(f'{key} is "{text[:40]}"', f"Give {wanted}", key)
        return values


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def _whole(text: str) -> int:
    if (value := _finite(text)) != int(value):
        raise ValueError(text)
    return int(value)


@dataclass(frozen=True)
class Cfg:
    text: str
    net: Section
    layers: list[Section]

    @classmethod
    def read(cls, path: Path) -> Self:
        if _is_weights(path):
            raise InputError(
                f"{path}: is a weights file, but was given as the cfg.\n"
                "Give the .cfg file in its place; the two may be swapped."
            )
        if problem := excess(path, MOST_CFG_BYTES, "a cfg"):
            raise InputError(f"{path}: {problem}.\nGive a Darknet .cfg file.")
        return cls.parse("".join(text_lines(path)), str(path))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        """As in Darknet, spaces mean nothing and the first of a repeated key counts."""
        sections: list[Section] = []
        for number, raw in enumerate(text.split("\n"), 1):
            line = re.sub(r"[#;].*|\s", "", raw)
            if header := re.fullmatch(r"\[(.*)\]", line.lower()):
                sections.append(Section(source, ALIASES.get(header[1], header[1]), number))
            elif sections and re.match(r"\w+=", line):
                key, _, value = line.partition("=")
                sections[-1].values.setdefault(key.lower(), (value, number))
            elif line:
                raise InputError(
                    f"{source}, line {number}: {raw.strip()[:40]!r} isn't part of a Darknet cfg.\n"
                    "Give [section] lines, each followed by its key=value lines."
                )
        if not sections or sections[0].kind != "net":
            raise InputError(f"{source}: doesn't start with [net].\nGive a Darknet .cfg file.")
        return cls(text, sections[0], sections[1:])

    @property
    def heads(self) -> list[int]:
        """The layers that give detections."""
        if heads := [index for index, layer in enumerate(self.layers) if layer.kind in HEADS]:
            return heads
        raise InputError(
            f"{self.net.source}: has no [yolo], [region] or [detection] section.\n"
            "Give the cfg of a detector."
        )

    @property
    def classes(self) -> int:
        return head_classes(self.layers[self.heads[0]])

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the input."""
        return self.net.whole("width", None), self.net.whole("height", None)

    def with_size(self, width: int, height: int) -> Self:
        return self._edited([(self.net, {"width": width, "height": height})])

    def with_classes(self, classes: int) -> Self:
        """The same network, with heads for this many classes."""
        edits: list[tuple[Section, Mapping[str, int]]] = []
        for index in self.heads:
            head, before = self.layers[index], self.layers[index - 1]
            key = "output" if before.kind == "connected" else "filters"
            edits += (head, {"classes": classes}), (before, {key: head_inputs(head, classes)})
        return self._edited(edits)

    def _edited(self, edits: list[tuple[Section, Mapping[str, int]]]) -> Self:
        """Change values in the text, so that its comments and other keys stay."""
        lines = self.text.split("\n")
        for section, values in edits:
            for key, value in values.items():
                if key in section.values:
                    lines[section.values[key][1] - 1] = f"{key}={value}"
                else:
                    lines[section.line - 1] += f"\n{key}={value}"
        return self.parse("\n".join(lines), self.net.source)


def _is_weights(path: Path) -> bool:
    """Weights start with a version of 0 in four bytes, which no text does."""
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:  # reading it as text will say why not
            return file.read(4) == bytes(4)
    return False


def head_classes(head: Section) -> int:
    return head.whole("classes", 1 if head.kind == "detection" else 20)


def head_inputs(head: Section, classes: int) -> int:
    """How many channels, or for `[detection]` values, the layer before a head must give."""
    boxes = head.whole("num", 1)
    if head.kind == "detection":
        return head.whole("side", 7) ** 2 * (classes + 5 * boxes)
    return (len(head.wholes("mask")) if "mask" in head.values else boxes) * (5 + classes)
