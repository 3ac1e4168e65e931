"""The tasks, by name. Each is imported on first use, because some need an extra."""

import importlib

from abreast.errors import InputError
from abreast.extras import require_extra
from abreast.tasks.kind import Kind
from abreast.tasks.own import OWN_TASK

TASKS = ("nodes", "graphs", "detector")


def kind_named(task: str) -> Kind:
    if task == OWN_TASK:
        raise InputError(
            "This is a run of your own task, which its folder doesn't hold.\n"
            "Call abreast.fit again with resume=True, and use the run that it returns."
        )
    if task not in TASKS:
        raise InputError(f"There is no task {task!r}.\nChoose among: {', '.join(TASKS)}.")
    if task == "detector":
        require_extra("detection", "A detector")
    return getattr(importlib.import_module(f"abreast.tasks.{task}.task"), task.upper())
