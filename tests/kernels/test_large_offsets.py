"""Reading past 2**31 edges and feature values, in sparse files."""

import pytest
import torch

from tests.gpus import needs_interpreter

pytestmark = needs_interpreter


@pytest.fixture
def sparse(tmp_path):
    def zeros(dtype, *shape):
        return torch.from_file(
            str(tmp_path / "zeros"), True, torch.Size(shape).numel(), dtype=dtype
        ).view(shape)

    yield zeros
    (tmp_path / "zeros").unlink()


@pytest.mark.parametrize("start", [2**31 - 3, 2**32 + 5])
def test_neighbors_are_sampled_past_32_bit_offsets(backend, sparse, start):
    neighbors = sparse(torch.int32, start + 8)
    neighbors[start:] = torch.arange(100, 108)
    node = neighbors, torch.tensor([7]), torch.tensor([start]), torch.tensor([8])
    assert backend.sample(*node, -1, 0)[1].tolist() == [7, *range(100, 108)]
    assert len(set(backend.sample(*node, 5, 0)[1].tolist()) & set(range(100, 108))) == 5


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_features_are_read_past_32_bit_offsets(backend, sparse, dtype):
    x, rows = sparse(dtype, 2**25 + 2, 128), torch.tensor([2**24 + 1, 2**25 + 1])
    x[rows] = values = torch.arange(256, dtype=dtype).view(2, 128)
    assert torch.equal(backend.gather(x, rows, None), values)
    sums = backend.aggregate(x, torch.tensor([0, 2]), rows, torch.ones(2))
    assert sums.flatten().tolist() == list(range(128, 384, 2))
