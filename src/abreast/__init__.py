"""Train one model on one device or many, with the same result."""

import importlib
from typing import TYPE_CHECKING, Any

from abreast.errors import InputError, RunError
from abreast.version import __version__

if TYPE_CHECKING:
    from abreast.api import Run, demo, import_darknet, prepare, resume, train

__all__ = [
    "InputError",
    "Run",
    "RunError",
    "__version__",
    "demo",
    "import_darknet",
    "prepare",
    "resume",
    "train",
]


def __getattr__(name: str) -> Any:
    # The API imports PyTorch, which `abreast --help` should not wait for.
    if name in __all__:
        return getattr(importlib.import_module("abreast.api"), name)
    raise AttributeError(f"module 'abreast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
