"""The commands as Python functions. Options are the flags' names, with underscores."""

from abreast.api.run import Run
from abreast.api.training import demo, prepare, train

__all__ = ["Run", "demo", "prepare", "train"]
