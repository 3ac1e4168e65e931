"""Stock PyG layers on Abreast's sampled blocks.

Run `python own_node_model.py DATA RUN`, or from this folder:
abreast train nodes DATA --out RUN --model own_node_model:Net --layers 2 --devices 2
"""

import sys

from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv, SAGEConv

import abreast


class Net(nn.Module):
    def __init__(self, features: int, outputs: int, hidden: int) -> None:
        super().__init__()
        self.first = SAGEConv(features, hidden, aggr="max")
        self.norm = nn.LayerNorm(hidden)
        self.second = GATv2Conv(hidden, outputs, heads=2, concat=False)

    def forward(self, x: Tensor, blocks: list) -> Tensor:
        # A block's destinations are the first rows of its input.
        outer, inner = blocks
        x = self.norm(self.first((x, x[: outer.size[1]]), outer.edge_index)).relu()
        return self.second((x, x[: inner.size[1]]), inner.edge_index)


if __name__ == "__main__":
    data, out = sys.argv[1:]
    run = abreast.train("nodes", data, out=out, model=Net, layers=2, hidden=32, epochs=30, lr=0.01)
    print(run.summary["test"], run.verify(devices="cpu:3").matches)
