"""A run's settings, from a config file and the options that override it."""

import json
import os
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tutelage_core.errors import UsageError
from tutelage_core.storage import check_format
from tutelage_trainer.settings import Settings

FORMAT_VERSION = 1


def read_config(name: str | os.PathLike[str]) -> dict[str, Any]:
    """A TOML or JSON file of settings, a run's own config.json, or the name of one that we ship."""
    shipped = files("tutelage") / "configs" / f"{Path(name).name}.toml"
    path = (
        shipped if Path(name).name == name and shipped.is_file() and not Path(name).is_file() else Path(name)
    )
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = dict(json.loads(text) if path.name.lower().endswith(".json") else tomllib.loads(text))
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(
            f"Could not read the config {name}: {error}. Give a UTF-8 TOML or JSON file."
        ) from error
    check_format(f"The config {name}", values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    if values.get("tutelage") == "distill":
        values = {key: value for key, value in values.get("config", {}).items() if key != "inputs"}
    return values


def make_settings(values: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"][:2]))
        if first["type"] == "extra_forbidden":
            known = Settings.model_fields if len(first["loc"]) == 1 else Settings().mix.model_dump()
            raise UsageError(f"There is no setting {name!r}. The settings are: {', '.join(known)}.") from None
        wanted = "Give gold:teacher batches, such as 1:3" if name == "interleave" else first["msg"]
        raise UsageError(f"The setting {name} cannot be {first['input']!r}. {wanted}.") from None
