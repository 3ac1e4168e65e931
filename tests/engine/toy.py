"""A task with no graph in it: least squares with missing labels."""

import torch
from torch import nn

from abreast.engine.task import Loss, Metric


class Toy:
    metric = Metric("error", higher_is_better=False)
    loads_on_device = False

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
