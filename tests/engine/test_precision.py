"""Loss scaling, and losses fetched in groups."""

from functools import partial

import pytest
import torch

from abreast.engine import optimizer
from abreast.engine.ledger import Entry, Ledger
from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe
from abreast.engine.task import Loss
from abreast.engine.trainer import Trainer
from abreast.world import World
from tests.engine.toy import Toy
from tests.ranks import run_all


class Overflowing(Toy):
    """At the second step, one example's gradient overflows float16 while its loss stays finite."""

    def load(self, ids, key, step):
        return self.x[ids].float(), torch.where((ids == 0) & (step == 2), 1e4, 1e-6)

    def loss(self, model, batch):
        outputs = model(batch[0])[:, 0]
        assert outputs.dtype == torch.float16
        return Loss((outputs.float() * batch[1]).sum(), torch.tensor(len(outputs)))


def scales_and_changes(name, world, progress):
    recipe = Recipe(
        precision="fp16", batch_size=6, optimizer=name, lr=10.0**3 if name == "sgd" else 0.1
    )
    trainer, found = Trainer(Overflowing(6), recipe, world), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optimizer, "STEPS_TO_DOUBLE_SCALE", 2)
        for step in Plan(recipe, 6).steps(4):
            before = trainer.model[0].weight.clone()
            trainer.take(step, trainer.load(step))
            change = (trainer.model[0].weight - before).abs().max()
            found.append([trainer.optimizer.scaling[0].item(), change.item()])
    return world.stack(torch.tensor(found))


def test_an_overflow_on_one_rank_has_all_skip_the_step_and_halve_the_scale():
    work = {name: partial(scales_and_changes, name) for name in ("adam", "sgd", "rmsprop")}
    alone, together = run_all(work, 1), run_all(work, 2)
    for name, (first, second) in together.items():
        assert torch.equal(first, second)
        assert first[:, 0].tolist() == [4096, 2048, 2048, 4096]
        assert (first[:, 1] > 0).tolist() == [True, False, True, True]
        torch.testing.assert_close(first, alone[name][0], rtol=0.01, atol=0)


def test_scaling_keeps_gradients_that_float16_would_lose():
    recipe = Recipe(precision="fp16", batch_size=6)
    trainer, step = Trainer(Overflowing(6), recipe, World()), next(Plan(recipe, 6).steps(1))
    trainer.take(step, trainer.load(step))
    assert trainer.model[2].bias.grad.item() == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize(("seconds", "group"), [(1e-4, 64), (0.06, 4), (3, 1)])
def test_losses_are_fetched_about_four_times_a_second(monkeypatch, seconds, group):
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    ledger, groups = Ledger(World()), []
    for step in Plan(Recipe(batch_size=1), 200).steps(1 + group):
        ledger.add(Entry(step, seconds, 0), torch.tensor([6.0 * step.number, 3]))
        if ledger.is_full:
            groups.append([entry.line()["loss"] for entry in ledger.fetch()[0]])
    assert groups == [[2], [2 * number for number in range(2, group + 2)]]
