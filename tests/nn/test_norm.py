import pytest
import torch
from torch.nn import functional

from abreast.kernels.activation import Activation
from abreast.nn.norm import BatchNorm


@pytest.mark.parametrize("rows", [0, 1, 2, 3000])
def test_batch_norm_equals_pytorchs_and_one_row_uses_the_running_statistics(rows):
    torch.manual_seed(0)
    norm = BatchNorm(200).double()
    for tensor in norm.state_dict().values():
        tensor.uniform_(0.5, 2)
    x = torch.randn(rows, 200, dtype=torch.float64, requires_grad=True)
    found = norm(x, Activation(torch.arange(rows), relu=True))
    mean, variance = norm.running_mean.clone(), norm.running_var.clone()
    expected = functional.batch_norm(x, mean, variance, norm.weight, norm.bias, rows > 1, 1).relu()
    upstream, inputs = torch.randn_like(x), [x, norm.weight, norm.bias]
    results = [[out, *torch.autograd.grad(out, inputs, upstream)] for out in (found, expected)]
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(
        norm.observed, [torch.stack([mean, variance, torch.ones(200)])] * (rows > 1)
    )


def test_a_large_mean_does_not_swamp_the_variance_in_float32():
    x = 1e4 + torch.randn(5000, 3, generator=torch.Generator().manual_seed(0))
    out = BatchNorm(3)(x, Activation(torch.arange(5000), relu=False))
    assert out.std(0).tolist() == pytest.approx([1, 1, 1], abs=1e-3)
