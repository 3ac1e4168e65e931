"""Train one model on one device or many, with the same result."""

import importlib
from typing import TYPE_CHECKING, Any

from abreast.errors import InputError, RunError
from abreast.version import __version__

if TYPE_CHECKING:
    from abreast.api import Run, demo, fit, import_darknet, prepare, resume, train
    from abreast.compat.tfnet import TFNet

__all__ = [
    "InputError",
    "Run",
    "RunError",
    "TFNet",
    "__version__",
    "demo",
    "fit",
    "import_darknet",
    "prepare",
    "resume",
    "train",
]


def __getattr__(name: str) -> Any:
    # The API imports PyTorch, which `abreast --help` should not wait for.
    if name in __all__:
        module = "abreast.compat.tfnet" if name == "TFNet" else "abreast.api"
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'abreast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
