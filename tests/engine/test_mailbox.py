import platform
import subprocess
import sys

import pytest
import torch

from abreast.engine.launch import launch
from abreast.engine.mailbox import SLOT_BYTES, with_mailbox
from abreast.progress import Progress
from tests.ranks import cpus

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86"
)


def exchange(world, progress):
    team = with_mailbox(world, world)
    assert team.shortcut
    # Fewer values than ranks, and more than a slot holds, by one and by several.
    for turn, size in enumerate([0, 1, 2, 5000, SLOT_BYTES // 8 + 1, SLOT_BYTES // 3] * 20):
        dtype = torch.float64 if turn % 4 else torch.int32
        every = (torch.arange(size) + turn) * torch.tensor([[1], [10], [100]], dtype=dtype)
        own = every[world.rank].to(dtype)
        assert torch.equal(team.stack(own[None]), every[:, None].to(dtype))
        assert torch.equal(team.sum(own.clone()), ((torch.arange(size) + turn) * 111).to(dtype))
    # A peer that is gone must end the wait, as it does with gloo.
    if world.leads:
        with subprocess.Popen([sys.executable, "-c", ""]) as ended:
            team.shortcut._processes[2] = ended.pid
        with pytest.raises(RuntimeError, match=f"process {ended.pid} has ended"):
            team.stack(torch.zeros(1))
    return world.concatenate(torch.tensor([turn])).tolist()


def test_three_ranks_stack_and_sum_any_length_and_notice_a_lost_peer():
    assert launch(exchange, cpus(3), Progress()) == [119] * 3
