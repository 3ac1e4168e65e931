"""The lines of a text file, however it was compressed, encoded and ended."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from abreast.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
LONGEST_LINE = 16_000_000  # characters
SPREADSHEET_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def text_lines(path: Path) -> Iterator[str]:
    """Each line, ending in a line feed. Text is UTF-8, UTF-16 or, failing those, Windows-1252."""
    try:
        with path.open("rb") as file:
            content: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP_MAGIC else file
            encoding = _encoding(content.peek(4)[:4], path)
            with io.TextIOWrapper(content, encoding, errors="surrogateescape") as text:
                for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
                    if len(line) == LONGEST_LINE:
                        raise InputError(
                            f"{path}, line {number}: is over the limit of {LONGEST_LINE:,} "
                            "characters.\nCheck that this is a text file, and its line ends."
                        )
                    yield line if line.isascii() else _repaired(line)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    reason = " ".join(str(error).split())[:120]
    return InputError(f"{path}: can't be read ({reason!r}).\nCopy or save it again.")


def _encoding(start: bytes, path: Path) -> str:
    if start in SPREADSHEET_MAGICS:
        raise InputError(f"{path}: is a spreadsheet or an archive.\nSave the table as CSV.")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if 0 in start[:2]:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def _repaired(line: str) -> str:
    try:
        line.encode()
    except UnicodeEncodeError:
        return line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
    return line
