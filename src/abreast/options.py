"""Options, declared once as dataclass fields and given as flags, keywords or a TOML file."""

import codecs
import difflib
import math
import numbers
import os
import re
import reprlib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import Field, asdict, dataclass, field, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NewType, Self, Union, get_args, get_origin

from abreast.errors import InputError
from abreast.factories import Factory

FilePath = NewType("FilePath", str)  # made absolute, so that a run can be used from anywhere
Size = NewType("Size", int)  # bytes, which may be given as "2GB" or "512MiB"
SMALLEST_SIZE = 10**8


def option(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    shown: str | None = None,
    or_factory: bool = False,
) -> Any:
    """Declare a field of `Options`. `shown` describes a default of None in the help."""
    limits = {"at_least": at_least, "above": above, "below": below, "at_most": at_most}
    return field(
        default=default, metadata={"help": help, "shown": shown, "or_factory": or_factory, **limits}
    )


def internal(default: Any) -> Any:
    """Declare a field that Abreast fills in, and that users can't set."""
    return option(default, help="")


def redefault(group: type["Options"], name: str, default: Any, shown: str | None = None) -> Any:
    """Declare an inherited option again, with another default."""
    inherited = next(declared for declared in fields(group) if declared.name == name)
    return field(default=default, metadata={**inherited.metadata, "shown": shown})


@dataclass(frozen=True)
class Options:
    """A group of options, which checks and converts its values when it is built."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            self._set(declared.name, _checked(declared, getattr(self, declared.name)))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def take_from(cls, given: Mapping[str, Any]) -> Self:
        """Build the group from those of the given options that belong to it."""
        return cls(**{f.name: given[f.name] for f in fields(cls) if f.name in given})


def settable(group: type[Options]) -> list[Field[Any]]:
    return [declared for declared in fields(group) if declared.metadata["help"]]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(declared: Field[Any]) -> Any:
    """A field's type, without the None that stands for "choose for me"."""
    if get_origin(declared.type) in (Union, UnionType):
        return next(kind for kind in get_args(declared.type) if kind is not NoneType)
    return declared.type


def paths_among(group: type[Options]) -> tuple[str, ...]:
    """The options that name a file or a folder."""
    return tuple(declared.name for declared in fields(group) if value_type(declared) is FilePath)


def without_paths(options: Options) -> dict[str, Any]:
    """Those that mean the same on any machine."""
    return {n: v for n, v in asdict(options).items() if n not in paths_among(type(options))}


def collect(
    groups: Iterable[type[Options]], keywords: Mapping[str, Any], config: Path | None = None
) -> dict[str, Any]:
    """The options that the user set, checked one by one. Keywords override the config file."""
    known = {declared.name: declared for group in groups for declared in settable(group)}
    for name, value in keywords.items():
        if name not in known and value is not None:
            raise InputError(_unknown(name, known))
    given = {name: _checked(known[name], v) for name, v in keywords.items() if v is not None}
    return (_read_config(config, known) if config else {}) | given


def _read_config(path: Path, known: Mapping[str, Field[Any]]) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.\nGive --config a TOML file.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path}: {error}.\nWrite one option a line, such as: lr = 0.01 or optimizer = "sgd"'
        ) from None
    given: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        try:
            if isinstance(value, dict):
                raise InputError(f"options don't go in sections.\nRemove the [{key}] line.")
            if name in ("out", "config", "quiet"):
                raise InputError(f"{key} can't be set in a file.\nPass {flag(name)} instead.")
            if name not in known:
                raise InputError(_unknown(key, known))
            if name in given:
                raise InputError(f"{flag(name)} is set twice.\nRemove one of the two.")
            if value_type(known[name]) is FilePath and isinstance(value, str):
                value = path.parent / Path(value).expanduser()
            given[name] = _checked(known[name], value)
        except InputError as error:
            raise InputError(f"{path}{_line_of(key, text)}: {error}") from None
    return given


def _line_of(key: str, text: str) -> str:
    found = re.search(rf"""^[ \t\["']*{re.escape(key)}["' \t]*[=.\]]""", text, re.MULTILINE)
    return f", line {len(text[: found.end()].splitlines())}" if found else ""


def _unknown(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1)
    hint = f'Did you mean "{close[0]}"?' if close else f"The options are: {', '.join(known)}."
    return f'unknown option "{name}".\n{hint}'


def _checked(declared: Field[Any], value: Any) -> Any:
    if value is None and declared.default is None:
        return None
    if declared.metadata["or_factory"] and (callable(value) or ":" in str(value)):
        return Factory.of(value)
    try:
        value = _converted(value_type(declared), value)
        _check_range(value, declared.metadata)
    except ValueError as error:
        wanted = f"{error}" + ", or MODULE:FACTORY" * declared.metadata["or_factory"]
        raise InputError(
            f"{flag(declared.name)} must be {wanted}, not {reprlib.repr(value)}."
        ) from None
    return value


def _converted(kind: Any, value: Any) -> Any:
    """`value` as a `kind`, or a ValueError that says what was wanted."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if get_origin(kind) is Literal:
        spellings = {choice.replace("-", ""): choice for choice in get_args(kind)}
        if isinstance(value, str) and (plain := re.sub("[-_]", "", value.lower())) in spellings:
            return spellings[plain]
        raise ValueError(f"one of {', '.join(get_args(kind))}")
    if kind == tuple[int, ...]:
        return _whole_numbers(value)
    if kind == tuple[str, ...]:
        value = value.tolist() if hasattr(value, "tolist") else value
        is_several = isinstance(value, Iterable) and not isinstance(value, str)
        return tuple(_converted(str, part) for part in (value if is_several else [value]))
    if kind is Size:
        return _size(str(value))
    if kind is FilePath and isinstance(value, str | os.PathLike):
        return str(Path(value).expanduser().resolve())
    if kind is bool and isinstance(value, bool):
        return value
    if kind is int and is_number and math.isfinite(value) and value == int(value):
        return int(value)
    if kind is float and is_number and math.isfinite(value):
        return float(value)
    if kind is str and (isinstance(value, str | os.PathLike) or is_number):
        return str(value)
    wanted = {
        FilePath: "a path",
        bool: "true or false",
        int: "a whole number",
        float: "a number",
        str: "a string or a number",
    }
    raise ValueError(wanted[kind])


def _whole_numbers(value: Any) -> tuple[int, ...]:
    try:
        if isinstance(value, str):
            return tuple(int(part) for part in re.split("[,x]", value))
        parts = value if isinstance(value, Iterable) else [value]
        return tuple(_converted(int, part) for part in parts)
    except ValueError:
        raise ValueError("whole numbers separated by commas") from None


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    unit = found and (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if not found or (size := int(float(found[1]) * (unit or 1))) < SMALLEST_SIZE:
        raise ValueError("a size of at least 100MB, such as 2GB")
    return size


def _check_range(value: Any, limits: Mapping[str, Any]) -> None:
    if limits["at_least"] is not None and value < limits["at_least"]:
        raise ValueError(f"at least {limits['at_least']}")
    if limits["above"] is not None and value <= limits["above"]:
        raise ValueError(f"above {limits['above']}")
    if limits["below"] is not None and value >= limits["below"]:
        raise ValueError(f"below {limits['below']}")
    if limits["at_most"] is not None and value > limits["at_most"]:
        raise ValueError(f"at most {limits['at_most']}")
