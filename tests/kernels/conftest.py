import pytest
import torch

from abreast.engine.transfer import map_tensors
from abreast.kernels import cpu
from abreast.kernels.cpu import threads
from tests.gpus import TRITON_DEVICE, triton_kernels


class OnDevice:
    """A backend that takes and returns tensors on the CPU, wherever it runs."""

    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        def kernel(*arguments):
            moved = map_tensors(lambda tensor: tensor.to(TRITON_DEVICE), arguments)
            return map_tensors(torch.Tensor.cpu, getattr(self.backend, name)(*moved))

        return kernel


ON_A_GPU = [pytest.mark.gpu] if torch.cuda.is_available() else []


@pytest.fixture(
    scope="module", params=["1-thread", "3-threads", pytest.param("triton", marks=ON_A_GPU)]
)
def backend(request):
    """The CPU's kernels, and Triton's: on a GPU if there is one, else in its interpreter."""
    before = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "SMALLEST_PIECE", 1)
        torch.set_num_threads(3 if request.param == "3-threads" else 1)
        yield OnDevice(triton_kernels()) if request.param == "triton" else cpu
        torch.set_num_threads(before)


@pytest.fixture
def use_threads(monkeypatch):
    """Set the thread count, and have even small inputs shared among the threads."""
    before = torch.get_num_threads()
    monkeypatch.setattr(threads, "SMALLEST_PIECE", 1)
    yield torch.set_num_threads
    torch.set_num_threads(before)
