"""Plan times. They are taken apart from the trials, whose workers compete for the machine."""

import math
from collections.abc import Iterable

import numpy as np

from rhoplan.bundle.calibration import Calibration, Choice, Row
from rhoplan_training.calibration.trials import Arm, Trials, label
from rhoplan_training.support import seeds

_ROUNDS = 9


def plan_times(trials: Trials, arms: Iterable[Arm], hopeless_ms: float = math.inf) -> dict[Arm, list[float]]:
    """Milliseconds a plan, from held-out states. Arms take turns; one that is twice over `hopeless_ms` drops out."""
    times: dict[Arm, list[float]] = {arm: [] for arm in arms}
    for seed in range(seeds.CHOOSING, seeds.CHOOSING + _ROUNDS):
        for arm, so_far in times.items():
            if len(so_far) < 2 or min(so_far) <= hopeless_ms:
                so_far.append(trials.engine.plan(trials.heldout_request(arm, seed)).timing.compute_ms)
    return times


def timed(calibration: Calibration, trials: Trials) -> Calibration:
    """The table with each row's median plan time filled in."""
    arms: dict[str, Arm] = {row.label: row.planner for row in calibration.rows if row.planner}
    if any(row.label == label("prior") for row in calibration.rows):
        arms[label("prior")] = "prior"
    times = plan_times(trials, arms.values())

    def row(old: Row) -> Row:
        median = float(np.median(times[arms[old.label]])) if old.label in arms else 0.0
        return old.model_copy(update={"plan_ms": median})

    def choice(old: Choice) -> Choice:
        return old.model_copy(update={"check": old.check and row(old.check)})

    rows = tuple(map(row, calibration.rows))
    return calibration.model_copy(
        update={"rows": rows, "auto": choice(calibration.auto), "router": choice(calibration.router)}
    )
