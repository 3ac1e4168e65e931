"""The two ways in which a command fails."""

from collections.abc import Mapping


class InputError(ValueError):
    """Data or options that can't be used. The message says where, what, and what to do."""


class RunError(RuntimeError):
    """A job that started and could not finish."""


class Diverged(RunError):
    """Numbers stopped being finite, as they would again."""


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def more_like_it(total: int) -> str:
    """The aside that follows the first of `total` problems of one kind."""
    return f" ({total - 1:,} more like it)" if total > 1 else ""


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"


def first_difference(one: Mapping[str, object], other: Mapping[str, object]) -> str:
    """The name and values of an entry that both have and that differs, or ""."""
    for name in (name for name in one if name in other and one[name] != other[name]):
        return f"{name} ({one[name]!s:.40} and {other[name]!s:.40})"
    return ""
