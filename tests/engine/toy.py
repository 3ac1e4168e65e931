"""A task with no graph in it: least squares with missing labels."""

from dataclasses import replace

import torch
from torch import nn

from abreast.engine.journal import opened
from abreast.engine.loop import Training
from abreast.engine.recipe import Recipe, TrainingRuntime
from abreast.engine.task import Loss, Metric
from abreast.progress import Progress
from abreast.world import World
from tests.ranks import request_for


class Toy:
    metric = Metric("error", higher_is_better=False)
    loads_on_device = is_foreign = False

    def __init__(self, size=23, unknown=slice(0, None, 3), scores=()):
        random = torch.Generator().manual_seed(0)
        self.train_size = size
        self.x = torch.randn(size, 3, generator=random, dtype=torch.float64)
        self.y = self.x.sum(1).sin() * 3
        self.y[unknown] = torch.nan
        self.scores, self.evaluated = iter(scores), []

    def build_model(self):
        model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
        model.unused = nn.Parameter(torch.ones(2))
        return model

    def load(self, ids, key, step):
        return self.x[ids], self.y[ids]

    def loss(self, model, batch):
        x, y = batch
        known = ~y.isnan()
        return Loss((model(x)[known, 0] - y[known]).square().sum(), known.sum())

    def evaluate(self, model, split, sharing):
        has_gradients = any(p.grad is not None for p in model.parameters())
        self.evaluated.append((split, model[0].weight.clone(), has_gradients, model.training))
        return next(self.scores)


def fit(folder, task, max_steps=None, every=None, longer=None, progress=None, **options):
    """Train in this process, going on with the run if the folder has one. An epoch has 3 steps."""
    recipe = Recipe(**{"precision": "fp64", "batch_size": 8, "epochs": 6} | options)
    world, progress = World(), progress or Progress()
    runtime = TrainingRuntime(max_steps=max_steps, checkpoint_every=every)
    with opened(request_for(folder, recipe, runtime, longer), world, progress) as journal:
        training = Training(task, replace(recipe, epochs=journal.epochs), journal, world, progress)
        return training.fit(runtime)
