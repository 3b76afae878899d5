"""Lists what programs can rely on, a line each. `python -m tests.released.surface` prints the list."""

import dataclasses
import inspect
import json
import typing
from importlib import import_module
from pathlib import Path

import typer

PUBLIC_MODULES = ("tutelage", "tutelage.distances", "tutelage.losses", "tutelage.nn", "tutelage.sklearn")
REQUIRED = " is required"


def surface():
    from tutelage.cli import app

    return sorted({*_command("tutelage", typer.main.get_command(app)), *_routes(), *_names()})


def _command(name, command):
    yield name
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        positional = parameter in arguments
        for flag in [f"<{arguments.index(parameter)}>"] if positional else parameter.opts:
            line = f"{name} {flag}"
            yield line if getattr(parameter, "is_flag", False) else f"{line} VALUE"
            yield from (f"{line} {choice}" for choice in _choices(parameter))
            yield from [f"{line} repeats"] * parameter.multiple
            yield from [f"{line} from ${parameter.envvar}"] * bool(parameter.envvar)
            yield from [line + REQUIRED] * parameter.required
        yield from (f"{name} {flag}" for flag in parameter.secondary_opts)


def _choices(parameter):
    if not hasattr(parameter, "type_descriptor"):  # the releases of Typer that were built on Click
        return getattr(parameter.type, "choices", ())
    annotation = parameter.type_descriptor.annotation
    kinds = (annotation, *typing.get_args(annotation))
    return [word for kind in kinds if typing.get_origin(kind) is typing.Literal for word in kind.__args__]


def _routes():
    """From the OpenAPI file, which another test holds equal to what the server gives."""
    document = json.loads((Path(__file__).parents[2] / "proto" / "openapi.json").read_bytes())
    for path, methods in document["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)
    for name, schema in document["components"]["schemas"].items():
        yield from (f"message {name} {field}" for field in schema.get("properties", ()))
        if name.endswith("Request"):
            yield from (f"message {name} {field}{REQUIRED}" for field in schema.get("required", ()))


def _names():
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield from _member(f"{module.__name__}.{name}", getattr(module, name))


def _member(name, value):
    yield name
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("tutelage")]
        for attribute in {each for base in ours for each in vars(base)}:
            if attribute in ("__init__", "__call__") or not attribute.startswith("_"):
                yield from _member(f"{name}.{attribute}", getattr(value, attribute))
    elif inspect.isroutine(value):
        yield from _parameters(name, value)


def _parameters(name, function):
    signature = inspect.signature(function)
    for place, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for keywords in typing.get_args(parameter.annotation):
                yield from (f"{name} {keyword}=" for keyword in keywords.__annotations__)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            yield f"{name} {parameter.name}="
            yield from [f"{name} {parameter.name} at {place}"] * (parameter.kind < parameter.KEYWORD_ONLY)
            yield from [f"{name} {parameter.name}{REQUIRED}"] * (parameter.default is parameter.empty)
    if dataclasses.is_dataclass(result := signature.return_annotation):
        yield from (f"{name} gives {field.name}" for field in dataclasses.fields(result))


if __name__ == "__main__":
    print("\n".join(surface()))
