"""Classical Runge-Kutta steps for the step-doubling controller, through a whole rollout.

A span is one decision, and the action changes at each whole number. Each row keeps its own clock, so one that meets a
wall in its third decision and one that does in its ninth take their short steps in the same calls. A batch then makes
as many calls as its hardest row, and not as many as the hardest row of each decision in turn.
"""

from collections.abc import Callable, Generator
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.meter import Meter
from rhoplan.runtime.step_control import Attempt, Batch, Times, control

EVALUATIONS, CALLS = 11, 8  # Of the field, for an attempt. The whole step and the first half share their calls.
MOST_ATTEMPTS = 2000  # For each decision that a row has begun.

# `tol` is for a decision, which may take many attempts, and a later contact magnifies an earlier error.
_SHARE = 1 / 32

# Weights of an attempt's eleven rates. The first is shared; then come the whole step's and the first half's in turns.
_WHOLE = np.array([1, 2, 0, 2, 0, 1, 0, 0, 0, 0, 0]) / 6
_FIRST_HALF = np.array([1, 0, 2, 0, 2, 0, 1, 0, 0, 0, 0]) / 12
_HALVES = _FIRST_HALF + np.array([0, 0, 0, 0, 0, 0, 0, 1, 2, 2, 1]) / 12
# The whole step and the halves can agree by chance across a kink, and do agree while friction flips at every stage.
# These are small only if the rates are smooth: their third difference along the step, and how the gap between two
# stages at the same time shrinks with the step.
_ROUGHNESS = np.array([[-1, 0, 1, 0, 1, 0, 0, 0, -1, -1, 1], [0, 0.5, -1, -0.5, 1, 0, 0, 0, -1, 1, 0]]) / 12
# The halves have a sixteenth of the whole step's error, so a fifteenth of the gap (Richardson).
_WEIGHTS = np.array([_HALVES + (_HALVES - _WHOLE) / 15, _HALVES - _WHOLE, *_ROUGHNESS])
_TO_MIDDLE = _FIRST_HALF[:7].astype(np.float32)


class Failure(Enum):
    """Why a row was abandoned."""

    LIMIT = "the request ran out of field evaluations"
    NOT_FINITE = "the derivative gave NaN or an infinity"
    TOO_LARGE = "the state grew too large for float32 to hold it within tol: it may be blowing up"
    NO_STEP = "no step was short enough: the derivative blows up, or jumps too far for this tol"
    TOO_STIFF = (
        f"a decision needed over {MOST_ATTEMPTS:,} steps: the derivative is too stiff, or chatters, for this tol"
    )


class RungeKutta:
    """A `Stepper` for one rollout. Its state is (size, rows), in float64 so that short steps are not rounded away.
    It keeps, for each column, the last decision in which that column was sliding.

    `field` maps states and actions, both (rows, size), to rates per second. `actions` is (horizon, rows, size), and
    `offsets`, (horizon, size), are added at the end of each decision. The field must count its rows on `meter`.
    """

    min_step, max_step = 2.0**-24, 1.0

    def __init__(
        self,
        field: Callable[[Floats, Floats], Floats],
        meter: Meter,
        period_s: float,
        tol: float,
        actions: Floats,
        offsets: Floats | None,
    ) -> None:
        self._field, self._meter, self._period_s, self._offsets = field, meter, period_s, offsets
        self._horizon, self._rows = actions.shape[:2]
        self._actions = actions.reshape(-1, actions.shape[2])
        self._largest = largest_within(tol)
        self.tol, self.easy = tol * _SHARE, tol * _SHARE / 16

    def roll_out(self, z: Floats) -> Generator[None, None, tuple[Floats, list[Failure]]]:
        """States (horizon + 1, rows, size), which are NaN from where a row was abandoned; and why each such row was."""
        horizon, rows = self._horizon, self._rows
        states = np.empty((horizon + 1, rows, z.shape[1]), np.float32)
        states[0], self._ends = z, states[1:].reshape(horizon * rows, -1)
        zeros, counts = np.zeros(rows), np.zeros(rows, np.intp)
        step = np.isfinite(states[0]).all(axis=1).astype(np.float64)  # The others leave at once.
        start = states[0].T.astype(np.float64)
        end, attempts = yield from control(
            self, Batch(np.arange(rows), start, step, zeros + horizon, zeros, np.zeros_like(start), counts, counts)
        )

        held = np.abs(states) < self._largest
        if held.all() and not end.left.any():
            return states, []
        reached = np.arange(horizon + 1)[:, None] <= horizon - end.left
        sound = np.logical_and.accumulate(reached & held.all(axis=2))
        states[1:][~sound[1:]] = np.nan
        stuck = end.step < self.min_step
        first_cause = {
            Failure.NOT_FINITE: (step == 0) | (stuck & ~np.isfinite(end.error)),
            Failure.TOO_LARGE: (sound != reached).any(axis=0) | (np.abs(end.state).max(axis=0) >= self._largest),
            Failure.NO_STEP: stuck,
            Failure.TOO_STIFF: self._crawling(end, attempts),
        }
        causes = [*first_cause, Failure.LIMIT]
        found = np.select(list(first_cause.values()), range(len(first_cause)), -1)
        return states, [causes[index] for index in found[~sound[-1]]]

    def room(self, left: Times) -> Times:
        return left - np.ceil(left) + 1

    def spent(self, batch: Batch, attempts: int) -> NDArray[np.bool_] | None:
        if not self._meter.affords(EVALUATIONS * int(np.count_nonzero(batch.left))):
            return np.ones(len(batch.rows), bool)
        if attempts % 16 < 15:  # Hopeless rows are rare, and not worth a look at every attempt.
            return None
        return self._crawling(batch, attempts) | (np.abs(batch.state).max(axis=0) >= self._largest)

    def attempt(self, batch: Batch, step: Times) -> Generator[None, None, Attempt]:
        field, begun = self._field, np.ceil(batch.left)
        decision = self._horizon - begun.astype(np.intp)
        place = decision * self._rows + batch.rows
        u, y = self._actions.take(place, axis=0), np.ascontiguousarray(batch.state.T, np.float32)
        seconds = (self._period_s * step).repeat(y.shape[1]).reshape(y.shape)
        h = np.multiply.outer((1, 1 / 2, 1 / 4), seconds).astype(np.float32)
        k = np.empty((EVALUATIONS, *y.shape), np.float32)

        yield
        k[0] = rates = field(y, u)
        both = np.concatenate([u, u])
        for first, reach in ((1, h[1:]), (3, h[1:]), (5, h[:2])):
            yield
            stage = y + reach * rates
            k[first : first + 2] = rates = field(stage.reshape(len(both), -1), both).reshape(stage.shape)
        middle = y + h[0] * (_TO_MIDDLE @ k[:7].reshape(7, -1)).reshape(y.shape)
        yield
        k[7] = rates = field(middle, u)
        for index, reach in ((8, h[2]), (9, h[2]), (10, h[1])):
            yield
            k[index] = rates = field(middle + reach * rates, u)

        sums = (_WEIGHTS @ k.reshape(EVALUATIONS, -1) * seconds.ravel()).reshape(-1, *y.shape)
        end = batch.state + sums[0].T
        errors = np.abs(sums[1:].transpose(0, 2, 1), order="C").max(axis=0)
        # Rates that flip and flip back push toward one value from both sides, as dry friction does. Errors there do
        # not add up, and every step has one, so that column gets the whole tolerance for the rest of the decision.
        flipping = (np.maximum(k[0] * k[2], k[2] * k[4]) < 0).T & (errors * _SHARE <= self.tol)
        sliding = np.where(flipping, begun, batch.kept)
        error = np.where(sliding == begun, errors * _SHARE, errors).max(axis=0)
        if self._offsets is not None:
            end += self._offsets.take(decision, axis=0).T * (batch.left - step == begun - 1)
        self._ends[place] = end.T  # Each decision's last attempt is the one that ended it.
        return Attempt(end, error, sliding, EVALUATIONS)

    def _crawling(self, batch: Batch, attempts: NDArray[np.intp] | int) -> NDArray[np.bool_]:
        return attempts > MOST_ATTEMPTS * (1 + self._horizon - np.ceil(batch.left))


def largest_within(tol: float) -> float:
    """Below this size, rounding a number to float32 moves it by `tol` at most."""
    return min(2.0 ** (min(np.floor(np.log2(tol)), 128) + 25), float(np.finfo(np.float32).max))
