"""The two ways in which a command fails."""


class InputError(ValueError):
    """Data or options that can't be used. The message says where, what, and what to do."""


class RunError(RuntimeError):
    """A job that started and could not finish."""


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def more_like_it(total: int) -> str:
    """The aside that follows the first of `total` problems of one kind."""
    return f" ({total - 1:,} more like it)" if total > 1 else ""


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"
