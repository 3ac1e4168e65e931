"""OGB's GIN with a virtual node in PyG. Usage: FOLDER BATCH STEPS. Prints its timing as JSON."""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_add_pool, global_mean_pool

WIDTH, LAYERS, WARM_UP = 300, 5, 5


def embeddings(*sizes: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Embedding(size, WIDTH) for size in sizes)


def embedded(tables: nn.ModuleList, rows: Tensor) -> Tensor:
    return sum(table(column) for table, column in zip(tables, rows.T, strict=True))


def mlp() -> nn.Module:
    widen = nn.Linear(WIDTH, 2 * WIDTH), nn.BatchNorm1d(2 * WIDTH), nn.ReLU()
    return nn.Sequential(*widen, nn.Linear(2 * WIDTH, WIDTH), nn.BatchNorm1d(WIDTH))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms = embeddings(119, 5, 12, 12, 10, 6, 6, 2, 2)
        self.bonds = nn.ModuleList(embeddings(5, 6, 2) for _ in range(LAYERS))
        self.layers = nn.ModuleList(GINEConv(mlp(), train_eps=True) for _ in range(LAYERS))
        self.virtual_start = nn.Parameter(torch.zeros(WIDTH))
        self.virtual_layers = nn.ModuleList(mlp() for _ in range(LAYERS - 1))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, graphs: Batch) -> Tensor:
        h, v = embedded(self.atoms, graphs.x), self.virtual_start.expand(len(graphs), -1)
        for depth, layer in enumerate(self.layers):
            x = h + v[graphs.batch]
            h = layer(x, graphs.edge_index, embedded(self.bonds[depth], graphs.edge_attr))
            if depth < LAYERS - 1:
                h, v = h.relu(), self.virtual_layers[depth](v + global_add_pool(x, graphs.batch))
                v = functional.dropout(v.relu())
            h = functional.dropout(h)
        return self.head(global_mean_pool(h, graphs.batch))


def training_graphs(folder: Path) -> list[Data]:
    def read(name: str) -> Tensor:
        return torch.from_numpy(np.loadtxt(folder / f"{name}.csv.gz", np.int64, delimiter=","))

    atoms = read("raw/node-feat").split(read("raw/num-node-list").tolist())
    counts, labels = read("raw/num-edge-list").tolist(), read("raw/graph-label").float()
    ends, bonds = read("raw/edge").split(counts), read("raw/edge-feat").split(counts)
    return [
        Data(atoms[i], torch.cat([ends[i], ends[i].flip(1)]).T, bonds[i].repeat(2, 1), labels[i])
        for i in read("split/scaffold/train").tolist()
    ]


def main(folder: Path, batch: int, steps: int) -> None:
    model, loader = Model(), DataLoader(training_graphs(folder), batch, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.001)
    marks = [time.perf_counter()]
    for graphs in itertools.islice(loader, WARM_UP + steps):
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(model(graphs)[:, 0], graphs.y).backward()
        optimizer.step()
        marks.append(time.perf_counter())
    print(json.dumps({"step": np.diff(marks)[WARM_UP:].mean()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
