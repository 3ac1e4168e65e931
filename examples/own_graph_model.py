"""A stock PyG model of molecules, with stock batch norm and dropout.

Run `python own_graph_model.py DATA RUN`, or from this folder:
abreast train graphs DATA --out RUN --model own_graph_model:Net --micro-batches 2 --devices 2
"""

import sys

from torch import Tensor, nn
from torch_geometric.nn import GIN, global_mean_pool

import abreast

ELEMENTS = 119


class Net(nn.Module):
    def __init__(self, features: int, outputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.elements = nn.Embedding(ELEMENTS, hidden)
        self.gin = GIN(hidden, hidden, layers, dropout=0.1, norm="batch_norm")
        self.head = nn.Linear(hidden, outputs)

    def forward(self, graphs) -> Tensor:
        x = self.gin(self.elements(graphs.x[:, 0]), graphs.edge_index)
        return self.head(global_mean_pool(x, graphs.batch, graphs.num_graphs))


if __name__ == "__main__":
    data, out = sys.argv[1:]
    options = {"hidden": 32, "layers": 2, "epochs": 5, "micro_batches": 3}
    run = abreast.train("graphs", data, out=out, model=Net, **options)
    print(run.summary["test"], run.verify(devices="cpu:3").matches)
