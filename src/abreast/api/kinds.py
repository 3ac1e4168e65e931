"""The tasks, by name."""

from abreast.errors import InputError
from abreast.tasks.graphs.task import GRAPHS
from abreast.tasks.kind import Kind
from abreast.tasks.nodes.task import NODES

KINDS = {kind.name: kind for kind in (NODES, GRAPHS)}


def kind_named(task: str) -> Kind:
    if task not in KINDS:
        raise InputError(f"There is no task {task!r}.\nChoose among: {', '.join(KINDS)}.")
    return KINDS[task]
