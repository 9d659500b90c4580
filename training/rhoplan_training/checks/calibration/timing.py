"""Plan times: predicted ones, which put planners in order, and measured ones, which hold them to a limit."""

import math
import time
from collections.abc import Iterable, Mapping

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan_training.checks.calibration.trials import Arm, Trials
from rhoplan_training.support import seeds

_ROUNDS = 9


def predicted_s(trials: Trials, arm: Arm) -> float:
    """On a nominal core, so the same on every machine and under any load."""
    return trials.engine.start(trials.heldout_request(arm, seeds.CHOOSING)).predicted_s


def quickest_first(trials: Trials, planners: Iterable[Planner], routed: Mapping[int, float]) -> list[Planner]:
    """`routed` is each exit's share of the rows under the router. The server allows for their all going deepest."""

    def seconds(planner: Planner) -> float:
        if planner.depth != "routed" or not routed:
            return predicted_s(trials, planner)
        # The step graph makes the calls of every depth, so only the work on the rows is saved.
        model = trials.engine.dynamics()
        row_s = sum(share * model.step_time(depth).row_s for depth, share in routed.items()) + model.row_s("router")
        steps = model.manifest.search.horizon * planner.iterations
        saved = planner.candidates * (model.step_time(model.depths[-1]).row_s - row_s)
        return predicted_s(trials, planner) + steps * (model.step_time(model.depths[-1]).call_s - saved)

    return sorted(planners, key=seconds)


def plan_times(
    trials: Trials, arms: Iterable[Arm], hopeless_ms: float = math.inf, rounds: int = _ROUNDS
) -> dict[Arm, list[float]]:
    """Milliseconds of processor time a plan, from held-out states, which leaves out any wait for a busy core.

    Arms take turns; one that is twice over `hopeless_ms` drops out.
    """
    times: dict[Arm, list[float]] = {arm: [] for arm in arms}
    for seed in range(seeds.CHOOSING, seeds.CHOOSING + rounds):
        for arm, so_far in times.items():
            if len(so_far) < 2 or min(so_far) <= hopeless_ms:
                request, started = trials.heldout_request(arm, seed), time.thread_time()
                with trials.allowing_refusals():
                    trials.engine.plan(request)
                so_far.append(1000 * (time.thread_time() - started))
    return times


def slow_plan_ms(trials: Trials, planners: Iterable[Planner], limit_ms: float) -> dict[Arm, float]:
    """What nine plans in ten stay within."""
    return {arm: float(np.quantile(ms, 0.9)) for arm, ms in plan_times(trials, planners, limit_ms).items()}
