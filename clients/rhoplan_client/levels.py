"""Discrete actions, where the controller must keep to their levels and to `min_hold` without the server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from rhoplan_client.limits import Limits

_ROUNDING = 1e-6  # Of the largest level, as when an action has been through float32.


@dataclass(frozen=True)
class Levels:
    """Each field has an entry for each action. A continuous one has no levels."""

    levels: Sequence[Sequence[float] | None]
    names: Sequence[str] = ()

    def missed(self, action: Sequence[float]) -> int | None:
        """The first discrete action that is at none of its levels."""
        pairs = enumerate(zip(self.levels, action, strict=False))
        return next((at for at, (own, value) in pairs if own and not _same(_nearest(own, value), value, own)), None)

    def nearest(self, action: Sequence[float]) -> list[float]:
        return [_nearest(own, value) if own else value for own, value in zip(self.levels, action, strict=True)]

    def holds(self, min_hold: Any) -> list[int]:
        """One that is malformed counts as none: it is the server's to refuse."""
        given = [min_hold.get(name) for name in self.names] if isinstance(min_hold, Mapping) else []
        return [int(hold) if isinstance(hold, Integral) else 1 for hold in given or [1] * len(self.levels)]

    def held(self, min_hold: Any, before: Sequence[Sequence[float]]) -> list[bool]:
        """Whether each action must stay at its level. `before` are all the known earlier ones, oldest first."""
        found = []
        for at, (own, hold) in enumerate(zip(self.levels, self.holds(min_hold), strict=True)):
            run = 0
            while own and run < min(hold, len(before)) and _same(before[-1 - run][at], before[-1][at], own):
                run += 1
            found.append(0 < run < hold)
        return found

    def enforce(
        self, action: list[float], before: Sequence[Sequence[float]], limits: Limits, min_hold: Any
    ) -> list[float]:
        """The nearest allowed action. Where they disagree, the bounds win over `min_hold` and the change limit."""
        last = list(before[-1])
        allowed = limits.enforce(action, last)
        for at, (own, held) in enumerate(zip(self.levels, self.held(min_hold, before), strict=True)):
            if not own:
                continue
            room = _ROUNDING * max(map(abs, own))
            inside = [level for level in own if limits.low[at] - room <= level <= limits.high[at] + room]
            reached = [level for level in inside if abs(level - last[at]) <= limits.change[at] + room]
            if not inside:
                allowed[at] = _nearest(own, allowed[at])
            elif held or not reached:
                allowed[at] = _nearest(inside, last[at])
            else:
                allowed[at] = _nearest(reached, action[at])
        return allowed


def _nearest(levels: Sequence[float], value: float) -> float:
    return float(min(levels, key=lambda level: abs(level - value)))


def _same(first: float, second: float, levels: Sequence[float]) -> bool:
    return abs(first - second) <= _ROUNDING * max(map(abs, levels))
