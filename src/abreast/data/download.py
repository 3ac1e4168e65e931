"""Downloading a file over HTTP, with retries that go on from where the last one stopped."""

import http.client
import re
import shutil
import time
import urllib.error
import urllib.request
from pathlib import Path

from abreast.errors import InputError, gigabytes
from abreast.progress import Progress

PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds before each retry. Progress starts them afresh.
TIMEOUT_SECONDS = 60
BYTES_PER_READ = 2**20


class Unreachable(Exception):
    """The server didn't give the whole file."""


def download(url: str, path: Path, room_per_byte: float, progress: Progress) -> None:
    """Until it is whole, the file is `path.part`, and a later call goes on with that."""
    part, version = (path.with_name(f"{path.name}.{end}") for end in ("part", "version"))
    part.touch()
    pauses, furthest = list(PAUSES), part.stat().st_size
    while True:
        try:
            _fetch(url, part, version, room_per_byte, progress)
            break
        except urllib.error.HTTPError as error:
            problem = f"the server answered {error.code} {error.reason}"
            if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                part.write_bytes(b"")
            elif error.code < 500 and error.code not in (408, 429):
                pauses = []
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            problem = str(getattr(error, "reason", error))
        if part.stat().st_size > furthest:
            pauses, furthest = list(PAUSES), part.stat().st_size
        if not pauses:
            raise Unreachable(problem)
        progress.note(f"The download failed ({problem}). Trying again")
        time.sleep(pauses.pop(0))
    part.replace(path)
    version.unlink(missing_ok=True)


def _fetch(url: str, part: Path, version: Path, room_per_byte: float, progress: Progress) -> None:
    have, request = part.stat().st_size, urllib.request.Request(url)
    if have:
        request.add_header("Range", f"bytes={have}-")
    if have and version.exists() and (known := version.read_text()):
        request.add_header("If-Range", known)  # a file that has changed is then sent whole
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        stretch = re.match(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if response.status == http.HTTPStatus.PARTIAL_CONTENT and stretch:
            have, total = min(have, int(stretch[1])), int(stretch[2])
        else:
            have, total = 0, response.length or 0
        require_room(part.parent, int(total * room_per_byte) - have, f"{url} and its content")
        tag = response.headers.get("ETag", "W/")
        version.write_text(response.headers.get("Last-Modified", "") if tag[:2] == "W/" else tag)
        with part.open("ab") as file:
            file.truncate(have)
            while block := response.read1(BYTES_PER_READ):
                have += file.write(block)
                progress.advance("Downloading (kB)", have // 1000, total // 1000)
    if have < total:
        raise ConnectionError(f"the connection closed after {have:,} of {total:,} bytes")


def require_room(folder: Path, size: int, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise InputError(
            f"{folder}: has {gigabytes(free)} free, but {what} would take {gigabytes(size)}.\n"
            "Free some space, or set ABREAST_CACHE to a folder on a larger disk."
        )
