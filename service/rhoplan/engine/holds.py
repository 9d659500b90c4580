"""A request's `min_hold` and limits, as they bear on a model's discrete actions."""

import math
from itertools import takewhile

import numpy as np

from rhoplan.bundle.interface import Interface
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, quote
from rhoplan.planning.limits import ActionLimits
from rhoplan.planning.switches import ROUNDING, Switches

_SAME = 1e-6  # Of an action's range: what float32, or a log's digits, may leave of a level.


def switches_of(request: PlanRequest, interface: Interface, limits: ActionLimits) -> Switches | None:
    """None if every action is continuous. `limits` are in the robot's units, and the request's actions are checked."""
    if not (interface.action_levels or request.min_hold):
        return None
    names = interface.action_labels
    discrete = [which for which, levels in enumerate(interface.action_levels) if levels]
    holds = request.min_hold or {}
    for name in holds.keys() - {names[which] for which in discrete}:
        known = ", ".join(names[which] for which in discrete) or "none"
        raise InvalidRequest(
            f"min_hold names {quote(name)}, which is not a discrete action; this model's are: {known}", field="min_hold"
        )
    middle, half = interface.action_scaling
    tables, rows, taken = [], [], _taken(request)
    for which in discrete:
        name, unit = names[which], half[which] or 1.0
        low, high, slack = limits.low[which], limits.high[which], 2 * _SAME * unit
        levels = [level for level in interface.action_levels[which] if low - slack <= level <= high + slack]
        change = limits.max_change[which] if len(limits.max_change) else math.inf
        before, hold, locked = taken[-1][which] if taken else math.nan, holds.get(name, 1), 0
        if held := [level for level in interface.action_levels[which] if abs(level - before) <= slack]:
            locked = hold - len(list(takewhile(lambda row: abs(row[which] - before) <= slack, reversed(taken))))  # noqa: B023
            before = held[0]
        bounds = [field for field in ("action_low", "action_high") if getattr(request, field) is not None]
        if not levels:
            raise InvalidRequest(f"{quote(name)} has no level from {low:g} to {high:g}", field=bounds)
        if locked > 0 and before not in levels:
            raise InvalidRequest(
                f"min_hold and the bounds cannot both hold: {quote(name)} must stay at {before:g} for {locked} more "
                f"decision{'s' * (locked > 1)}, but must lie in [{low:g}, {high:g}]",
                field=["min_hold", *bounds],
            )
        if all(abs(level - before) > change + ROUNDING * unit / 2 for level in levels):
            raise InvalidRequest(
                f"max_action_change leaves {quote(name)} no level: it was {before:g}, and may change by {change:g}",
                field=["max_action_change", "pending_actions" if request.pending_actions else "previous_action"],
            )
        tables.append((np.array(levels) - middle[which]) / unit)
        rows.append((hold, max(0, locked), (before - middle[which]) / unit, change / unit))
    table = np.array([each.take(range(max(map(len, tables))), mode="clip") for each in tables])
    held_for, locked_for, befores, changes = np.array(rows).T.copy()
    return Switches(np.array(discrete), table, held_for.astype(np.int64), locked_for.astype(np.int64), befores, changes)


def _taken(request: PlanRequest) -> list[list[float]]:
    """The decisions before the plan, oldest first. A run is counted only as far back as these go, which is safe."""
    past, previous, pending = request.past_actions or [], request.previous_action, request.pending_actions or []
    return [*past, *pending] if pending or previous is None else [*past[:-1], previous]
