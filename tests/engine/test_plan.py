import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.optim import lr_scheduler

from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe


@given(st.integers(1, 300), st.integers(1, 70))
def test_an_epoch_has_each_example_once_in_batches_of_nearly_one_size(size, batch):
    plan = Plan(Recipe(batch_size=batch, epochs=2), size)
    steps = list(plan.steps(plan.total_steps))
    assert [step.number for step in steps] == list(range(1, 2 * -(-size // batch) + 1))
    for epoch in (1, 2):
        own = [step for step in steps if step.epoch == epoch]
        sizes = [len(step.ids) for step in own]
        assert sorted(torch.cat([step.ids for step in own]).tolist()) == list(range(size))
        assert max(sizes) <= min(batch, min(sizes) + 1)
        assert [step.ends_epoch for step in own] == [False] * (len(own) - 1) + [True]


def test_epochs_and_seeds_shuffle_differently():
    steps = [step for seed in (0, 1) for step in Plan(Recipe(seed=seed), 50).steps(2)]
    assert len({tuple(step.ids.tolist()) for step in steps}) == len({s.key for s in steps}) == 4


@pytest.mark.parametrize(("size", "epochs"), [(140, 300), (5000, 60), (196_615, 10)])
def test_a_small_set_gets_a_few_hundred_steps_by_default(size, epochs):
    assert Plan(Recipe(), size).epochs == epochs


@pytest.mark.parametrize(
    ("options", "scheduler"),
    [
        ({}, lambda o: lr_scheduler.ConstantLR(o, 1)),
        ({"schedule": "cosine"}, lambda o: lr_scheduler.CosineAnnealingLR(o, 18)),
        ({"schedule": "step"}, lambda o: lr_scheduler.StepLR(o, 6)),
        (
            {"schedule": "step", "lr_step_epochs": 1, "lr_step_factor": 0.5},
            lambda o: lr_scheduler.StepLR(o, 3, 0.5),
        ),
        (
            {"schedule": "cosine", "warmup_steps": 4},
            lambda o: lr_scheduler.SequentialLR(
                o,
                [lr_scheduler.LinearLR(o, 1 / 4, 1, 3), lr_scheduler.CosineAnnealingLR(o, 14)],
                [4],
            ),
        ),
    ],
)
def test_schedules_equal_pytorchs(options, scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.2)
    scheduler = scheduler(optimizer)
    for step in Plan(Recipe(lr=0.2, epochs=6, batch_size=4, **options), 12).steps(18):
        assert step.lr == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
