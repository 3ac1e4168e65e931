"""Data sets by name, from a server of the tests' own on loopback."""

import http.server
import io
import shutil
import threading
import zipfile
from types import SimpleNamespace

import pytest

import abreast
from abreast import InputError, RunError
from abreast.data import download
from abreast.data.catalogue import located
from abreast.progress import Progress
from tests.graphs import awkward_graph, save_ogb


class Mirror(http.server.BaseHTTPRequestHandler):
    """Each request takes the next of the server's `faults`, and works once those run out."""

    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.requests.append((self.path, wanted))
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
            return
        is_same = self.headers.get("If-Range", server.tag) == server.tag
        start = int(wanted[6:-1]) if wanted and is_same and fault != "ignores ranges" else 0
        body, size = server.content[start:], len(server.content)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", server.tag)
        self.end_headers()
        self.wfile.write(body[:1000] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def files(tmp_path):
    return files_in(save_ogb(tmp_path / "original", awkward_graph()))


@pytest.fixture
def server(files, tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.content = zipped({f"arxiv/{name}": data for name, data in files.items()})
        server.requests, server.faults, server.tag = [], [], '"first"'
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("ABREAST_OGB_URL", f"http://127.0.0.1:{server.server_port}/ogb")
        monkeypatch.setenv("ABREAST_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(download, "PAUSES", (0, 0))
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def fetch(name="ogbn-arxiv", task="nodes"):
    return located(task, abreast.files.as_path(name), Progress())


def test_a_name_is_downloaded_once_and_trained_on(server, files):
    run = abreast.train("nodes", "ogbn-arxiv", out="run", max_steps=1)
    assert run.evaluate()["score"] == run.summary["test"]
    assert files_in(fetch()) == files
    assert server.requests == [("/ogb/nodeproppred/arxiv.zip", None)]
    shutil.rmtree("cache")
    assert run.evaluate()["score"] == run.summary["test"]


@pytest.mark.parametrize(
    ("task", "name", "address"),
    [
        ("nodes", "ogbn-papers100m", "nodeproppred/papers100M-bin.zip"),
        ("graphs", "ogbg-molhiv", "graphproppred/csv_mol_download/hiv.zip"),
        ("graphs", "ogbg_mollipo", "graphproppred/csv_mol_download/lipophilicity.zip"),
    ],
)
def test_names_lead_to_ogbs_addresses(server, task, name, address):
    fetch(name, task)
    assert server.requests == [(f"/ogb/{address}", None)]


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["cut"] * 4, [None, "bytes=1000-", "bytes=2000-", "bytes=3000-", "bytes=4000-"]),
        (["cut", "ignores ranges"], [None, "bytes=1000-"]),
        ([503, "cut", 416], [None, None, "bytes=1000-", None]),
    ],
)
def test_a_download_survives_faults(server, files, faults, ranges):
    server.faults = faults
    assert files_in(fetch()) == files
    assert [wanted for _, wanted in server.requests] == ranges


@pytest.mark.parametrize("changes", [False, True])
def test_a_later_command_goes_on_unless_the_file_has_changed(server, files, changes):
    server.faults = ["cut", 500, 500]
    with pytest.raises(RunError, match=r"answered 500.*\nTry again, which goes on"):
        fetch()
    if changes:
        files = {"README": b"new"} | files
        server.tag, server.content = '"second"', zipped({f"a/{n}": d for n, d in files.items()})
    assert files_in(fetch()) == files
    assert server.requests[-1][1] == "bytes=1000-"


def test_a_missing_file_is_not_retried_and_can_be_put_in_place(server, files, tmp_path):
    server.faults = [404]
    with pytest.raises(RunError, match="answered 404") as error:
        fetch()
    place = tmp_path / str(error.value).split("save the file as ")[1]
    place.write_bytes(server.content)
    assert files_in(fetch()) == files
    assert len(server.requests) == 1
    assert place.exists()


def test_without_a_connection_the_message_says_where_to_put_the_file(server):
    server.socket.close()
    with pytest.raises(RunError, match=r"save the file as .*/cache/downloads/arxiv\.zip"):
        fetch()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content.replace(b"\x1f\x8b\x08", b"\x1f\x8b?", 1),
        lambda content: b"<html>Sign in to this network</html>",
        lambda content: zipped({"arxiv/../../../escaped": b"x"}),
        lambda content: zipped({"arxiv/README": b"x"}),
    ],
    ids=["changed byte", "no archive", "leads outside", "no data"],
)
def test_a_bad_archive_leaves_nothing_and_the_next_try_works(server, files, spoil, tmp_path):
    sound, server.content = server.content, spoil(server.content)
    with pytest.raises(RunError, match="was damaged"):
        fetch()
    assert [*(tmp_path / "cache/downloads").iterdir(), *tmp_path.rglob("escaped")] == []
    server.content = sound
    assert files_in(fetch()) == files


def test_free_disk_is_checked_before_anything_is_written(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(server.content)))
    with pytest.raises(InputError, match="would take"):
        fetch()
    assert not any(files_in(tmp_path / "cache/downloads").values())


@pytest.mark.parametrize(
    ("folder", "name"), [("dataset/ogbn_arxiv", "ogbn-arxiv"), ("r/ogbn_arxiv", "r/ogbn-arxiv")]
)
def test_a_folder_that_the_ogb_package_left_is_used(server, tmp_path, folder, name):
    save_ogb(tmp_path / folder, awkward_graph())
    assert fetch(name).resolve() == tmp_path / folder
    assert server.requests == []


def test_an_unknown_name_gets_the_known_ones(server):
    with pytest.raises(InputError, match="choose among: ogbn-arxiv, ogbn-products"):
        fetch("ogbn-mag")
