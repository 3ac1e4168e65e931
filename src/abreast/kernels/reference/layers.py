"""The differentiable kernels in plain PyTorch. They build a row for every edge."""

import torch
from torch import Tensor
from torch.nn import functional

from abreast.kernels.activation import Activation
from abreast.kernels.edges import destinations_of
from abreast.kernels.reference.hashing import channel_draws, number
from abreast.kernels.row_cache import RowCache

NEGATIVE_SLOPE = 0.2


def _sum_runs(values: Tensor, destination: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add(0, destination, values)


def gather(x: Tensor, ids: Tensor, cache: RowCache | None) -> Tensor:
    return x.index_select(0, ids)


def aggregate(x: Tensor, offsets: Tensor, sources: Tensor, weights: Tensor) -> Tensor:
    messages = x[sources].to(weights.dtype) * weights[:, None]
    return _sum_runs(messages, destinations_of(offsets, len(sources)), len(offsets) - 1)


def attend(
    x: Tensor, offsets: Tensor, sources: Tensor, source_query: Tensor, own_query: Tensor
) -> Tensor:
    count, destination = len(offsets) - 1, destinations_of(offsets, len(sources))
    rows = x[sources].to(source_query.dtype)
    own_scores = rows[offsets[:-1]] @ own_query.T
    scores = functional.leaky_relu(rows @ source_query.T + own_scores[destination], NEGATIVE_SLOPE)
    highest = torch.full_like(own_scores, -torch.inf).scatter_reduce(
        0, destination[:, None].expand_as(scores), scores.detach(), "amax"
    )
    weights = (scores - highest[destination]).exp()
    weights = weights / _sum_runs(weights, destination, count)[destination]
    heads = [_sum_runs(rows * head[:, None], destination, count) for head in weights.unbind(1)]
    return torch.stack(heads, 1)


def pass_messages(
    x: Tensor, own_weight: Tensor, table: Tensor, offsets: Tensor, sources: Tensor, kinds: Tensor
) -> Tensor:
    messages = (x[sources] + table[kinds]).relu()
    return (own_weight * x).index_add(0, destinations_of(offsets, len(sources)), messages)


def pool(x: Tensor, offsets: Tensor) -> Tensor:
    return _sum_runs(x, destinations_of(offsets, len(x)), len(offsets) - 1)


def add_to_runs(x: Tensor, values: Tensor, offsets: Tensor) -> Tensor:
    return x + values[destinations_of(offsets, len(x))]


def activate(x: Tensor, activation: Activation) -> Tensor:
    return dropped(x.relu() if activation.relu else x, activation)


def dropped(x: Tensor, activation: Activation) -> Tensor:
    if activation.dropout == 0:
        return x
    draws = channel_draws(number(activation.key, activation.row_ids), x.shape[1])
    return torch.where(draws >= activation.drop_below, x * activation.gain, 0)


def linear(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    if groups == 1:
        return functional.linear(x, weight, bias)
    parts = x.unflatten(1, (groups, -1)), weight.unflatten(0, (groups, -1))
    return torch.einsum("ngi,goi->ngo", *parts).flatten(1) + bias
