"""Abreast's default node recipe in DGL. Prints its timings as JSON."""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path

import dgl
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

FANOUT, HIDDEN, BATCH, WARM_UP = [10, 10, 10], 256, 1024, 3


def batches(graph: dgl.DGLGraph, arrays: dict[str, Tensor], loader: str) -> Iterator[tuple]:
    x, y, train = arrays["x"], arrays["y"], arrays["train_idx"]
    if loader == "classic":
        sampler = dgl.dataloading.NeighborSampler(FANOUT)
        found = dgl.dataloading.DataLoader(graph, train, sampler, batch_size=BATCH, shuffle=True)
        return ((blocks, x[rows], y[seeds]) for rows, seeds, blocks in found)
    from dgl import graphbolt

    fused = graphbolt.fused_csc_sampling_graph(*graph.adj_tensors("csc")[:2])
    pipe = graphbolt.ItemSampler(graphbolt.ItemSet(train, names="seed_nodes"), BATCH, shuffle=True)
    sample = pipe.sample_layer_neighbor if loader == "labor" else pipe.sample_neighbor
    found = graphbolt.DataLoader(sample(fused, FANOUT))
    return ((batch.blocks, x[batch.input_nodes], y[batch.seed_nodes]) for batch in found)


def layer(model: str, inputs: int, outputs: int, is_last: bool) -> torch.nn.Module:
    if model == "sage":
        return dgl.nn.SAGEConv(inputs, outputs, "mean")
    if model == "gcn":
        return dgl.nn.GraphConv(inputs, outputs, allow_zero_in_degree=True)
    heads = 1 if is_last else 4  # Abreast's last layer has four too, so this favours DGL
    return dgl.nn.GATConv(inputs, outputs // heads, heads, allow_zero_in_degree=True)


@torch.no_grad()
def infer(layers: torch.nn.ModuleList, graph: dgl.DGLGraph, x: Tensor, test: Tensor) -> None:
    """Layer by layer as DGL's examples do, but in large batches and at last for the test only."""
    for conv in layers:
        nodes, sampler = graph.nodes(), dgl.dataloading.MultiLayerFullNeighborSampler(1)
        nodes = test if conv is layers[-1] else nodes
        parts = dgl.dataloading.DataLoader(graph, nodes, sampler, batch_size=16 * BATCH)
        x = torch.cat([conv(blocks[0], x[rows]).flatten(1).relu_() for rows, _, blocks in parts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=["sage", "gcn", "gat"])
    parser.add_argument("loader", choices=["classic", "graphbolt", "labor"])
    parser.add_argument("steps", type=int, help="0 times exact inference instead")
    given = parser.parse_args()
    arrays = {path.stem: torch.from_numpy(np.load(path)) for path in given.folder.glob("*.npy")}
    ends = arrays.pop("edge_index").long()
    graph = dgl.graph(tuple(torch.cat([ends, ends.flip(0)], 1)), num_nodes=len(arrays["x"]))
    graph = graph.formats("csc")
    del ends
    widths = arrays["x"].shape[1], HIDDEN, HIDDEN, int(arrays["y"].max()) + 1
    layers = torch.nn.ModuleList(layer(given.model, *widths[i : i + 2], i == 2) for i in range(3))
    if not given.steps:
        marks = []
        for _ in range(3):
            infer(layers, graph, arrays["x"], arrays["test_idx"])
            marks.append(time.time())
        print(json.dumps({"inference": np.diff(marks).mean()}))
        return
    optimizer, marks = torch.optim.Adam(layers.parameters(), 0.001, weight_decay=5e-4), []
    stream = batches(graph, arrays, given.loader)
    for blocks, x, y in itertools.islice(stream, WARM_UP + given.steps):
        for conv, block in zip(layers, blocks, strict=True):
            x = conv(block, x).flatten(1)
            x = x if conv is layers[-1] else functional.dropout(x.relu(), 0.5)
        optimizer.zero_grad()
        functional.cross_entropy(x, y).backward()
        optimizer.step()
        marks.append(time.time())
    alone = [time.time() for _ in itertools.islice(stream, WARM_UP + given.steps)]
    step, batch = (np.diff(times[WARM_UP - 1 :]).mean() for times in (marks, alone))
    print(json.dumps({"step": step, "batch": batch, "first_step_at": marks[0]}))


if __name__ == "__main__":
    main()
