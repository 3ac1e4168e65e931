"""A user's own model: the function that builds it, known by a name that a run can record."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from abreast.errors import InputError


class Factory(str):
    """`module:name`. It carries the function to workers, which may be unable to import it."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if hasattr(given, "state_dict") and not inspect.isclass(given):
            raise InputError("model is a built model.\nGive the class or function that builds it.")
        if isinstance(given, str):
            name, function = given, _imported(given)
        else:
            inner = getattr(given, "func", given)  # of a partial
            name, function = f"{inner.__module__}:{getattr(inner, '__qualname__', 'model')}", given
            name += "(...)" * (
                inner is not given
            )  # so that it isn't imported without its arguments
        factory = cls(name)
        factory.function = function
        return factory

    def build(self, features: int, outputs: int, settings: Mapping[str, Any]) -> Any:
        """It gets those of the `settings` that it has a parameter for."""
        signature = inspect.signature(self.function)
        bound = getattr(self.function, "keywords", {})
        taken = {n: v for n, v in settings.items() if n in signature.parameters and n not in bound}
        try:
            signature.bind(features, outputs, **taken)
        except TypeError as error:
            raise InputError(
                f"--model {self} can't be called ({error}).\nLet it take the numbers of features "
                f"and outputs, and then any of: {', '.join(settings)}."
            ) from None
        if not hasattr(model := self.function(features, outputs, **taken), "state_dict"):
            raise InputError(f"--model {self} returned {model!r:.60}.\nReturn a torch.nn.Module.")
        return model


def _imported(name: str) -> Callable[..., Any]:
    module, _, path = name.partition(":")
    if (here := str(Path.cwd())) not in sys.path:  # as `python -m` has it
        sys.path.append(here)
    try:
        found: Any = importlib.import_module(module.removesuffix(".py"))
        for part in path.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"The model {name} can't be imported ({error}).\nRun from the folder that has its "
            "module, or install that. One from a script or notebook is given again in Python: "
            "abreast.Run(path, model=factory)."
        ) from None
    if not callable(found):
        raise InputError(f"The model {name} isn't a function or a class.\nName what builds it.")
    return found
