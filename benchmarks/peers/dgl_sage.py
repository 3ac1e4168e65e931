"""Abreast's default GraphSAGE in DGL. Usage: FOLDER STEPS. Prints each step's seconds."""

import itertools
import json
import sys
import time
from pathlib import Path

import dgl
import numpy as np
import torch
from torch.nn import functional


def main(folder: Path, steps: int) -> None:
    arrays = {path.stem: torch.from_numpy(np.load(path)) for path in folder.glob("*.npy")}
    features, labels, edges = arrays["x"], arrays["y"], arrays["edge_index"].long()
    both_ways = tuple(torch.cat([edges, edges.flip(0)], 1))
    graph = dgl.graph(both_ways, num_nodes=len(features)).formats("csc")
    sampler = dgl.dataloading.NeighborSampler([10, 10, 10])
    loader = dgl.dataloading.DataLoader(
        graph, arrays["train_idx"], sampler, batch_size=1024, shuffle=True
    )
    widths = features.shape[1], 256, 256, int(labels.max()) + 1
    model = torch.nn.ModuleList(dgl.nn.SAGEConv(*w, "mean") for w in itertools.pairwise(widths))
    optimizer = torch.optim.Adam(model.parameters(), 0.001, weight_decay=5e-4)
    marks = [time.perf_counter()]
    for inputs, targets, blocks in itertools.islice(loader, steps):
        x = model[0](blocks[0], features[inputs])
        for layer, block in zip(model[1:], blocks[1:], strict=True):
            x = layer(block, functional.dropout(x.relu(), 0.5))
        optimizer.zero_grad()
        functional.cross_entropy(x, labels[targets]).backward()
        optimizer.step()
        marks.append(time.perf_counter())
    print(json.dumps(np.diff(marks).tolist()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
