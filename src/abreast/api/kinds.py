"""The tasks, by name. Each is imported on first use, because some need an extra."""

import importlib

from abreast.errors import InputError
from abreast.tasks.kind import Kind

TASKS = ("nodes", "graphs", "detector")
DETECTION_MODULES = ("cv2", "PIL", "defusedxml")


def kind_named(task: str) -> Kind:
    if task not in TASKS:
        raise InputError(f"There is no task {task!r}.\nChoose among: {', '.join(TASKS)}.")
    try:
        return getattr(importlib.import_module(f"abreast.tasks.{task}.task"), task.upper())
    except ModuleNotFoundError as error:
        if error.name not in DETECTION_MODULES:
            raise
        raise InputError(
            "Detectors need Abreast's detection extra.\n"
            "Install it with: pip install opencv-python-headless pillow defusedxml"
        ) from None
