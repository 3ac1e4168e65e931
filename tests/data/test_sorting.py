import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from abreast.data.sorting import Sorter

KEYS = st.integers(0, 3) | st.integers(0, 2**64 - 1)


@given(st.lists(st.lists(KEYS, max_size=40), max_size=6), st.integers(1, 30))
def test_keys_come_out_in_order_in_parts_that_fit(tmp_path_factory, parts, capacity):
    sorter = Sorter(tmp_path_factory.mktemp("sort") / "runs", capacity)
    for part in parts:
        sorter.add(np.array(part, np.uint64))
    found, expected = (
        [part.tolist() for part in sorter.in_order()],
        sorted(k for p in parts for k in p),
    )
    assert [key for part in found for key in part] == expected
    runs = len(expected) // capacity + 1
    assert all(len(part) <= max(capacity, runs) for part in found)
