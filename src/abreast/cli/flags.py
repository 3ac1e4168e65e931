"""Command-line flags made from groups of options, so that each is declared only once."""

import inspect
from collections.abc import Callable
from dataclasses import Field
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from abreast.options import FilePath, Options, Size, flag, settable, value_type

Command = Callable[..., None]


def with_flags(**panels: type[Options]) -> Callable[[Command], Command]:
    """Give a command that takes `**options` a flag for each option. Unset ones arrive as None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        declared: dict[str, tuple[Field[Any], str]] = {}
        for panel, group in panels.items():
            for each in settable(group):
                declared[each.name] = each, "Several tasks" if each.name in declared else panel
        added = [
            _parameter(*each) for name, each in declared.items() if name not in signature.parameters
        ]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + added}
        return command

    return decorate


def _parameter(declared: Field[Any], panel: str) -> inspect.Parameter:
    kind, metavar = value_type(declared), None
    if get_origin(kind) is Literal:
        kind, metavar = (
            str,
            "|".join([*get_args(kind), *["MODULE:FACTORY"] * declared.metadata["or_factory"]]),
        )
    elif kind == tuple[int, ...]:
        kind, metavar = str, "N,N,..."
    elif kind == tuple[str, ...]:
        kind = list[str]
    elif kind is FilePath:
        kind, metavar = str, "PATH"
    elif kind is Size:
        kind, metavar = str, "SIZE"
    default = declared.metadata["shown"] or declared.default
    has_default = default is not None and kind is not bool
    option = typer.Option(
        flag(declared.name),
        help=declared.metadata["help"] + (f" Default: {default}." if has_default else ""),
        metavar=metavar,
        show_default=False,
        rich_help_panel=panel,
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    only_by_name = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(declared.name, only_by_name, default=None, annotation=annotation)
