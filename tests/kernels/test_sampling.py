import itertools
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from abreast import keys
from abreast.kernels import cpu, reference
from abreast.kernels.reference.sampling import keep_lowest


def lists(counts):
    """Nodes with large ids, whose neighbours are their own places in the array."""
    counts = torch.tensor(counts, dtype=torch.int64)
    nodes = torch.arange(len(counts)) * 3 + 2**33
    return torch.arange(counts.sum(), dtype=torch.int32), nodes, counts.cumsum(0) - counts, counts


@given(
    st.lists(st.integers(0, 40), max_size=30),
    st.sampled_from([-1, 1, 3, 25]),
    st.integers(0, 2**63 - 1),
)
def test_sampling_equals_the_reference_and_takes_distinct_neighbors(backend, counts, fanout, key):
    _, nodes, starts, _ = arguments = lists(counts)
    offsets, sources = backend.sample(*arguments, fanout, key)
    torch.testing.assert_close((offsets, sources), reference.sample(*arguments, fanout, key))
    for i, count in enumerate(counts):
        own, *chosen = sources[offsets[i] : offsets[i + 1]].tolist()
        assert own == nodes[i]
        assert len(set(chosen)) == len(chosen) == (count if fanout < 0 else min(count, fanout))
        assert set(chosen) <= set(range(starts[i], starts[i] + count))


def sample_places(nodes, degree, fanout, key, backend=cpu):
    zeros = torch.zeros_like(nodes)
    _, sources = backend.sample(torch.arange(degree), nodes, zeros, zeros + degree, fanout, key)
    return sources.view(len(nodes), fanout + 1)[:, 1:]


@pytest.mark.parametrize("varied", ["node", "key"])
def test_every_subset_of_neighbors_is_equally_likely(backend, varied):
    if varied == "node":
        places = sample_places(torch.arange(7000), 7, 3, 1, backend)
    else:
        keys = range(7000 if backend is cpu else 200)  # the interpreter is slow
        places = torch.cat([sample_places(torch.tensor([5]), 7, 3, key, backend) for key in keys])
    seen = Counter(tuple(sorted(row)) for row in places.tolist())
    assert stats.chisquare([seen[s] for s in itertools.combinations(range(7), 3)]).pvalue > 0.001


@pytest.mark.parametrize("fanout", [256, 257])
def test_a_large_fanout_equals_the_reference(backend, fanout):
    arguments = *lists([5000, 0, 257, 3]), fanout, 2**63 - 1
    torch.testing.assert_close(backend.sample(*arguments), reference.sample(*arguments))


def test_every_neighbor_of_a_hub_is_equally_likely(backend):
    places = sample_places(torch.arange(50_000 if backend is cpu else 5000), 10_007, 10, 2, backend)
    assert stats.chisquare(places.flatten().bincount(minlength=10_007)).pvalue > 0.001


def test_samples_depend_neither_on_threads_nor_on_the_other_nodes(use_threads):
    nodes = torch.arange(1000)
    use_threads(1)
    expected = sample_places(nodes, 50, 10, key=3)
    for count in (2, 5):
        use_threads(count)
        assert torch.equal(sample_places(nodes, 50, 10, key=3), expected)
        assert torch.equal(sample_places(nodes[::3].flip(0), 50, 10, key=3), expected[::3].flip(0))


def shared(backend, neighbors, *others):
    if backend is cpu:
        return cpu.sample_shared(neighbors, *others)
    return keep_lowest(*backend.sample(neighbors, *others[:3], -1, 0), *others[3:])


@given(
    st.lists(st.integers(0, 40) | st.just(700), max_size=12),
    st.sampled_from([1, 3, 150]),
    st.integers(0, 2**63 - 1),
)
def test_labor_takes_the_neighbors_with_the_lowest_numbers(backend, counts, fanout, key):
    neighbors, nodes, starts, sizes = lists(counts)
    neighbors = neighbors * 7 % 500  # with repeats, whose numbers tie
    offsets, sources = shared(backend, neighbors, nodes, starts, sizes, fanout, key)
    for i, own in enumerate(neighbors.split(counts) if counts else ()):
        order = (keys.numbers(key, own.numpy()) >> 33).argsort(kind="stable")
        expected = [int(nodes[i]), *own[order[:fanout]].tolist()]
        assert sources[offsets[i] : offsets[i + 1]].tolist() == expected


def test_under_labor_every_subset_of_neighbors_is_equally_likely():
    draws = (cpu.sample_shared(*lists([7]), 3, keys.derive(0, n))[1][1:] for n in range(5000))
    seen = Counter(tuple(sorted(draw.tolist())) for draw in draws)
    assert stats.chisquare([seen[s] for s in itertools.combinations(range(7), 3)]).pvalue > 0.001


ids = st.integers(0, 30) | st.integers(0, 2**40)


@given(st.lists(ids, unique=True), st.lists(ids))
def test_relabelling_numbers_ids_as_they_first_appear(backend, nodes, sources):
    expected = list(dict.fromkeys(nodes + sources))
    found, places = backend.relabel(*(torch.tensor(v, dtype=torch.int64) for v in (nodes, sources)))
    assert found.tolist() == expected
    assert places.tolist() == [expected.index(source) for source in sources]
