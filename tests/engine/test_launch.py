import os
import signal
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest
import torch

from abreast import InputError, RunError
from abreast.engine import sharing as sharing_module
from abreast.engine.launch import launch
from abreast.engine.sharing import Sharing
from abreast.files import cache_folder
from abreast.progress import Progress
from tests.gpus import Notes
from tests.ranks import cpus


def fail_on_the_second_rank(how, world, progress):
    if world.rank == 1:
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise {"bug": KeyError, "input": InputError}[how]("the cause")
    world.barrier()


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("bug", RunError, "(?s)^Rank 1 failed.*KeyError: 'the cause'$"),
        ("input", InputError, r"^the cause\n\(on rank 1\)$"),
        ("killed", RunError, "^Rank 1 was ended by SIGKILL"),
    ],
)
def test_one_ranks_failure_ends_the_job_with_its_cause(how, error, message):
    with pytest.raises(error, match=message):
        launch(partial(fail_on_the_second_rank, how), cpus(2), Progress())
    assert not psutil.Process().children(recursive=True)


def dawdle(how, world, progress):
    world.barrier()
    if world.rank == 1:
        time.sleep(4)  # as a slow evaluation does
    world.barrier()
    progress.note("evaluated")
    world.pace.step = 7 if how == "stuck" else None
    if world.rank == 1:
        time.sleep(600) if how == "stuck" else os.kill(os.getpid(), signal.SIGSTOP)
    world.barrier()


@pytest.mark.parametrize(
    ("how", "message"),
    [("stuck", r"(?s)^Step 7 has stalled.*rank 1 is in dawdle"), ("frozen", "^Rank 1 has stalled")],
)
def test_a_stalled_rank_ends_the_job_and_a_slow_evaluation_does_not(how, message):
    notes = Notes()
    with pytest.raises(RunError, match=message):
        launch(partial(dawdle, how), replace(cpus(2), stall_timeout=3), notes)
    assert notes.text == "evaluated\n"
    assert not psutil.Process().children(recursive=True)


def share_out(world, progress):
    print("a library's chatter")
    sharing_module.LARGEST_COPIED_TABLE = 0  # in the worker only
    sharing, computed, results = Sharing(world, progress), [], []

    def square(ids):
        computed.extend(ids.tolist())
        return ids[:, None] ** 2.0

    for ids in (torch.tensor([9, 4]), torch.arange(11).flip(0)):
        results += [sharing.map_rows(square, ids, 3), sharing.map_table(square, ids, 3).clone()]
    return results, world.concatenate(torch.tensor(computed, dtype=torch.int64))


def test_ranks_compute_each_id_once_and_get_all_rows_in_order():
    results, computed = launch(share_out, cpus(3), Progress())
    expected = [[81, 16]] * 2 + [[n * n for n in range(10, -1, -1)]] * 2
    assert [rows.flatten().tolist() for rows in results] == expected
    assert sorted(computed.tolist()) == sorted([9, 4, *range(11)] * 2)
    assert not list(cache_folder("scratch").iterdir())
