"""A goal or a reference, as bands: both as it was stated, and as the search pursues it.

The search departs from the stated objective in three ways. A far target is brought within reach, or its pull would
swamp every other column and charge. Where the target rests, what it leaves free is charged a little for drifting, or a
wheel that has arrived could spin for ever. And on a learned model, smoothing grows with the distance to go, or the plan
would shake the robot for the millimetres that the model's errors promise.
"""

import math
from dataclasses import dataclass

import numpy as np

from rhoplan.planning.interpreter import Places
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

# The charge for drifting as fast as a column can, as a share of that for smoothing. It takes about its inverse in
# decisions to overcome smoothing and come to rest.
_REST = 0.05
_FARTHEST = 2.0  # In goal units. From here on, smoothing grows only as fast as the pull does.
_NEGLIGIBLE = 0.05  # Smoothing that would grow by less is left as it is.
LAST_PART = 4  # Drift is measured over the last of this many parts of a plan, so that the others may manoeuvre.
# A robot that is this near its target, in goal units, and drifts at this share of its fastest, is charged throughout.
_ARRIVED, _SPINNING = 0.02, 0.02
_FAINT = 0.3  # Otherwise only the plan's end is, by this share of the gain: a wheeled robot must turn to park well.
_SHORT = 0.02  # In goal units: a plan that ends this far from its goal has not arrived.
_RESTING = 0.1  # And if it moves by under this share of that distance, it is not on its way.


@dataclass
class Tracking:
    """Its bands are the first of a task's: one for each aimed signal, one for each column's drift, and smoothing's."""

    targets: Reals  # (rows, columns), with NaN for what is free. The last row holds.
    weights: Reals
    recent: Reals  # Consecutive observations, ending with the present one.
    units: Reals  # Of each column, and then of each cosine.
    angles: Places
    turns: Reals
    reach: Reals  # How far each column can move within `usual_horizon`.
    usual_horizon: int
    smoothing: float
    smoothing_gains: Reals
    calming: float  # Smoothing grows by this, times the weighted squared distance to go.
    drift: Reals | None  # Like `reach`, as the scale of the charge for drifting. None for a model without data.

    def widen(self, travel: Reals) -> None:
        """Let each column's target lie at least as far away as it has been seen to `travel`."""
        travel = np.r_[travel, np.full(len(self.reach) - len(travel), np.inf)]  # A quaternion's angles never drift.
        self.reach = np.maximum(self.reach, travel)
        # A column that has no slope here may still be moved, as a wheeled robot is sideways.
        self.drift = travel + 0.1 * min(1, travel[travel < np.inf].max() or 1) if self.drift is None else self.reach

    @property
    def columns(self) -> list[int]:
        """Those that have a target at any decision."""
        return np.flatnonzero((self.weights > 0) & ~np.isnan(self.targets).all(axis=0)).tolist()

    def write(self, bands: Reals, *, guided: bool) -> tuple[bool, bool, bool]:
        """Gives whether any decision has a target, whether any charge was changed, and whether the last ones rest."""
        rest = math.sqrt(_REST * self.smoothing) if guided else 0.0
        scales = (
            self.units,
            self.angles,
            self.turns,
            self.reach,
            self.reach if self.drift is None else self.drift,
            float(self.usual_horizon),
        )
        return _write(
            self.targets,
            self.weights,
            self.recent,
            *scales,
            guided,
            rest,
            self.smoothing_gains,
            self.calming * guided,
            bands,
        )

    def rests_short(self, observations: Reals) -> bool:
        """Whether a plan with these, (columns, decisions), stays where it is and away from the last target."""
        return _rests_short(self.targets, self.weights, self.units, self.angles, self.turns, observations)


@kernel("f8[:, ::1], f8[::1], f8[:, ::1], f8[::1], i8[::1], f8[::1], f8[::1], f8[::1], f8, b1, f8, f8[::1], f8, "
        "f8[:, :, ::1]")  # fmt: skip
def _write(
    targets: Reals,
    weights: Reals,
    recent: Reals,
    units: Reals,
    angles: Places,
    turns: Reals,
    reach: Reals,
    drift: Reals,
    usual_horizon: float,
    guided: bool,
    rest: float,
    smoothing: Reals,
    calming: float,
    bands: Reals,
) -> tuple[bool, bool, bool]:
    present = recent[len(recent) - 1]
    columns, steps, cared, moved, resting = len(present), bands.shape[2], False, False, True
    distances = np.empty((2, steps))  # Squared, in goal units: plain, and weighted.
    for step in range(steps):
        distances[0, step] = distances[1, step] = 0.0
    for column in range(columns):
        cosine = -1
        for index in range(len(angles)):
            if angles[index] == column:
                cosine = columns + index
        for step in range(steps):
            target, gain = targets[min(step, len(targets) - 1), column], math.sqrt(weights[column])
            if not gain or target != target:
                target = gain = 0.0
            elif step > steps // 2 and step < len(targets):
                resting &= target == targets[step - 1, column]
            cared |= gain > 0
            if cosine >= 0:
                target *= math.tau / turns[cosine - columns]
                bands[0, cosine, step] = bands[1, cosine, step] = math.cos(target)
                bands[2, cosine, step], target = gain / units[cosine], math.sin(target)
            elif gain and guided:
                farthest = reach[column] * (1 + step / usual_horizon)  # So one that moves as the data do is left alone.
                if abs(target - present[column]) > farthest:
                    target, moved = present[column] + math.copysign(farthest, target - present[column]), True
            bands[0, column, step] = bands[1, column, step] = target
            bands[2, column, step] = gain / units[column]
            if cosine < 0 and gain:
                squared = ((target - present[column]) / units[column]) ** 2
                distances[0, step] += squared
                distances[1, step] += weights[column] * squared
    for column in range(columns):
        free, fastest, gone = resting and not bands[2, column, steps - 1], drift[column] / usual_horizon, 0.0
        for row in range(1, len(recent)):
            change = recent[row, column] - recent[row - 1, column]
            for index in range(len(angles)):
                change -= turns[index] * np.floor(change / turns[index] + 0.5) if angles[index] == column else 0.0
            gone += change
        spinning = distances[0, steps - 1] < _ARRIVED**2 and abs(gone) > _SPINNING * fastest * (len(recent) - 1)
        for step in range(steps):
            share = free * (1.0 if spinning else _FAINT * (step == steps - 1))
            bands[2, len(units) + column, step] = share * rest / fastest / max(1, steps // LAST_PART)
    nearest = 0
    for step in range(steps):
        nearest = step if distances[1, step] < distances[1, nearest] else nearest
    # Past one unit, the way is longer than any in the data, and the plan would leave them to make haste.
    growth = calming * distances[1, nearest] * (1 + min(distances[0, nearest], _FARTHEST**2) ** 2 / 2)
    growth = growth if growth > _NEGLIGIBLE else 0.0
    for which in range(len(smoothing)):
        for step in range(steps):
            bands[2, len(units) + columns + which, step] = smoothing[which] * math.sqrt(1 + growth)
    return cared, moved or growth > 0, resting


@kernel("f8[:, ::1], f8[::1], f8[::1], i8[::1], f8[::1], f8[:, :]")
def _rests_short(
    targets: Reals, weights: Reals, units: Reals, angles: Places, turns: Reals, observations: Reals
) -> bool:
    steps, short, travel = observations.shape[1], 0.0, 0.0
    for column in range(len(weights)):
        end, unit = observations[column, steps - 1], units[column]
        gap = targets[min(steps, len(targets)) - 1, column] - end
        if not weights[column] or gap != gap:
            continue
        for index in range(len(angles)):
            if angles[index] == column:
                gap -= turns[index] * np.floor(gap / turns[index] + 0.5)
                unit = max(unit, units[len(weights) + index]) * turns[index] / math.tau
        short = max(short, abs(gap) / unit)
        for step in range(steps):
            travel = max(travel, abs(observations[column, step] - end) / unit)
    return short > _SHORT and travel < _RESTING * min(short, 0.2)
