"""A request's hard limits on actions, where the controller must apply them without the server."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan_client.errors import BadSetting

Vector = NDArray[np.float64]

_DEFAULTS = {"action_low": -np.inf, "action_high": np.inf, "max_action_change": np.inf}
LIMIT_FIELDS = tuple(_DEFAULTS)


@dataclass(frozen=True)
class Limits:
    """Each has one number for each action, infinite where there is no limit."""

    low: Vector
    high: Vector
    change: Vector

    @classmethod
    def of(cls, fields: Mapping[str, Any], size: int) -> Limits:
        """A limit that is malformed counts as none: it is the server's to refuse, with the cause."""

        def each(name: str, default: float) -> Vector:
            try:
                values = np.broadcast_to(np.asarray(fields.get(name, default), dtype=np.float64), size)
            except (TypeError, ValueError):
                return np.full(size, default)
            return np.where(np.isfinite(values), values, default)

        return cls(*(each(name, default) for name, default in _DEFAULTS.items()))

    def within(self, low: ArrayLike, high: ArrayLike) -> Limits:
        return replace(self, low=np.maximum(self.low, low), high=np.minimum(self.high, high))

    def enforce(self, action: list[float], before: list[float]) -> list[float]:
        """The nearest allowed action. Where the change limit and the bounds disagree, the bounds win."""
        # The server's own actions keep the limit by this subtraction, and must pass unchanged.
        too_far = np.abs(np.subtract(action, before)) > self.change
        reached = np.where(too_far, np.clip(action, before - self.change, before + self.change), action)
        return np.clip(reached, self.low, self.high).tolist()

    def in_reach(self, before: list[float]) -> list[float]:
        """`before`, moved just far enough that the nearest bound can be reached from it in one decision."""
        # Short of the whole change, so that the server's rounding cannot leave the bound out of reach.
        rounding = 4 * np.spacing(np.abs(np.clip(before, self.low, self.high)) + np.abs(before))
        margin = np.maximum(self.change - rounding, 0)
        return np.clip(before, self.low - margin, self.high + margin).tolist()


def as_action(value: ArrayLike, name: str) -> list[float]:
    try:
        action = np.array(value, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        action = np.empty(0)
    # The server refuses what overflows float32, and this action is sent to it once it has run.
    if action.ndim != 1 or not action.size or not (np.abs(action) <= np.finfo(np.float32).max).all():
        raise BadSetting(f"{name} must be a list of finite numbers, one for each action, not {value!r}")
    return action.tolist()
