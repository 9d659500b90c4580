"""Writes the recipes in docs/settings.md from their declarations. Run it as a module, from the top of a checkout."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rhoplan_training.config import PROFILES, STATE_FIT, Config
from rhoplan_training.support.markdown import table, write_section


def section() -> str:
    profiles = [f"- `{name}`: {_changes(settings)}" for name, settings in PROFILES.items()]
    return "\n\n".join([*_sections(Config, ""), "### Profiles", *profiles])


def _sections(settings: type[BaseModel], path: str) -> Iterator[str]:
    comments = dict(re.findall(r"^    (\w+): .*?  # (?!type:)(.*)$", inspect.getsource(settings), re.MULTILINE))
    rows, nested = [], []
    for name in inspect.get_annotations(settings):  # Those that it inherits are in its parent's table.
        field = settings.model_fields[name]
        if tables := [each for each in _members(field) if isinstance(each, type) and issubclass(each, BaseModel)]:
            nested += [(each, f"{path}.{name}".lstrip(".")) for each in tables]
            continue
        default = _toml(field.default)
        if path == "fit" and name in STATE_FIT:
            default += f"; state model {_toml(STATE_FIT[name])}"
        choices = [
            _toml(choice) for each in _members(field) if get_origin(each) is Literal for choice in get_args(each)
        ]
        either = f"{' or '.join(choices)}. " if len(choices) > 1 else ""
        rows.append([f"`{name}`", default, (either + comments.get(name, "")).strip()])
    yield f"### `[{path}]`" if path else "### At the top"
    if settings.__doc__:
        yield inspect.cleandoc(settings.__doc__)
    yield table(["Setting", "Default", "Meaning"], rows)
    for each in nested:
        yield from _sections(*each)


def _members(field: FieldInfo) -> tuple[Any, ...]:
    """The types of a union, or the one type."""
    return (field.annotation,) if get_origin(field.annotation) in (None, Literal) else get_args(field.annotation)


def _changes(settings: dict[str, Any]) -> str:
    return ", ".join(f"`{name} = {json.dumps(value)}`" for name, value in _flat(settings, "")) or "The defaults."


def _flat(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _toml(value: Any) -> str:
    return "None" if value is None else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    write_section(Path("docs/settings.md"), "recipes", section())
