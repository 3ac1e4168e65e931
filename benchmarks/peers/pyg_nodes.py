"""Abreast's default GraphSAGE in PyG, with pyg-lib's sampler and trimming. Usage: FOLDER STEPS."""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric import typing
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn.models import GraphSAGE

WARM_UP = 2


def main(folder: Path, steps: int) -> None:
    assert typing.WITH_PYG_LIB
    arrays = {path.stem: torch.from_numpy(np.load(path)) for path in folder.glob("*.npy")}
    x, y, ends = arrays["x"], arrays["y"], arrays.pop("edge_index").long()
    data = Data(x=x, y=y, edge_index=torch.cat([ends, ends.flip(0)], 1))
    loader = NeighborLoader(data, [10] * 3, arrays["train_idx"], batch_size=1024, shuffle=True)
    model = GraphSAGE(x.shape[1], 256, 3, int(y.max()) + 1, dropout=0.5)
    optimizer, marks = torch.optim.Adam(model.parameters(), 0.001, weight_decay=5e-4), []
    for batch in itertools.islice(loader, WARM_UP + steps):
        out = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        optimizer.zero_grad()
        seeds = slice(batch.batch_size)
        torch.nn.functional.cross_entropy(out[seeds], batch.y[seeds]).backward()
        optimizer.step()
        marks.append(time.time())
    alone = [time.time() for _ in itertools.islice(loader, WARM_UP + 10)]
    step, batch = (np.diff(times[WARM_UP - 1 :]).mean() for times in (marks, alone))
    print(json.dumps({"step": step, "batch": batch}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
