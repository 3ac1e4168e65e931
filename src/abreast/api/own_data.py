"""The data that a run was trained on: what the run records of it, and finding it again."""

from pathlib import Path
from typing import Any

from abreast import files
from abreast.data.catalogue import located
from abreast.data.store import Store
from abreast.data.tables import listed
from abreast.errors import InputError
from abreast.options import paths_among
from abreast.progress import Progress
from abreast.tasks.kind import Given, Kind
from abreast.tasks.preparing import cached_folder, store_for

MOST_FILES_RECORDED = 20
Record = dict[str, Any]


def record(store: Store, data: Path) -> Record:
    stamps = store.source["files"]
    return {
        "location": str(data.resolve()),
        "files": [stamp[:3] for stamp in stamps] if len(stamps) <= MOST_FILES_RECORDED else [],
        "fingerprint": store.fingerprint,
        "reading": store.reading,
        "facts": store.facts,
    }


def location(recorded: Record, run: Path) -> Path:
    if recorded["location"] is None:
        raise InputError(
            f"{run}: was imported, so it has no data.\n"
            "Name some after it, or to train it pass its cfg and weights to train."
        )
    return Path(recorded["location"])


def find(
    kind: Kind, recorded: Record, run: Path, progress: Progress, moved: Path | None, given: Given
) -> tuple[Store, Record]:
    """The very same data, where it was or has `moved` to, and its record now."""
    own, reading = location(recorded, run), recorded["reading"]
    place = data = moved or own
    if moved and Store.is_at(moved):
        reading = {}
    elif moved:  # files that were named apart have moved too, unless they are still there
        gone = [
            n for n in paths_among(kind.reading) if reading[n] and not Path(reading[n]).exists()
        ]
        reading = {n: value for n, value in reading.items() if n not in [*gone, kind.data_option]}
    elif not own.exists() and own.parent == files.cache_folder("downloads").resolve():
        data = located(kind.name, Path(own.name), progress)
    elif not own.exists():
        data = cached_folder(kind, own, kind.reading.take_from(reading))
        if not data.exists():
            raise InputError(
                f"{own}: the data that {run} was trained on is no longer there.\n"
                "Give its new place after the run's."
            )
    store = store_for(kind, data, reading | dict(given), progress)
    if store.fingerprint == recorded["fingerprint"]:
        return store, recorded | {"location": str(place.resolve()), "reading": store.reading}
    if place.resolve() != own:
        raise InputError(
            f"{place}: isn't the data that {run} was trained on.\nGive a copy of {own}."
        )
    changed = [s[0] for s in recorded["files"] if s not in record(store, data)["files"]]
    where = f" (see {listed(changed)})" if changed else ""
    raise InputError(
        f"{own}: has changed since {run} was trained on it{where}.\n"
        "Restore it. To evaluate or predict with it as it is now, name it after the run."
    )
