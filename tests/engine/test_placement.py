import pytest
import torch

from abreast.engine.placement import Placement
from abreast.world import World


@pytest.mark.parametrize(
    ("micro_batches", "expected", "words"),
    [
        (1, [[[0, 1, 2]], [[3, 4]], [[5, 6]]], "each batch is split among 3 processes"),
        (
            2,
            [[[0, 1]], [[2, 3]], [[4, 5, 6]]],
            "each of 2 micro-batches is split among 1 or 2 processes",
        ),
        (3, [[[0, 1, 2]], [[3, 4]], [[5, 6]]], "each process takes 1 whole micro-batch"),
        (4, [[[0, 1], [2, 3]], [[4, 5]], [[6]]], "each process takes 1 or 2 whole micro-batches"),
    ],
)
def test_three_ranks_share_seven_examples(micro_batches, expected, words, monkeypatch):
    monkeypatch.setattr(torch.distributed, "new_group", lambda ranks, timeout: ranks)
    placements = [Placement(micro_batches, World(rank, 3)) for rank in range(3)]
    assert [[ids.tolist() for ids in p.shares(torch.arange(7))] for p in placements] == expected
    assert str(placements[0]) == words
