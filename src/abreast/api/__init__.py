"""The commands as Python functions. Options are the flags' names, with underscores."""

from abreast.api.fitting import fit
from abreast.api.run import Run
from abreast.api.training import demo, import_darknet, prepare, resume, train

__all__ = ["Run", "demo", "fit", "import_darknet", "prepare", "resume", "train"]
