"""What a robot's last transition says of its model: how surprising it was, and how to correct for it.

The correction is a bias that every step adds to z. It follows the errors slowly, and quickly for a while once they
show a change. A plan gets as much of it as stands out from their scatter. The client carries it, so it is never
trusted.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Floats
from rhoplan.engine.inputs import Past
from rhoplan.engine.plan_messages import Adaptation, PlanRequest
from rhoplan.engine.usual import DRIFT_RATE, Usual
from rhoplan.errors import InvalidRequest
from rhoplan.planning.fidelity import Biases
from rhoplan.planning.task import Work
from rhoplan.runtime.dynamics import Dynamics, Reals
from rhoplan.runtime.jit import kernel

_CHANGED = 4.0  # Times its usual size, at which the running mean of the errors shows a change.
_RELEARNING = 0.15  # The rate from then on. It falls as 1/n, so that the bias is the mean error since.
_NOISE = 4.0  # Usual errors by which a bias may exceed what the last transition shows, and that one error counts for.
_GROWTH = 6.0  # Times the running mean, for which it may also count. So only errors that last can move the bias far.
_SIGNIFICANT = 2.5  # Standard errors. A smaller bias is noise, or what a sharp manoeuvre left.
_UNMISTAKABLE = 7.0  # Then the other columns' small biases count too, since they add up along a plan.
_MOST_SURPRISE = 1e6
_UNKNOWN = np.empty(0, np.float32)


class Reading(NamedTuple):
    z: Floats  # The present state, (1, size).
    depth: int  # At which the last transition is judged.
    other: int | None  # The exit that the plan also uses, if it adapts.
    before: Floats | None  # The state before, while the transition from it is still to be judged.
    biases: Biases | None = None  # For this plan.
    memory: dict[str, Any] = {}
    missed: Reals | None = None  # By the last transition, in each column.
    errors: Reals | None = None  # The same, over the usual ones.
    surprise: float | None = None


class Watcher:
    """A plan at the shallowest exit is watched there, and any other at the deepest. One deep call would otherwise add
    half to the time of the quickest plans. `usual` is None for a model without data.
    """

    def __init__(self, usual: Usual | None) -> None:
        self._usual = usual

    def read(self, model: Dynamics, past: Past, request: PlanRequest, planner: Planner, sent: Adaptation) -> Reading:
        """All that can be known without taking a step."""
        if request.adapt is True and not self._usual:
            raise InvalidRequest("adapt is bounded by a model's usual errors, so import this one again with --data")
        last, adapts = len(past.actions) - 1, self._adapts(model, request)
        wanted = (request.preset != "policy" or adapts) if self._usual else bool(request.constraints)
        judged = wanted and last >= 0 and not math.isnan(past.actions.item(last, 0))
        states = model.encode(*past, first=last + (not judged))
        depth = model.depths[0 if planner.depth == model.depths[0] else -1]
        other = planner.tapered_depth or (planner.depth if isinstance(planner.depth, int) else depth)
        reading = Reading(
            states[-1:], depth, other if adapts and other != depth else None, states[:1] if judged else None
        )
        return self._adapted(reading, sent, _UNKNOWN, _UNKNOWN, _UNKNOWN) if adapts and not judged else reading

    def judge(
        self, model: Dynamics, past: Past, request: PlanRequest, reading: Reading, sent: Adaptation
    ) -> Work[Reading]:
        """The reading, with what its last transition shows. This costs a predictor call at each of its exits."""
        z, depth, other, before = reading[:4]
        assert before is not None
        last = len(past.actions) - 1
        predicted = yield from model.stepping(before, past.actions[last:], depth)
        missed = model.kinds.difference(past.observations[-1], model.observe(predicted)[0])
        if not self._usual:
            return reading._replace(missed=missed)
        yardstick, noise = self._usual.step(last, depth)
        errors = np.abs(missed / yardstick)
        surprise = min(_MOST_SURPRISE, math.hypot(*errors.tolist()) / math.sqrt(len(errors)))  # NaN is the most.
        reading = Reading(z, depth, other, before, None, reading.memory, missed, errors, surprise)
        if not self._adapts(model, request):
            return reading
        gap = (predicted - (yield from model.stepping(before, past.actions[last:], other)))[0] if other else _UNKNOWN
        return self._adapted(reading, sent, z[0] - predicted[0], noise, gap)

    def _adapts(self, model: Dynamics, request: PlanRequest) -> bool:
        """A prior and its value were learned without a bias, so such a model adapts only when it is told to."""
        return bool(request.adapt and self._usual) and (request.adapt is True or "prior" not in model.heads)

    def _adapted(self, reading: Reading, sent: Adaptation, error: Floats, noise: Floats, gap: Floats) -> Reading:
        """The last three are of the last transition, in z, or empty. `gap` is what the other exit falls short by."""
        assert self._usual is not None
        learning, rows = self._usual.learning[reading.depth], 5 if reading.other else 4
        size = len(learning.limits)
        memory, used = np.zeros(5 * size), np.zeros((2, reading.z.shape[1]), np.float32)
        if len(sent.bias) in (4 * size, 5 * size):
            memory[: len(sent.bias)] = sent.bias
        _learn(error, noise, gap, *learning, memory.reshape(5, size), used)
        biases = Biases(used[0], reading.other, used[1])
        return reading._replace(biases=biases, memory={"bias": memory[: rows * size].tolist()})


@kernel("f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f8[:, ::1], f4[:, ::1]")
def _learn(
    error: Floats,
    noise: Floats,
    gap: Floats,
    limits: Floats,
    rates: Floats,
    drifts: Floats,
    memory: Reals,
    used: Floats,
) -> None:
    """`memory` has the bias, the running mean of what it left, its rate, the scatter about it, and the mean gap.

    `used` gets this plan's bias, for the watched exit and for the other one.
    """
    total = 0.0
    for i in range(len(error)):
        total += error[i] + (gap[i] if len(gap) else 0.0)
    judged, clearest = len(error) > 0 and math.isfinite(total), 0.0
    scores = np.empty(len(limits))  # Each bias, in its standard errors, squared.
    for i in range(len(limits)):
        limit = np.float64(limits[i])
        bias, drift = min(max(memory[0, i], -limit), limit), min(max(memory[1, i], -limit), limit)
        rate, scatter = min(max(memory[2, i], rates[i]), 1.0), min(abs(memory[3, i]), limit)
        apart = min(max(memory[4, i], -limit), limit)
        if judged:
            most = max(_NOISE * noise[i], _GROWTH * abs(drift))
            news = min(max(error[i] - bias, -most), most)
            drift += DRIFT_RATE * (news - drift)
            changed = abs(drift) > _CHANGED * drifts[i] * noise[i]
            rate = max(rate / (1 + rate), rates[i], _RELEARNING * changed)
            bias = min(max(bias + rate * news, -limit), limit)
            scatter = math.sqrt((1 - rate) * (scatter**2 + rate * news**2))
            apart += DRIFT_RATE * (min(max(gap[i], -limit), limit) - apart) if len(gap) else 0.0
        memory[0, i], memory[1, i], memory[2, i], memory[3, i], memory[4, i] = bias, drift, rate, scatter, apart
        scores[i] = bias**2 / (rate * scatter**2 + 1e-300)
        clearest = max(clearest, scores[i])
    for i in range(len(limits)):
        shown = memory[0, i] * (1 - 1 / max(1.0, scores[i] / _SIGNIFICANT**2, clearest / _UNMISTAKABLE**2))
        if judged:  # Where the robot plainly does not have that bias, the plan gets only as much as it shows.
            borne = min(max(shown, min(0.0, error[i])), max(0.0, error[i]))
            shown = borne if abs(shown - borne) > _NOISE * noise[i] else shown
        used[0, i], used[1, i] = shown, shown + memory[4, i]
