import threading

import pytest
import torch

from abreast.engine.devices import working_on
from abreast.engine.prefetch import prefetching

CPU = torch.device("cpu")


def test_the_next_item_loads_while_this_one_is_used_and_errors_arrive_in_order():
    started = [threading.Event() for _ in range(4)]

    def load(item):
        started[item].set()
        return 6 // (2 - item)

    with prefetching(load, range(4), CPU) as loaded:
        assert next(loaded) == (0, 3)
        assert started[1].wait(60)
        assert next(loaded) == (1, 6)
        with pytest.raises(ZeroDivisionError):
            next(loaded)


def test_loaders_use_one_thread_and_leave_the_trainers_count_alone():
    with (
        working_on(CPU, threads=4),
        prefetching(lambda _: torch.get_num_threads(), range(3), CPU) as loaded,
    ):
        assert [threads for _, threads in loaded] == [1, 1, 1]
        assert torch.get_num_threads() == 4
