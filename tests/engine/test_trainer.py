from functools import partial

import pytest
import torch
from torch import optim

from abreast.engine.matching import Trace, compare, trace
from abreast.engine.plan import Plan
from abreast.engine.recipe import Recipe
from abreast.engine.trainer import Trainer, initial_model
from tests.engine.toy import Toy
from tests.ranks import assert_match, run_all, without_mailbox

CASES = {
    "adam": (Toy(), {}, optim.Adam),
    "adamw": (Toy(), {"optimizer": "adamw", "schedule": "cosine"}, optim.AdamW),
    "sgd": (Toy(), {"optimizer": "sgd", "momentum": 0.9}, partial(optim.SGD, momentum=0.9)),
    "rmsprop": (Toy(), {"optimizer": "rmsprop", "warmup_steps": 3}, optim.RMSprop),
    "clipping": (Toy(), {"optimizer": "sgd", "clip_norm": 0.1}, optim.SGD),
    "idle ranks and steps without labels": (Toy(8, slice(2, None)), {"batch_size": 2}, optim.Adam),
    **{
        f"{name} with momentum, whose first step has no label": (
            Toy(8, slice(0, 6)),
            {"batch_size": 2, "optimizer": name, "momentum": 0.5},
            partial(optimizer, momentum=0.5),
        )
        for name, optimizer in [("sgd", optim.SGD), ("rmsprop", optim.RMSprop)]
    },
}


def recipe_of(options):
    return Recipe(
        **{"precision": "fp64", "batch_size": 8, "lr": 0.05, "weight_decay": 0.1} | options
    )


def plain_loop(task, recipe, optimizer):
    """Ten steps as anyone would write them for one process."""
    model = initial_model(task, recipe, torch.device("cpu"))
    optimizer = optimizer(model.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay)
    losses, gradients = [], []
    for step in Plan(recipe, task.train_size).steps(10):
        known = step.ids[~task.y[step.ids].isnan()]
        if len(known) == 0:
            losses.append(0.0)
            continue
        loss = torch.nn.functional.mse_loss(model(task.x[known])[:, 0], task.y[known])
        optimizer.zero_grad()
        (loss + 0 * model.unused.sum()).backward()
        if recipe.clip_norm:
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip_norm) > 0.1
        optimizer.param_groups[0]["lr"] = step.lr
        optimizer.step()
        losses.append(loss.item())
        gradients = gradients or [p.grad.clone() for p in model.parameters()]
    weights = list(model.state_dict().values())
    return Trace(torch.tensor(losses, dtype=torch.float64), gradients, weights)


def traced(task, options, world, progress):
    return trace(Trainer(task, recipe_of(options), world), 10)


@pytest.fixture(scope="module", params=[1, 2, 3], ids="{}-processes".format)
def traces(request):
    work = {name: partial(traced, *case[:2]) for name, case in CASES.items()}
    gloo = {(name, "gloo"): partial(without_mailbox, job) for name, job in work.items()}
    return run_all(work | gloo, request.param)


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_processes_equals_a_plain_loop(traces, name):
    task, options, optimizer = CASES[name]
    expected = plain_loop(task, recipe_of(options), optimizer)
    assert_match(expected, traces[name])
    assert_match(expected, traces[name, "gloo"])


@pytest.mark.parametrize(
    ("loss", "gradient", "weight", "matches"),
    [
        (5e-11, 5e-11, 5e-9, True),
        (2e-10, 0, 0, False),
        (0, 2e-10, 0, False),
        (0, 0, 2e-8, False),
        (0, torch.nan, 0, False),
    ],
)
def test_a_comparison_allows_rounding_and_no_more(loss, gradient, weight, matches):
    values = torch.tensor([1e-3, -1e4], dtype=torch.float64)
    errors = values.abs().clamp(min=1)
    changed = Trace(
        values + loss * errors, [values + gradient * errors], [values + weight * errors]
    )
    assert compare(Trace(values, [values], [values]), changed).matches == matches
