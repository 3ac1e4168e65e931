"""From the data that a user names to a store, converting it only when it is new or has changed."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from abreast import files
from abreast.data.catalogue import located
from abreast.data.reading import Reading
from abreast.data.store import FORMAT_VERSION, Store, StoreWriter
from abreast.errors import InputError, RunError
from abreast.options import flag
from abreast.progress import Progress
from abreast.tasks.kind import Kind


def path_of(kind: Kind, data: Any, given: Mapping[str, Any], progress: Progress) -> Path | None:
    """Where the data is that a user gave as a path, a name, Python objects or an option, if any."""
    if data is None:
        named = given.get(kind.data_option or "")
        return Path(named) if named else None
    if kind.save_objects and not isinstance(data, str | os.PathLike):
        return kind.save_objects(data)
    return located(kind.name, files.as_path(data), progress)


def store_for(kind: Kind, data: Path, given: Mapping[str, Any], progress: Progress) -> Store:
    """`data` itself if it is a store, else its store in the cache."""
    if Store.is_at(data):
        return _checked(Store.open(data), kind, given)
    reading = kind.reading.take_from(given)
    source, folder = _stamp(kind, data, reading), cached_folder(kind, data, reading)
    with files.locked(folder, progress):
        if store := _current(folder, source, reading):
            return store
        shutil.rmtree(folder, ignore_errors=True)
        return _convert(kind, data, reading, source, folder, progress)


def prepare_at(kind: Kind, data: Path, reading: Reading, folder: Path, progress: Progress) -> Store:
    """Convert `data` into `folder`, unless that is its store already."""
    if Store.is_at(data):
        raise InputError(f"{data}: is a store already.\nTrain on it, or copy it.")
    source = _stamp(kind, data, reading)
    with files.locked(folder, progress):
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


def cached_folder(kind: Kind, data: Path, reading: Reading) -> Path:
    identity = json.dumps([FORMAT_VERSION, str(data.resolve()), reading.identity()], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return files.cache_folder("stores") / f"{kind.name}-{digest[:16]}"


def _stamp(kind: Kind, data: Path, reading: Reading) -> dict[str, Any]:
    """What changes when the data does, without reading it."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder.\nCheck the path to the data.")
    stats = [(path.name, path.stat()) for path in kind.source_files(data, reading)]
    # A copy that keeps the modification time still has a new change time.
    stamps = [[name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for name, stat in stats]
    return {"location": str(data.resolve()), "files": stamps}


def _current(folder: Path, source: dict[str, Any], reading: Reading) -> Store | None:
    try:
        store = Store.open(folder)
    except InputError:
        return None
    return store if (store.source, store.reading) == (source, reading.identity()) else None


def _convert(
    kind: Kind,
    data: Path,
    reading: Reading,
    source: dict[str, Any],
    folder: Path,
    progress: Progress,
) -> Store:
    progress.note(f"Preparing {data}")
    try:
        with files.replacing_folder(folder) as partial:
            writer = StoreWriter(partial, reading.memory_limit)
            facts = kind.convert(data, reading, writer, progress)
            writer.finish(kind.name, facts, reading.identity(), source)
    except OSError as error:
        if error.errno not in files.NO_ROOM:
            raise
        raise RunError(
            f"{folder.parent}: has no room for the store of {data}.\nFree some space, or choose a "
            "larger disk with ABREAST_CACHE or `abreast prepare --out`."
        ) from None
    return Store.open(folder)


def _checked(store: Store, kind: Kind, given: Mapping[str, Any]) -> Store:
    if store.task != kind.name:
        raise InputError(
            f"{store.folder}: is a store for {store.task}, not {kind.name}.\n"
            f"Use it with `abreast train {store.task}`."
        )
    for name, wanted in kind.reading.take_from(given).identity().items():
        if name in given and wanted != store.reading.get(name):
            raise InputError(
                f"{store.folder}: was prepared with another setting of {flag(name)} "
                f"({store.reading.get(name) or 'the default'}).\nLeave it out, or prepare it again."
            )
    return store
