"""A task of your own: scikit-learn's digits and a plain network. Run `python own_task.py RUN`.

Workers get the task and the model by value, so the same lines work in a notebook.
"""

import sys
from collections.abc import Callable

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import abreast


class Digits:
    train_size, metric = 1200, "accuracy"

    def __init__(self) -> None:
        images, labels = load_digits(return_X_y=True)
        self.images, self.labels = torch.tensor(images / 16), torch.tensor(labels)

    def load(self, ids: Tensor, key: int) -> tuple[Tensor, Tensor]:
        return self.images[ids], self.labels[ids]

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, int]:
        images, labels = batch
        return nn.functional.cross_entropy(model(images), labels, reduction="sum"), len(labels)

    def evaluate(self, model: nn.Module, split: str, map_rows: Callable) -> float:
        ids = torch.arange(1200, 1500) if split == "valid" else torch.arange(1500, 1797)
        predicted = map_rows(lambda some: model(self.images[some]).argmax(1), ids)
        return (predicted == self.labels[ids]).double().mean().item()


def network() -> nn.Module:
    hidden = nn.Linear(64, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*hidden, nn.Linear(128, 10))


# Batch norm and dropout need whole micro-batches, so there is one for each device that may be used.
options = {"epochs": 10, "batch_size": 120, "micro_batches": 3, "lr": 0.01}
run = abreast.fit(Digits(), network, out=sys.argv[1], devices="cpu:2", **options)
print(run.summary["test"], run.verify(devices="cpu:3").matches)
