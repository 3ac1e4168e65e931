"""Writing files so that nobody sees half of one, and reading back versioned ones."""

import errno
import glob
import hashlib
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from abreast.errors import InputError
from abreast.progress import Progress

AnyPath = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_path(given: AnyPath) -> Path:
    """A path from the API's caller, where no shell has expanded `~`."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"Expected a path, not a {type(given).__name__}.\nSave it to a file first."
        )
    return Path(given).expanduser()


def cache_folder(name: str) -> Path:
    """A folder under `ABREAST_CACHE`, or else under the user's cache folder."""
    root = os.environ.get("ABREAST_CACHE") or platformdirs.user_cache_dir("abreast")
    folder = Path(root).expanduser().absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: can't create the cache ({error.strerror}).\n"
            "Set ABREAST_CACHE to a folder that you can write to."
        ) from None
    return folder


def make_folder(folder: Path) -> None:
    """Create a folder that `--out` calls for, with its parents."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder}: can't create this folder ({error.strerror}).\nChoose another --out."
        ) from None


@contextmanager
def locked(folder: Path, progress: Progress) -> Iterator[None]:
    """Be the only job that makes this folder. The system frees the lock of a job that dies."""
    name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    lock = filelock.FileLock(cache_folder("locks") / name)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.note(f"Waiting for another job that is making {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_vacant(path: Path) -> bool:
    """Whether nothing is at `path`, or only an empty folder."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def free_name(path: Path) -> Path:
    """`path`, or if that is taken the first free one with -2, -3 and so on."""
    stem, suffix = (path.stem, path.suffix) if path.is_file() else (path.name, "")
    others = (path.with_name(f"{stem}-{number}{suffix}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], others) if not each.exists())


def partial_name(path: Path) -> Path:
    """A hidden, unique name beside `path`, to write under until the result is whole."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def flush(path: Path) -> None:
    """Wait until what was written to it is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only if the block succeeds."""
    partial = partial_name(path)
    try:
        yield partial
        flush(partial)
        partial.replace(path)
        with suppress(OSError):  # some file systems can't do this for a folder
            flush(path.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Like `replacing`, for a folder. The caller holds a lock, so other partial ones are stale."""
    for stale in folder.parent.glob(f".{glob.escape(folder.name)}.{'?' * 8}.partial"):
        shutil.rmtree(stale, ignore_errors=True)
    partial = partial_name(folder)
    partial.mkdir()
    try:
        yield partial
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def reserve(path: Path, size: int) -> None:
    """Make a file of `size` bytes for mapping. A full disk fails here, not as a bus error later."""
    with path.open("wb") as file:
        file.truncate(size)
        if size and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object that Abreast wrote."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, str(error)) from None
    if not isinstance(content, dict):
        raise damaged(path, "it holds no JSON object")
    return content


def read_versioned(path: Path, newest: int, keys: set[str]) -> dict[str, Any]:
    """Read a JSON object that has these keys and a `format_version` up to `newest`."""
    content = read_json(path)
    version = content.get("format_version")
    if not isinstance(version, int):
        raise damaged(path, "it has no format_version")
    check_version(path, version, newest)
    if missing := keys - content.keys():
        raise damaged(path, f"it lacks {', '.join(sorted(missing))}")
    return content


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path}: written in format {version} by a newer Abreast; this one reads up to "
            f"format {newest}.\nUpgrade Abreast."
        )


def damaged(path: Path, reason: str) -> InputError:
    """The error for a file of Abreast's own that is no longer as it was written."""
    return InputError(
        f"{path}: can't be read ({reason}).\n"
        "Restore it from a copy, or delete its folder and make that again."
    )
