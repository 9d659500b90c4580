"""Discrete actions: the levels that a plan may take, and rounding plans to them."""

import math
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.interpreter import Places
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

SWITCHES = "i8[::1], f8[:, ::1], i8[::1], i8[::1], f8[::1], f8[::1]"  # A kernel's types for `Switches`.
ROUNDING = 1e-6  # Of a level in float32, where the bounds are ±1.


class Switches(NamedTuple):
    """Each has an entry for each discrete action, with its bounds at ±1."""

    actions: Places
    levels: Reals  # (actions, levels): those within the request's bounds. The last repeats, to fill the row.
    holds: Places  # The fewest decisions for which a level is kept.
    locked: Places  # The first decisions of the plan, for which `before` must still be kept.
    before: Reals  # The action before the plan, or NaN.
    max_change: Reals

    def rounded(self, plans: Floats) -> Floats:
        """Each decision at its nearest allowed level. `plans` is (horizon, plans, size)."""
        return self.carried(plans, np.zeros((plans.shape[1], 2)))

    def carried(self, plans: Floats, styles: Reals) -> Floats:
        """With each rounding error carried forward, so that a duty cycle is kept.

        `styles` has, for each plan, the decisions over which it averages, or 0 to carry nothing; and the error that it
        starts with, in those decisions times the gap between levels. A positive one keeps it ahead of the relaxed plan.
        """
        rounded = np.array(plans, np.float32, order="C")
        _round(rounded, styles, *self)
        return rounded

    def pins(self, horizon: int, size: int) -> Floats:
        """(horizon, 1, size): the actions that no plan may change, and NaN for the rest."""
        pins = np.full((horizon, 1, size), np.nan, np.float32)
        for action, locked, before in zip(self.actions, self.locked, self.before, strict=True):
            pins[:locked, 0, action] = before
        return pins


@kernel(f"f4[:, :, ::1], f8[:, ::1], {SWITCHES}")
def _round(
    plans: Floats,
    styles: Reals,
    actions: Places,
    levels: Reals,
    holds: Places,
    locked: Places,
    before: Reals,
    max_change: Reals,
) -> None:
    steps = len(plans)
    for plan in range(plans.shape[1]):
        for index in range(len(actions)):
            which, span = actions[index], max(holds[index], int(styles[plan, 0]))
            gap = levels[index, min(1, levels.shape[1] - 1)] - levels[index, 0]
            carry, level, kept = styles[plan, 1] * span * gap, before[index], locked[index]
            for step in range(steps):
                wanted = relaxed = np.float64(plans[step, plan, which])
                if styles[plan, 0]:  # A new level is kept for the whole span, so that is what it must suit.
                    wanted = carry / span
                    for later in range(step, step + span):
                        wanted += plans[min(later, steps - 1), plan, which] / span
                nearest, least = level, math.inf
                for place in range(levels.shape[1] if kept <= 0 else 0):
                    each = levels[index, place]
                    if not (abs(each - level) > max_change[index] + ROUNDING or abs(each - wanted) >= least):
                        nearest, least = each, abs(each - wanted)
                kept = kept - 1 if abs(nearest - level) < ROUNDING else span - 1
                plans[step, plan, which] = level = nearest
                carry += relaxed - level
