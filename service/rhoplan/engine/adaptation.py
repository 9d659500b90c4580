"""What a robot's last transition says of its model: how surprising it was, and how to correct for it.

The correction is a bias that every step adds to z. The client carries it, so it is never trusted.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.diagnosis.forecasts import step_misses_by_depth, yardstick
from rhoplan.engine.inputs import Past
from rhoplan.engine.plan_messages import Adaptation, PlanRequest
from rhoplan.errors import InvalidRequest
from rhoplan.planning.task import Work
from rhoplan.runtime.dynamics import Dynamics, Reals

_RATE = 0.06  # The share of each error that joins the bias. It settles in about 50 decisions.
_MOST_MISSES, _MOST_MOVES = 6.0, 2.0  # The bias's limit is this many usual errors, or usual moves if that is more.
_NOISE = 4.0  # Usual errors by which the bias may exceed what the last transition shows.
_MOST_SURPRISE = 1e6


class Reading(NamedTuple):
    z: Floats  # The present state, (1, size).
    depth: int  # At which the last transition is judged.
    surprise: float | None = None
    bias: Floats | None = None  # For this plan.
    adaptation: Adaptation | None = None  # For the next.
    before: Floats | None = None  # The state before, while the transition from it is still to be judged.
    errors: Reals | None = None  # Of the last transition: each column's, over its usual one.
    middle: int | None = None  # The exit that the bias corrects, if that is not the one watched.


class Watcher:
    """Holds one model's usual errors. Without held-out episodes it has none, and reads no surprise.

    A plan at the shallowest exit is watched there, and any other at the deepest. One deep call would otherwise add
    half to the time of the quickest plans.
    """

    def __init__(self, dynamics: Callable[[], Dynamics], heldout: Sequence[Episode], version: str) -> None:
        self._version, model = version, dynamics()
        # A model that is given less of its history misses by more, and that is no news about the robot.
        lengths = sorted({0, max(0, model.history - 1), model.history}) if heldout else []
        depths = {model.depths[0], model.depths[-1]}
        with np.errstate(all="ignore"):
            self._usual = {known: step_misses_by_depth(dynamics(), heldout, known, depths) for known in lengths}
            self._yardsticks = {
                (known, depth): yardstick(misses.columns, model)
                for known, by_depth in self._usual.items()
                for depth, misses in by_depth.items()
            }

    @property
    def usual_errors(self) -> Reals | None:
        """Of each column over a decision, at the deepest exit and with the whole history."""
        by_depth = self._usual[max(self._usual)] if self._usual else None
        return by_depth[max(by_depth)].columns if by_depth else None

    def read(self, model: Dynamics, past: Past, request: PlanRequest, planner: Planner) -> Reading:
        """All that can be known without taking a step."""
        if request.adapt and not self._usual:
            raise InvalidRequest("adapt is bounded by a model's usual errors, so import this one again with --data")
        last = len(past.actions) - 1
        wanted = self._usual and (request.preset != "policy" or request.adapt)
        judged = bool(wanted) and last >= 0 and not math.isnan(past.actions.item(last, 0))
        states = model.encode(*past, first=last + (not judged))
        depth = model.depths[0 if planner.depth == model.depths[0] else -1]
        bias, adaptation = self._adapted(request, depth, None, None) if request.adapt else (None, None)
        middle = planner.depth if isinstance(planner.depth, int) and planner.depth != depth else None
        return Reading(states[-1:], depth, None, bias, adaptation, states[:1] if judged else None, middle=middle)

    def judge(self, model: Dynamics, past: Past, request: PlanRequest, reading: Reading) -> Work[Reading]:
        """The reading, with what its last transition shows. This costs one predictor call, or two to adapt."""
        assert reading.before is not None
        z, depth, last = reading.z, reading.depth, len(past.actions) - 1
        predicted = yield from model.stepping(reading.before, past.actions[last:], depth)
        known = last if last in self._usual else max(known for known in self._usual if known <= last)
        missed = model.kinds.difference(past.observations[-1], model.observe(predicted)[0])
        errors = np.abs(missed / self._yardsticks[known, depth])
        surprise = min(_MOST_SURPRISE, math.hypot(*errors.tolist()) / math.sqrt(len(errors)))  # NaN is the most.
        if not request.adapt:
            return Reading(z, depth, surprise, errors=errors)
        if reading.middle:  # Each exit errs in its own way, and another's bias would leave the robot beside its goal.
            predicted = yield from model.stepping(reading.before, past.actions[last:], reading.middle)
        adapted = self._adapted(request, depth, z[0] - predicted[0], self._usual[known][depth].states)
        return Reading(z, depth, surprise, *adapted, errors=errors)

    def _adapted(
        self, request: PlanRequest, depth: int, error: Floats | None, noise: Floats | None
    ) -> tuple[Floats, Adaptation]:
        """`error` is the last transition's, in z, and `noise` is how large that usually is."""
        usual, sent = self._usual[max(self._usual)][depth], request.adaptation
        limit = np.nan_to_num(np.maximum(_MOST_MISSES * usual.states, _MOST_MOVES * usual.moves), posinf=0)
        bias = used = np.zeros_like(limit)
        if sent and sent.version == self._version and len(sent.bias) == len(limit):
            bias = used = np.clip(sent.bias, -limit, limit).astype(np.float32)
        if error is not None and noise is not None and np.isfinite(error).all():
            # So one wild reading moves the bias by a few percent of its limit at most.
            bias = np.clip(bias + _RATE * np.clip(error - bias, -limit, limit), -limit, limit)
            # And where the robot plainly does not have that bias, the plan gets only as much as it shows.
            shown = np.clip(bias, np.minimum(0, error), np.maximum(0, error))
            used = np.where(np.abs(bias - shown) > _NOISE * noise, shown, bias)
        return used, Adaptation(version=self._version, bias=bias.tolist())
