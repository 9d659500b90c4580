"""A caller's values as the lists, dicts and numbers that JSON holds. This runs at every decision."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_MISSING = 1e30  # A number this large is a sensor's mark for "no reading".


class Rows(list[Any]):
    """A list whose entries are plain already, and that nobody will change. `plain` does not walk it."""

    __slots__ = ()


_AS_IS = frozenset({float, int, str, bool, type(None), Rows})


def plain(value: Any) -> Any:
    """A copy, since callers often refill one buffer. What JSON cannot hold is left for the request to refuse."""
    kind = type(value)
    if kind is np.ndarray:
        return value.tolist()
    if kind in _AS_IS:
        return value
    if kind is list or kind is tuple:
        return list(value) if _AS_IS.issuperset(map(type, value)) else [plain(each) for each in value]
    if kind is dict or isinstance(value, Mapping):
        return {key: each if type(each) in _AS_IS else plain(each) for key, each in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return [plain(each) for each in value] if isinstance(value, (list, tuple)) else value


def plain_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A request's body. A field that is None is left out."""
    return {name: each if type(each) in _AS_IS else plain(each) for name, each in fields.items() if each is not None}


def has_gap(reading: Any) -> bool:
    """Whether a plain reading holds None, or a number that is not finite. Text is no gap, but a mistake."""
    if not isinstance(reading, (dict, list)):
        return reading is None or (isinstance(reading, (int, float)) and not abs(reading) < _MISSING)
    parts = reading.values() if isinstance(reading, dict) else reading
    try:
        return not math.hypot(*parts) < _MISSING
    except (TypeError, OverflowError):
        return any(map(has_gap, parts))


def is_finite(values: Any) -> bool:
    """Whether these are all finite numbers, flat or keyed."""
    if isinstance(values, Mapping):
        return all(map(is_finite, values.values()))
    try:
        return bool((np.abs(np.asarray(values, dtype=np.float64)) < _MISSING).all())
    except (TypeError, ValueError, OverflowError):
        return False
