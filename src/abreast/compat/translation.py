"""What all the programs' translations share."""

import argparse
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from abreast import files
from abreast.errors import InputError
from abreast.options import flag

Command = list[str]


@dataclass
class Translation:
    commands: list[Command] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    # It does the last command's work, where the program's output has a shape of its own.
    in_place_of_last: Callable[[], None] | None = None
    is_dry: bool = False

    def add(self, *words: object, **options: Any) -> None:
        """An option is left out if it is None or False."""
        command = list(map(str, words))
        for name, value in options.items():
            if value is not None and value is not False:
                command += [flag(name)] if value is True else [flag(name), str(value)]
        self.commands.append(command)

    def lines(self) -> list[str]:
        commands = [f"  {shlex.join(['abreast', *command])}" for command in self.commands]
        differences = [f"  - {difference}" for difference in self.differences]
        return ["In Abreast:", *commands, *["Differences:"] * bool(differences), *differences]

    def run(self, native: Callable[[Command], object]) -> None:
        for command in self.commands:
            if self.in_place_of_last and command is self.commands[-1]:
                self.in_place_of_last()
            elif status := native(command):
                raise SystemExit(status)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}.\nSee {self.prog} --help.")


def parser_for(program: str) -> Parser:
    parser = Parser(
        f"abreast compat {program}", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    ours = parser.add_argument_group("Abreast's own")
    ours.add_argument("--devices", help="as for train; it overrides the program's GPU flags")
    ours.add_argument("--out", type=Path, help="the run's folder, or else a new one")
    ours.add_argument("--max-steps", type=int, help="pause after this step")
    ours.add_argument("--dry-run", action="store_true", help="only print the translation")
    return parser


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def device_count(devices: str) -> int:
    """Without asking whether they exist, so that a dry run works on any machine."""
    if found := re.fullmatch(r"(?:cpu:)?(\d+)", devices):
        return int(found[1])
    return max(1, gpu_count()) if devices == "auto" else devices.count(",") + 1


def multiplied(batch: int, devices: str, translation: Translation) -> int:
    count = device_count(devices)
    translation.differences.append(
        f"The batch of {batch:,} was for each GPU. Ours is for all together: "
        f"{batch:,} x {count} = {batch * count:,}."
    )
    return batch * count


def ogb_data(root: Path, name: str, translation: Translation) -> str:
    """The folder that the ogb package keeps under `root`, or else the name."""
    if (folder := root / name.replace("-", "_")).is_dir():
        return str(folder)
    translation.differences.append(f"There is no {folder}, so the data goes to Abreast's cache.")
    return name


def run_folder(given: argparse.Namespace, name: str) -> Path:
    return given.out or files.free_name(Path("runs", name))
