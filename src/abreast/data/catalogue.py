"""The Open Graph Benchmark's data sets by name: found on disk, or else downloaded."""

import os
import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from abreast import files
from abreast.data.download import Unreachable, download, require_room
from abreast.errors import InputError, RunError
from abreast.progress import Progress

OGB_URL = "https://snap.stanford.edu/ogb/data/"
MOLECULES = "hiv pcba muv bace bbbp sider tox21 clintox toxcast chembl esol freesolv"
ARCHIVES = {
    "nodes": {
        "ogbn-arxiv": "nodeproppred/arxiv.zip",
        "ogbn-products": "nodeproppred/products.zip",
        "ogbn-papers100M": "nodeproppred/papers100M-bin.zip",
    },
    "graphs": {
        **{f"ogbg-mol{s}": f"graphproppred/csv_mol_download/{s}.zip" for s in MOLECULES.split()},
        "ogbg-mollipo": "graphproppred/csv_mol_download/lipophilicity.zip",
    },
}
USUAL_ROOTS = (".", "dataset", "data")  # where scripts have the ogb package keep its folders


def located(task: str, data: Path, progress: Progress) -> Path:
    """`data`, unless it isn't there and is a data set's name, alone or after the ogb root."""
    wanted = data.name.lower().replace("_", "-")
    if data.exists() or not wanted.startswith(("ogbn-", "ogbg-")):
        return data
    is_bare, archives = len(data.parts) == 1, ARCHIVES.get(task, {})
    name = next((name for name in archives if name.lower() == wanted), None)
    if name is None and is_bare:
        raise InputError(
            f"{data}: no such file or folder, and no data set that {task} can download.\n"
            f"Check the path, or choose among: {', '.join(archives) or 'none'}."
        )
    if name is None:
        return data
    folder = name.replace("-", "_")
    for root in USUAL_ROOTS if is_bare else [data.parent]:
        for ending in ("", "_pyg", "_dgl"):
            if (found := Path(root, folder + ending)).joinpath("split").is_dir():
                progress.note(f"Using {name} in {found}")
                return found
    return _cached(archives[name], folder, progress) if is_bare else data


def _cached(address: str, name: str, progress: Progress) -> Path:
    root = files.cache_folder("downloads")
    folder, archive = root / name, root / PurePosixPath(address).name
    with files.locked(folder, progress):
        if folder.is_dir():
            return folder
        if is_ours := not archive.exists():
            _download(address, archive, progress)
        try:
            with files.replacing_folder(folder) as partial:
                _unpack(archive, partial, progress)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            if not is_ours:
                raise InputError(
                    f"{archive}: is damaged ({error}).\nDelete or replace it."
                ) from None
            archive.unlink()
            raise RunError(
                f"The download of {archive.name} was damaged ({error}), and is deleted.\n"
                "Try again, or set ABREAST_OGB_URL to another mirror."
            ) from None
        if is_ours:
            archive.unlink()
    return folder


def _download(address: str, archive: Path, progress: Progress) -> None:
    base = os.environ.get("ABREAST_OGB_URL") or OGB_URL
    if not base.startswith(("http://", "https://")):
        raise InputError(f"ABREAST_OGB_URL is {base!r}.\nSet it to an address such as {OGB_URL}")
    url = f"{base.rstrip('/')}/{address}"
    progress.note(f"Downloading {url}")
    try:
        download(url, archive, 2, progress)  # the files inside are compressed already
    except Unreachable as error:
        raise RunError(
            f"{url}: can't be downloaded ({error}).\nTry again, which goes on from what has "
            f"arrived; or set ABREAST_OGB_URL to a mirror; or save the file as {archive}"
        ) from None


def _unpack(path: Path, folder: Path, progress: Progress) -> None:
    """Without the archive's top folder. Reading a member checks its CRC."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        for member in members:
            name = PurePosixPath(member.filename)
            if name.is_absolute() or ".." in name.parts or stat.S_ISLNK(member.external_attr >> 16):
                raise zipfile.BadZipFile(f"{member.filename!r} leads outside its folder")
        members = [
            m for m in members if "/" in m.filename and not m.filename.startswith("__MACOSX")
        ]
        require_room(folder, sum(member.file_size for member in members), f"unpacking {path.name}")
        for done, member in enumerate(members, 1):
            target = folder.joinpath(*PurePosixPath(member.filename).parts[1:])
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file, 2**20)
            progress.advance("Unpacking", done, len(members))
    if not ((folder / "raw").is_dir() and (folder / "split").is_dir()):
        raise zipfile.BadZipFile("it lacks raw/ or split/")
