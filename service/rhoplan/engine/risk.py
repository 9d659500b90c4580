"""How much room a request's `risk` asks for: from the model's errors, and then from the violations that really occur.

Held-out errors are only a start, since a planner drives a model where a log did not. So, as in conformal control
(arXiv 2310.05921), a constraint's room grows after each violation, and otherwise shrinks at the rate of `risk`.
That is slow, so a run of violations, as in a stumble, mostly raises an *alarm*, which soon fades.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rhoplan.engine.plan_messages import Adaptation
from rhoplan.planning.room import Errors
from rhoplan.planning.task import Task
from rhoplan.runtime.dynamics import Reals

DEFAULT_RISK = 0.01

_GROWTH = 0.25  # Of the room, after a violation.
_MOST_AT_ONCE, _MOST = 3.0, 1000.0  # Times the room: after one violation, however deep, and in all.
_LASTING = 0.7  # Of the growth's logarithm, where there is no alarm yet. The rest raises one.
_FADING = 0.96  # What is left of an alarm's logarithm after a decision.
# Without data, each column's error is a running geometric mean, which one wild reading hardly moves.
_RATE, _LEAST = 0.1, 1e-12
_OF_NORMAL = 1.887  # A standard deviation, over the geometric mean of the size.
_RANDOM_WALK = np.sqrt(np.arange(1.0, 7.0))


class Lessons(NamedTuple):
    factors: dict[str, tuple[float, float]]  # Of each constraint's room: the lasting one, and the alarm.
    seen: list[float]  # Of a model without data: each column's recent error.

    @classmethod
    def of(cls, sent: Adaptation, present: dict[str, float], risk: float, missed: Reals | None) -> "Lessons":
        """`present` has each constraint's slack now. `missed` is the last transition's, for a model without data."""
        factors = {}
        for name, slack in present.items():
            factor, alarm, promised = sent.room.get(name, (1.0, 1.0, 0.0))
            alarm = max(1.0, alarm) ** _FADING
            # A violation that the last plan foresaw is no error of the model's, and more room would not have helped.
            if slack < 0 < promised:
                growth = min(_MOST_AT_ONCE, 1 + max(_GROWTH, -slack / promised))
                lasting = growth ** (_LASTING / alarm**2)
                factor, alarm = factor * lasting, alarm * growth / lasting
            factors[name] = min(_MOST, max(1.0, factor * (1 + _GROWTH) ** -risk)), min(_MOST, alarm)
        seen = sent.errors
        if missed is not None and math.isfinite(missed.sum()):
            sizes = np.maximum(np.abs(missed), _LEAST)
            before = np.maximum(seen, _LEAST) if len(seen) == len(sizes) else sizes / _OF_NORMAL
            seen = (before * (sizes / before) ** _RATE).tolist()
        return cls(factors, seen)

    def errors(self, task: Task, risk: float, usual: Reals | None) -> Errors | None:
        """None if there is no room to leave. `usual` is (columns, decisions), for a model with data."""
        program, observed = task.program, task.signals.observations
        if usual is None and len(self.seen) == len(observed):
            usual = np.outer(self.seen, _OF_NORMAL * _RANDOM_WALK)
        signals = program.constrained[program.constrained >= observed.start]
        if usual is None or risk >= 0.5 or not len(signals):
            return None
        factors = [_deviations(risk) * math.prod(self.factors[program.constraint_names[at]]) for at in program.owners]
        return Errors(
            signals, usual.take(signals - observed.start, axis=0), np.array(factors), len(program.comparisons)
        )

    def memory(self, promised: dict[str, float]) -> dict[str, Any]:
        """`promised` is the room that the plan's first decision leaves in each constraint, or 0 if it breaks it."""
        room = {name: [*factors, promised.get(name, 0.0)] for name, factors in self.factors.items()}
        return {"room": room, "errors": self.seen}


@lru_cache(maxsize=64)
def _deviations(risk: float) -> float:
    return -NormalDist().inv_cdf(risk)
