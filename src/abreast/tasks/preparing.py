"""From the data that a user names to a store, converting it only when it is new or has changed."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import filelock

from abreast import files
from abreast.data.store import FORMAT_VERSION, Store, writing_store
from abreast.errors import InputError
from abreast.options import Options, flag
from abreast.progress import Progress
from abreast.tasks.kind import Kind


def store_for(kind: Kind, data: Path, given: Mapping[str, Any], progress: Progress) -> Store:
    """`data` itself if it is a store, else its store in the cache."""
    if Store.is_at(data):
        return _checked(Store.open(data), kind, given)
    reading = kind.reading.take_from(given)
    source, folder = _stamp(kind, data, reading), cached_folder(kind, data, reading)
    with filelock.FileLock(f"{folder}.lock"):
        if store := _current(folder, source, reading):
            return store
        # No other job is at work here, so a partial store was left by one that was killed.
        for outdated in [folder, *folder.parent.glob(f".{folder.name}.*.partial")]:
            shutil.rmtree(outdated, ignore_errors=True)
        return _convert(kind, data, reading, source, folder, progress)


def prepare_at(kind: Kind, data: Path, reading: Options, folder: Path, progress: Progress) -> Store:
    """Convert `data` into `folder`, unless that is its store already."""
    if Store.is_at(data):
        raise InputError(f"{data}: is a store already.\nTrain on it, or copy it.")
    source = _stamp(kind, data, reading)
    if store := _current(folder, source, reading):
        progress.note(f"{folder} is up to date")
        return store
    if not files.is_vacant(folder):
        raise InputError(
            f"{folder}: already exists, and isn't a store of this data as it is now.\n"
            "Choose another --out, or delete it."
        )
    files.make_folder(folder.absolute().parent)
    return _convert(kind, data, reading, source, folder.resolve(), progress)


@contextmanager
def inputs_for(
    kind: Kind, data: Path, given: Mapping[str, Any], progress: Progress
) -> Iterator[Store]:
    """A store to predict from. If it can't serve for training too, it lasts only for the block."""
    if kind.inputs is None or Store.is_at(data):
        yield store_for(kind, data, given, progress)
        return
    kind = replace(kind, source_files=kind.inputs[0], convert=kind.inputs[1])
    reading = kind.reading.take_from(given)
    source = _stamp(kind, data, reading)
    with tempfile.TemporaryDirectory(dir=files.cache_folder("scratch")) as folder:
        yield _convert(kind, data, reading, source, Path(folder, "inputs"), progress)


def cached_folder(kind: Kind, data: Path, reading: Options) -> Path:
    identity = json.dumps([FORMAT_VERSION, str(data.resolve()), asdict(reading)], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return files.cache_folder("stores") / f"{kind.name}-{digest[:16]}"


def _stamp(kind: Kind, data: Path, reading: Options) -> dict[str, Any]:
    """What changes when the data does, without reading it."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder.\nCheck the path to the data.")
    stats = [(path.name, path.stat()) for path in kind.source_files(data, reading)]
    # A copy that keeps the modification time still has a new change time.
    stamps = [[name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for name, stat in stats]
    return {"location": str(data.resolve()), "files": stamps}


def _as_json(reading: Options) -> dict[str, Any]:
    return json.loads(json.dumps(asdict(reading)))


def _current(folder: Path, source: dict[str, Any], reading: Options) -> Store | None:
    try:
        store = Store.open(folder)
    except InputError:
        return None
    return store if (store.source, store.reading) == (source, _as_json(reading)) else None


def _convert(
    kind: Kind,
    data: Path,
    reading: Options,
    source: dict[str, Any],
    folder: Path,
    progress: Progress,
) -> Store:
    progress.note(f"Preparing {data}")
    with writing_store(folder) as writer:
        facts = kind.convert(data, reading, writer, progress)
        writer.finish(kind.name, facts, _as_json(reading), source)
    return Store.open(folder)


def _checked(store: Store, kind: Kind, given: Mapping[str, Any]) -> Store:
    if store.task != kind.name:
        raise InputError(
            f"{store.folder}: is a store for {store.task}, not {kind.name}.\n"
            f"Use it with `abreast train {store.task}`."
        )
    for name, wanted in _as_json(kind.reading.take_from(given)).items():
        if name in given and wanted != store.reading.get(name):
            raise InputError(
                f"{store.folder}: was prepared with another setting of {flag(name)} "
                f"({store.reading.get(name) or 'the default'}).\nLeave it out, or prepare it again."
            )
    return store
