"""Hard limits on a plan's actions."""

from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel, subroutine

NONE = np.empty(0)


class ActionLimits(NamedTuple):
    """Bounds; the most that an action may differ from the one before it; and that before the first. Two may be NONE."""

    low: Reals
    high: Reals
    max_change: Reals = NONE
    previous: Reals = NONE  # Without it, the first action is free of the change limit.

    def enforce(self, plans: Floats) -> Floats:
        """The nearest allowed action at each step in turn, to float32's rounding. `plans` is (horizon, plans, size)."""
        allowed = np.array(plans, np.float32, order="C")
        _enforce(allowed, *self)
        return allowed

    def in_robot_units(self, plan: Floats, middle: Reals, half: Reals) -> Reals:
        """One plan, (horizon, size), within these limits so exactly that a client's own subtraction finds them kept."""
        actions = np.empty(plan.shape)
        _in_robot_units(plan, middle, half, *self, actions)
        return actions


@subroutine
def _reachable(action: float, before: float, change: float) -> float:
    """The sum may round outwards, and the float next to it is then inside."""
    nearest = min(max(action, before - change), before + change)
    return float(np.nextafter(nearest, before)) if abs(nearest - before) > change else nearest


@kernel("f8, f8, f8")
def reachable(action: float, before: float, change: float) -> float:
    """The nearest to `action` that may follow `before`."""
    return _reachable(action, before, change)


@kernel("f4[:, :, ::1], f8[::1], f8[::1], f8[::1], f8[::1]")
def _enforce(plans: Floats, low: Reals, high: Reals, change: Reals, previous: Reals) -> None:
    for step in range(len(plans)):
        for plan in range(plans.shape[1]):
            for which in range(len(low)):
                action = min(max(plans[step, plan, which], low[which]), high[which])
                if len(change) and (step or len(previous)):
                    before = plans[step - 1, plan, which] if step else previous[which]
                    action = min(max(action, before - change[which]), before + change[which])
                plans[step, plan, which] = action


@kernel("f4[:, :], f8[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[:, ::1]")
def _in_robot_units(
    unit: Floats, middle: Reals, half: Reals, low: Reals, high: Reals, change: Reals, previous: Reals, plan: Reals
) -> None:
    for step in range(len(plan)):
        for which in range(len(low)):
            action = min(max(middle[which] + unit[step, which] * half[which], low[which]), high[which])
            if len(change) and (step or len(previous)):
                action = _reachable(action, plan[step - 1, which] if step else previous[which], change[which])
            plan[step, which] = action
