"""Whether a plan in an imported model can be ready within one decision."""

import time

from rhoplan.bundle.episodes import Floats
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import RhoplanError
from rhoplan.terminal import duration
from rhoplan_training.models.imported.probes import usual_fields, usual_inputs

_TRIES = 3
_PATIENCE_S = 1.0  # For each. Beyond it, the planner's own prediction stands in.


def too_slow(engine: WorldModelEngine, observations: Floats) -> str | None:
    """A warning and no refusal, since the server may be a quicker machine, or the plant a simulator that waits."""
    manifest = engine.bundle.manifest
    interface, period_s = manifest.interface, manifest.interface.period_s
    if not period_s:
        return None
    middle = usual_inputs(interface)[1][: interface.action_size].tolist()
    times = []
    for start, goal in zip(observations[:_TRIES].tolist(), observations[1:].tolist(), strict=False):
        request = PlanRequest(
            observation=start, goal=goal, warm_start=[middle], depth=1, seed=0, **usual_fields(interface)
        )
        try:
            times.append(_plan_s(engine, request))
        except RhoplanError:  # The dynamics may not hold at a made-up state.
            continue
        if times[-1] <= period_s:
            return None
    if not times:
        return None
    return (
        f"A plan takes about {duration(min(times), 3)} on this machine, which is too slow for a --period of "
        f"{duration(period_s)}. Shorten --horizon from {manifest.search.horizon}, lengthen the decisions, or make "
        "the graph cheaper."
    )


def _plan_s(engine: WorldModelEngine, request: PlanRequest) -> float:
    started = time.thread_time()  # Not the clock, which would count whatever else the machine is doing.
    job = engine.start(request)
    while job.advance() is None:
        if time.thread_time() - started > _PATIENCE_S:
            return max(job.predicted_s, _PATIENCE_S)
    return time.thread_time() - started
