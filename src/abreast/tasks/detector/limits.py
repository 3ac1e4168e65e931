"""Sizes far above those of real files, which are refused before they are parsed."""

from pathlib import Path

MOST_ANNOTATION_BYTES = 16_000_000
MOST_CFG_BYTES = MOST_NAMES_BYTES = 1_000_000


def excess(path: Path, most_bytes: int, what: str) -> str | None:
    """The problem with a file that is too large to be `what`, without naming the file."""
    if path.is_file() and (size := path.stat().st_size) > most_bytes:
        return f"has {size:,} bytes, but {what} may have at most {most_bytes // 10**6} MB"
    return None
