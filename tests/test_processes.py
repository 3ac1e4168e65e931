import os

import psutil
import pytest

from abreast import RunError
from abreast.processes import mapping_in_children


def test_results_come_in_order_and_items_are_taken_only_as_needed():
    items = iter(range(0, -100, -1))
    with mapping_in_children(abs, items, 2) as results:
        assert [next(results) for _ in range(9)] == [(-n, n) for n in range(9)]
    assert next(items) > -20
    assert not psutil.Process().children()


def test_a_child_that_dies_is_reported():
    with (
        pytest.raises(RunError, match="exited with status 7"),
        mapping_in_children(os._exit, [7], 2) as results,
    ):
        next(results)
