"""Turns groups of options into a command's flags."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, Field
from typing import Annotated, Any, TypeVar

from typer import Option

from tutelage_core.options import declared, default_of, flag

Command = TypeVar("Command", bound=Callable[..., None])


def flags(
    *groups: type, first: Sequence[str] = (), without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """They follow the command's own parameters, and reach its `**given` as None when they are left out.

    `--help` lists those that are named in `first` before the others.
    """

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        options = {name: each for group in groups for name, each in declared(group).items()}
        options = {name: options[name] for name in first} | options
        more = [
            _parameter(name, each)
            for name, each in options.items()
            if name not in without and each.metadata.get("typed", True)
        ]
        command.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in (*own, *more)}
        return command

    return add


def _parameter(name: str, declaration: Field[Any]) -> inspect.Parameter:
    about, default = declaration.metadata, default_of(declaration)
    shown = ",".join(f"{key}={value}" for key, value in default.items()) if type(default) is dict else default
    option = Option(
        f"{flag(name)}/{flag(f'no_{name}')}" if default is True else flag(name),
        help=about["help"]
        + f" Default: {shown}." * (shown not in (None, (), MISSING) and type(shown) is not bool),
        metavar=about["metavar"],
        envvar=about.get("envvar"),
        show_default=False,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if default is MISSING else None,
        annotation=Annotated[about.get("typed", declaration.type) | None, option],
    )
