"""Declares a recipe's settings. Light to import."""

from typing import Any

from pydantic import Field
from pydantic.fields import FieldInfo


def setting(default: Any, meaning: str, only: str | None = None, **limits: Any) -> Any:
    """`meaning` is its entry in the manual. `only` is the one kind of model that it applies to."""
    return Field(default, description=meaning, json_schema_extra={"only": only}, **limits)


def only_for(field: FieldInfo) -> Any:
    return field.json_schema_extra["only"] if isinstance(field.json_schema_extra, dict) else None
