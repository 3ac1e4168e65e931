"""Stand-ins for a GPU: Triton's interpreter, and a site whose memory sizes are given."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from abreast.engine.site import Site
from abreast.progress import Progress

TRITON_DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
needs_interpreter = pytest.mark.skipif(
    torch.cuda.is_available(), reason="with a GPU, Triton isn't interpreted"
)


def triton_kernels():
    pytest.importorskip("triton")
    return pytest.importorskip("abreast.kernels.cuda")


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += f"{text}\n"


@dataclass(frozen=True)
class PretendSite(Site):
    """The CPU, which a task takes for a GPU with so many bytes free."""

    gpu: int = 2**40
    host: int = 2**40

    def has_gpu(self):
        return True

    def reads_pinned(self):
        return True

    def free_on_device(self):
        return self.gpu

    def free_on_host(self):
        return self.host


def pretend_cuda_runtime(patch, status=0):
    """Have registering host memory end with this status."""
    runtime = SimpleNamespace(
        cudaHostRegister=lambda *_: status, cudaGetErrorString=lambda _: "not permitted"
    )
    patch.setattr(torch.cuda, "cudart", lambda: runtime)
    patch.setattr("abreast.engine.shared_memory._unlock", lambda *_: None)
