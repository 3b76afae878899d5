"""Turns a group of options into a function's keywords, which `help` and editors then show."""

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tutelage_core.options import declared

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")


def keywords(group: Callable[Keywords, Any]) -> Callable[[Callable[..., Result]], Callable[Keywords, Result]]:
    def add(function: Callable[..., Result]) -> Callable[Keywords, Result]:
        returned = inspect.signature(function).return_annotation
        function.__signature__ = inspect.signature(group).replace(return_annotation=returned)  # type: ignore[attr-defined]
        lines = (f"{name}: {each.metadata['help']}" for name, each in declared(group).items())
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *lines])
        return function

    return add
