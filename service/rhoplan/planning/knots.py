"""The directions in which a Gauss-Newton step may change a plan: each action, along straight lines between knots.

Direction k × size + a moves action a by 1 at knot k, and by less out to the knots on either side.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.interpreter import LINEAR, LOWER, NORM, QUADRATIC, UPPER, Places
from rhoplan.planning.limits import ActionLimits
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

HARD = -2  # As the owner of a row.

_CROWDING = 1.6  # Knots are closer at the start of a plan, since that is the part that runs.


class Knots(NamedTuple):
    left: Places  # For each decision, the last knot that is not after it,
    share: Reals  # and how far it lies towards the next.
    lengths: Reals  # For each direction, the decisions that it moves, in all.

    def probes(self, centre: Floats, length: float) -> tuple[Floats, Reals]:
        """`centre`, (horizon, size), and then a probe along each direction; and each probe's signed length."""
        plans = np.empty((len(centre), 1 + len(self.lengths), centre.shape[1]), np.float32)
        lengths = np.zeros(len(self.lengths))
        _probes(centre, self.left, self.share, length, plans, lengths)
        return plans, lengths

    def moved(self, centre: Floats, steps: Reals) -> Floats:
        """A plan for each row of `steps`."""
        plans = np.empty((len(centre), len(steps), centre.shape[1]), np.float32)
        _moved(centre, self.left, self.share, steps, plans)
        return plans

    def most_limit_rows(self, limits: ActionLimits) -> int:
        return len(self.left) * len(limits.low) * (2 if len(limits.max_change) else 1) - len(self.lengths)

    def write_limits(self, centre: Floats, limits: ActionLimits, rows: Reals, terms: Reals, owners: Places) -> int:
        """The first `terms` are simple bounds, one for each direction. Gives how many rows follow them."""
        return _write_limits(centre, self.left, self.share, *limits, rows, terms, owners)


@lru_cache(maxsize=128)
def knots_of(horizon: int, count: int, size: int) -> Knots:
    places = np.arange(count) + np.round((horizon - count) * np.linspace(0, 1, count) ** _CROWDING)
    along = np.interp(np.arange(horizon), places, np.arange(count)) if count else np.zeros(horizon)
    left = along.astype(np.int64)
    lengths = np.bincount(left, 1 - (along - left), count + 1) + np.bincount(left + 1, along - left, count + 2)[:-1]
    return Knots(left, along - left, lengths[:count].repeat(size).astype(np.float64))


@kernel("f4[:, :], i8[::1], f8[::1], f8, f4[:, :, ::1], f8[::1]")
def _probes(centre: Floats, left: Places, share: Reals, length: float, plans: Floats, lengths: Reals) -> None:
    """Each goes inwards, since a model is only to be trusted within the bounds."""
    steps, size = centre.shape
    for step in range(steps):
        for plan in range(plans.shape[1]):
            for which in range(size):
                plans[step, plan, which] = centre[step, which]
        for which in range(size if len(lengths) else 0):
            for knot in range(left[step], left[step] + 1 + (share[step] > 0)):
                if abs(centre[step, which]) >= abs(lengths[knot * size + which]):
                    lengths[knot * size + which] = centre[step, which]
    for direction in range(len(lengths)):
        lengths[direction] = -length if lengths[direction] > 0 else length
    for step in range(steps if len(lengths) else 0):
        for which in range(size):
            direction = left[step] * size + which
            plans[step, 1 + direction, which] += (1 - share[step]) * lengths[direction]
            if share[step]:
                plans[step, 1 + direction + size, which] += share[step] * lengths[direction + size]


@kernel("f4[:, :], i8[::1], f8[::1], f8[:, ::1], f4[:, :, ::1]")
def _moved(centre: Floats, left: Places, share: Reals, steps: Reals, plans: Floats) -> None:
    size = centre.shape[1]
    for step in range(len(centre)):
        for plan in range(len(steps)):
            for which in range(size):
                direction = left[step] * size + which
                change = (1 - share[step]) * steps[plan, direction]
                if share[step]:
                    change += share[step] * steps[plan, direction + size]
                plans[step, plan, which] = centre[step, which] + change


@kernel("f4[:, :], i8[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], i8[::1]")
def _write_limits(
    centre: Floats,
    left: Places,
    share: Reals,
    low: Reals,
    high: Reals,
    change: Reals,
    previous: Reals,
    rows: Reals,
    terms: Reals,
    owners: Places,
) -> int:
    """No step at all is always allowed, though rounding may have put the centre just outside."""
    (steps, size), directions, count = centre.shape, rows.shape[1], 0
    for step in range(steps):
        at_knot = not share[step] and (not step or left[step] != left[step - 1])
        for which in range(size):
            action = centre[step, which]
            for of_change in range(2 if len(change) and step else 1):
                lower, upper = low[which] - action, high[which] - action
                if of_change:
                    made = action - centre[step - 1, which]
                    lower, upper = -change[which] - made, change[which] - made
                elif len(change) and len(previous) and not step:
                    made = action - previous[which]
                    lower, upper = max(lower, -change[which] - made), min(upper, change[which] - made)
                at = left[step] * size + which
                if of_change or not at_knot:
                    for direction in range(directions):
                        rows[count, direction] = 0.0
                    for back in range(1 + of_change):
                        direction, sign = left[step - back] * size + which, 1 - 2 * back
                        rows[count, direction] += sign * (1 - share[step - back])
                        if share[step - back]:
                            rows[count, direction + size] += sign * share[step - back]
                    at, owners[count] = directions + count, HARD
                    count += 1
                terms[at, LOWER], terms[at, UPPER], terms[at, NORM] = min(lower, 0.0), max(upper, 0.0), 1.0
                terms[at, LINEAR] = terms[at, QUADRATIC] = 0.0
    return count
