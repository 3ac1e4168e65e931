import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes

import abreast
from abreast import InputError
from abreast.data.store import HEADER_BYTES, HUGE_PAGE, ArrayWriter, Store, StoreWriter
from abreast.nn.gcn import Gcn
from abreast.progress import Lines
from abreast.tasks.nodes import graph as graphs
from tests.graphs import awkward_graph, node_store, save_npy, save_npz, save_ogb


@pytest.fixture
def data(tmp_path):
    return save_npz(tmp_path, awkward_graph())


@pytest.fixture
def folder(data, tmp_path):
    return abreast.prepare("nodes", data, out=tmp_path / "store")


def test_a_store_is_plain_arrays_mapped_read_only(folder):
    assert np.array_equal(np.load(folder / "features.npy"), awkward_graph()["x"])
    assert not Store.open(folder).array("features").flags.writeable


def test_the_fingerprint_follows_the_content_and_not_the_layout(data, tmp_path):
    graph = awkward_graph()
    sources = [data, save_npy(tmp_path / "npy", graph), save_ogb(tmp_path / "ogb", graph)]
    graph["x"][5, 5] += 1
    prints = [node_store(s).fingerprint for s in [*sources, save_npz(tmp_path, graph, "other")]]
    assert prints[0] == prints[1] == prints[2] != prints[3]


def test_the_cached_store_is_reused_until_its_source_changes(data, tmp_path):
    first = node_store(data)
    written = (first.folder / "manifest.json").stat().st_mtime_ns
    assert (node_store(data).folder / "manifest.json").stat().st_mtime_ns == written
    times = data.stat()
    save_npz(tmp_path, awkward_graph(seed=1))
    os.utime(data, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert np.array_equal(node_store(data).array("features"), awkward_graph(seed=1)["x"])
    assert list(tmp_path.iterdir()) == [data]


def test_a_failed_conversion_leaves_nothing(tmp_path):
    data = save_npz(tmp_path, awkward_graph() | {"edge_index": np.array([[0], [999]])})
    with pytest.raises(InputError):
        abreast.prepare("nodes", data, out=tmp_path / "store")
    assert list(tmp_path.iterdir()) == [data]


def test_prepare_never_overwrites(data, folder, tmp_path):
    assert abreast.prepare("nodes", data, out=folder) == folder
    for taken, options in [(folder, {"directed": True}), (tmp_path, {}), (data, {})]:
        with pytest.raises(InputError, match="already exists"):
            abreast.prepare("nodes", data, out=taken, **options)


def test_a_store_refuses_options_that_it_was_not_prepared_with(folder):
    with pytest.raises(InputError, match="another setting of --directed"):
        node_store(folder, directed=True)


def test_a_truncated_array_is_noticed(folder):
    os.truncate(folder / "neighbors.npy", 200)
    with pytest.raises(InputError, match=r"neighbors\.npy: can't be read"):
        Store.open(folder)


def test_a_newer_format_is_refused(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(InputError, match="format 2 by a newer Abreast"):
        Store.open(folder)


@given(
    arrays(
        scalar_dtypes().filter(lambda d: d.kind in "biuf"), array_shapes(max_dims=2, min_side=0)
    ),
    st.lists(st.text()),
    st.integers(0, 5),
)
def test_arrays_and_text_come_back_as_they_were_written(tmp_path_factory, array, texts, cut):
    writer = StoreWriter(tmp_path_factory.mktemp("store"), memory=10**8)
    writer.write("array", array.dtype, [array[:cut], array[cut:]])
    column = writer.text("text")
    column.append(texts[:cut])
    column.append(pa.array(texts, pa.string())[cut:])
    writer.finish("task", {"facts": texts}, {}, {})
    store = Store.open(writer.folder)
    for found in store.array("array"), np.load(writer.folder / "array.npy"):
        assert (found.dtype, found.shape, found.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )
    assert store.text("text", slice(0, len(texts))) == store.facts["facts"] == texts


@pytest.mark.parametrize("reads_back", [False, True])
def test_writes_end_on_huge_pages_and_lose_nothing(tmp_path, reads_back):
    sizes = [HUGE_PAGE - HEADER_BYTES, 0, 1, HUGE_PAGE - 2, 1, 3 * HUGE_PAGE + 5, HUGE_PAGE, 7]
    whole = np.random.default_rng(0).integers(256, size=sum(sizes), dtype=np.uint8)
    writer, written = ArrayWriter(tmp_path / "array.npy", np.uint8), 0
    for size in sizes:
        writer.append(whole[written : written + size])
        written += size
        if reads_back:
            assert np.array_equal(writer.read_back(), whole[:written])
        else:
            assert writer.path.stat().st_size == (HEADER_BYTES + written) // HUGE_PAGE * HUGE_PAGE
    writer.finish()
    assert np.array_equal(np.load(writer.path), whole)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages"
)
@pytest.mark.parametrize(("memory", "asks"), [(2**30, True), (1000, False)])
def test_only_a_graph_that_fits_in_memory_asks_for_huge_pages(folder, monkeypatch, memory, asks):
    monkeypatch.setattr(graphs, "available_memory", lambda: memory)
    graph = graphs.Graph.mapped(Store.open(folder), Gcn, torch.float32, feeds_gpu=False)
    start = f"{graph.features.data_ptr() - HEADER_BYTES:x}-"
    mapping = Path("/proc/self/smaps").read_text().split(f"\n{start}")[1]
    assert ("hg" in mapping.split("VmFlags:")[1].splitlines()[0].split()) == asks


# It stops, holding its lock, once the features are written.
STALLING = """
import sys, abreast
from abreast.tasks.nodes import converting
write = converting.write_topology
converting.write_topology = lambda *given: (print(flush=True), input(), write(*given))[-1]
abreast.prepare("nodes", sys.argv[1], out=sys.argv[2], quiet=True)
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_second_job_waits_for_the_first_and_takes_over_if_that_is_killed(
    data, tmp_path, is_killed, monkeypatch
):
    out, notes = tmp_path / "out" / "store", []
    command = [sys.executable, "-c", STALLING, data, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        assert [path.suffix for path in out.parent.iterdir()] == [".partial"]

        def note(self, text):
            notes.append(text.split()[0])
            if notes == ["Waiting"]:
                first.kill() if is_killed else first.communicate(b"\n")

        monkeypatch.setattr(Lines, "note", note)
        abreast.prepare("nodes", data, out=out)
    assert notes[:2] == ["Waiting", "Preparing" if is_killed else str(out)]
    assert list(out.parent.iterdir()) == [out]
    assert Store.open(out).fingerprint == node_store(data).fingerprint
