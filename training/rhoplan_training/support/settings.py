"""Declares a recipe's settings. Light to import."""

from typing import Any

from pydantic import Field


def added(default: Any, **limits: Any) -> Any:
    """A setting that earlier releases lacked. Its default is not stored, so their checkpoints keep their names."""
    return Field(default, exclude_if=lambda value: value == default, **limits)
