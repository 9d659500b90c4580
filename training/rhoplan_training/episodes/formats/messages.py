"""A topic's decoded messages as columns. A field is named by its path, as `/odom.pose.pose.position.x`."""

import dataclasses
import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.topic import Topic, is_asked

_LONGEST = 256  # A longer array is a picture, a scan or a map.
_LABELS = ("name", "joint_names", "child_frame_id")  # Fields that say what the numbers beside them are of.
# A quaternion's angles about z, then the new y, then the new x.
_ANGLES: dict[str, Callable[[float, float, float, float], float]] = {
    "roll": lambda x, y, z, w: math.atan2(2 * (w * x + y * z), w * w - x * x - y * y + z * z),
    "pitch": lambda x, y, z, w: math.asin(max(-1, min(1, 2 * (w * y - x * z) / (x * x + y * y + z * z + w * w)))),
    "yaw": lambda x, y, z, w: math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z),
}

Keys = tuple[str | int, ...]


class Collector:
    """Gathers one topic. Only its first message is decoded, unless one of its columns is asked for."""

    def __init__(self, path: Path, name: str, asked: Sequence[str]) -> None:
        self._path, self._name, self._asked = path, name, asked
        self._columns: dict[str, Keys] = {}
        self._values: dict[str, array[float]] = {}
        self._labels: dict[Keys, object] = {}
        self._arrivals, self._stamps = array("q"), array("q")

    def add(self, arrival: int, data: bytes, decode: Callable[[bytes], object]) -> None:
        if self._values or not self._arrivals:
            message = decode(data)
            if not self._arrivals:
                self._start(message)
            for keys, label in self._labels.items():
                if (found := _at(message, keys)) != label:
                    raise RhoplanError(
                        f"{self._path}: the topic {quote(self._name)} mixes messages about {quote(str(label))} and "
                        f"{quote(str(found))}, so a column would mix them too. Record each on a topic of its own"
                    )
            for column, values in self._values.items():
                value = _at(message, self._columns[column])
                values.append(float(value) if isinstance(value, int | float | np.number | np.bool_) else math.nan)
            self._stamps.append(_stamp(message))
        self._arrivals.append(arrival)

    def topic(self) -> Topic:
        stamps = np.array(self._stamps) if self._values and any(self._stamps) else None
        values = {column: np.array(each) for column, each in self._values.items()}
        return Topic(self._name, list(self._columns), np.array(self._arrivals), stamps, values)

    def _start(self, message: object) -> None:
        for keys in _numbers(message, ()):
            path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
            self._columns[self._name + path] = keys
        self._values = {column: array("d") for column in self._columns if is_asked(column, self._asked)}
        above = {
            self._columns[column][:depth] for column in self._values for depth in range(len(self._columns[column]))
        }
        labels = {(*keys, label): _at(message, (*keys, label)) for keys in above for label in _LABELS}
        self._labels = {keys: label for keys, label in labels.items() if isinstance(label, str | list)}


def _numbers(value: Any, keys: Keys) -> Iterator[Keys]:
    if isinstance(value, int | float | np.number | np.bool_):
        yield keys
    elif isinstance(value, list | np.ndarray):
        for at, inner in enumerate(value if len(value) <= _LONGEST else ()):
            yield from _numbers(inner, (*keys, at))
    elif isinstance(value, dict) or dataclasses.is_dataclass(value):
        names = list(value) if isinstance(value, dict) else _variables(value)
        for name in (name for name in names if name != "header"):
            yield from _numbers(_at(value, (name,)), (*keys, name))
        if set(names) == set("xyzw"):
            yield from ((*keys, angle) for angle in _ANGLES)


def _variables(message: Any) -> list[str]:
    """Its other fields, which have a default, are constants."""
    return [field.name for field in dataclasses.fields(message) if field.default is dataclasses.MISSING]


def _at(value: Any, keys: Keys) -> Any:
    """None where a message lacks the field."""
    for key in keys:
        if isinstance(key, int):
            value = value[key] if isinstance(value, list | np.ndarray) and key < len(value) else None
            continue
        inner = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
        if inner is None and key in _ANGLES:
            parts = [_at(value, (axis,)) for axis in "xyzw"]
            inner = _ANGLES[key](*parts) if None not in parts and any(parts) else None
        value = inner
    return value


def _stamp(message: object) -> int:
    """0 if it has none."""
    stamp = _at(message, ("header", "stamp")) or _at(message, ("stamp",)) or _at(message, ("timestamp",))
    seconds, rest = _at(stamp, ("sec",)), _at(stamp, ("nanosec",)) or _at(stamp, ("nsec",))
    return int(seconds or 0) * 10**9 + int(rest or 0)
