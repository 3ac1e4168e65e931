import pytest
import torch

from abreast.kernels.cpu import threads


@pytest.fixture
def use_threads(monkeypatch):
    """Set the thread count, and have even small inputs shared among the threads."""
    before = torch.get_num_threads()
    monkeypatch.setattr(threads, "SMALLEST_PIECE", 1)
    yield torch.set_num_threads
    torch.set_num_threads(before)
