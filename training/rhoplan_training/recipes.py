"""Writes the recipes in docs/settings.md from their declarations. Run it as a module, from the top of a checkout."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rhoplan_training.config import PROFILES, STATE_FIT, Config
from rhoplan_training.support.markdown import table, write_section
from rhoplan_training.support.settings import only_for


def section() -> str:
    profiles = [f"- `{name}`: {_changes(settings)}" for name, settings in PROFILES.items()]
    return "\n\n".join([*_sections(Config, ""), "### Profiles", *profiles])


def _sections(settings: type[BaseModel], path: str) -> Iterator[str]:
    rows, nested = [], list[str]()
    schemas = settings.model_json_schema()["properties"]
    for name, field in settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            nested += _sections(type(field.default), f"{path}.{name}".lstrip("."))
            continue
        default = _toml(field.default)
        if path == "fit" and name in STATE_FIT:
            default += f"; state model {_toml(STATE_FIT[name])}"
        schema, only = schemas[name], only_for(field)
        choices = " or ".join(map(_toml, schema.get("anyOf", [schema])[0].get("enum", [])))
        meaning = [only and f"{only.title()} only.", choices and f"{choices}.", field.description]
        rows.append([f"`{name}`", default, " ".join(filter(None, meaning))])
    yield f"### `[{path}]`" if path else "### At the top"
    if settings.__doc__:
        yield settings.__doc__
    yield from [table(["Setting", "Default", "Meaning"], rows), *nested]


def _changes(settings: dict[str, Any]) -> str:
    return ", ".join(f"`{name} = {json.dumps(value)}`" for name, value in _flat(settings, "")) or "The defaults."


def _flat(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _toml(value: Any) -> str:
    return "None" if value is None else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    write_section(Path("docs/settings.md"), "recipes", section())
