"""OGB's baseline from stock PyG and PyTorch modules, which takes an Abreast model's weights."""

import torch
from torch import nn
from torch_geometric.nn import GINEConv, global_add_pool, global_mean_pool


class Columns(nn.Module):
    def __init__(self, stacked, sizes):
        super().__init__()
        self.stacked, self.sizes = stacked, sizes

    def forward(self, x):
        tables = self.stacked.split(self.sizes)
        return sum(nn.functional.embedding(x[:, i], table) for i, table in enumerate(tables))


def stock_linear(ours):
    layer = nn.Linear(ours.in_features, ours.out_features)
    layer.weight, layer.bias = ours.weight, ours.bias
    return layer


def stock_norm(ours):
    norm = nn.BatchNorm1d(len(ours.weight)).double()
    norm.weight, norm.bias = ours.weight, ours.bias
    norm.running_mean, norm.running_var = ours.running_mean.clone(), ours.running_var.clone()
    return norm


def stock_mlp(ours):
    layers = stock_linear(ours.widen), stock_norm(ours.inner_norm), nn.ReLU()
    return nn.Sequential(*layers, stock_linear(ours.narrow), stock_norm(ours.outer_norm))


class PygGin(nn.Module):
    """It shares the model's parameters, and has its own running statistics. No dropout."""

    def __init__(self, ours):
        super().__init__()
        are_molecules = not isinstance(ours.node_encoder, nn.Linear)

        def encoder(module, sizes):
            return (
                Columns(module.weight, sizes) if are_molecules else module and stock_linear(module)
            )

        self.nodes = encoder(ours.node_encoder, [119, 5, 12, 12, 10, 6, 6, 2, 2])
        self.edges = nn.ModuleList(encoder(layer.edge_encoder, [5, 6, 2]) for layer in ours.layers)
        self.convs = nn.ModuleList(GINEConv(nn.Identity(), train_eps=True) for _ in ours.layers)
        for conv, layer in zip(self.convs, ours.layers, strict=True):
            conv.nn, conv.eps = stock_mlp(layer.mlp), layer.eps
        self.start = getattr(ours, "virtual_start", None)
        self.virtual = nn.ModuleList(map(stock_mlp, getattr(ours, "virtual_layers", [])))
        self.head = stock_linear(ours.head)

    def forward(self, batch):
        h = self.nodes(batch.x)
        v = None if self.start is None else self.start.repeat(batch.num_graphs, 1)
        for depth, (conv, encoder) in enumerate(zip(self.convs, self.edges, strict=True)):
            x = h if v is None else h + v[batch.batch]
            edges = (
                encoder(batch.edge_attr) if encoder else x.new_zeros(batch.num_edges, x.shape[1])
            )
            h = conv(x, batch.edge_index, edges)
            if depth < len(self.convs) - 1:
                h = torch.relu(h)
                if v is not None:
                    v = torch.relu(self.virtual[depth](global_add_pool(x, batch.batch) + v))
        return self.head(global_mean_pool(h, batch.batch))
