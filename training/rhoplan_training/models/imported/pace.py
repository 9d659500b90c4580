"""Whether a plan in an imported model can be ready within one decision."""

import time

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import RhoplanError

_TRIES = 3
_PATIENCE_S = 1.0  # For each. Beyond it, the planner's own prediction stands in.


def too_slow(engine: WorldModelEngine, observations: Floats) -> str | None:
    """A warning and no refusal, since the server may be a quicker machine, or the plant a simulator that waits."""
    manifest = engine.bundle.manifest
    interface, period_s = manifest.interface, manifest.interface.period_s
    if not period_s:
        return None
    middle = (np.add(interface.action_low, interface.action_high) / 2).tolist()
    times = []
    for start, goal in zip(observations[:_TRIES].tolist(), observations[1:].tolist(), strict=False):
        request = PlanRequest(observation=start, goal=goal, warm_start=[middle], depth=1, seed=0)
        try:
            times.append(_plan_s(engine, request))
        except RhoplanError:  # The dynamics may not hold at a made-up state.
            continue
        if times[-1] <= period_s:
            return None
    if not times:
        return None
    return (
        f"A plan takes about {1000 * min(times):.3g} ms on this machine, which is too slow for a --period of "
        f"{1000 * period_s:g} ms. Shorten --horizon from {manifest.search.horizon}, lengthen the decisions, or make "
        "the graph cheaper."
    )


def _plan_s(engine: WorldModelEngine, request: PlanRequest) -> float:
    started = time.thread_time()  # Not the clock, which would count whatever else the machine is doing.
    job = engine.start(request)
    while job.advance() is None:
        if time.thread_time() - started > _PATIENCE_S:
            return max(job.predicted_s, _PATIENCE_S)
    return time.thread_time() - started
