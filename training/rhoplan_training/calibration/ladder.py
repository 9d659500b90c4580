"""The planners that calibration tries."""

from collections.abc import Sequence

from rhoplan.bundle.calibration import Planner
from rhoplan.planning.fidelity import rescored

# Largest saving first. A threshold of 1 is left out: it routes nothing, and is the shallowest fixed depth.
THRESHOLDS = (0.9, 0.75, 0.6, 0.45, 0.3, 0.15)

# Candidates and iterations. Under 16 candidates, a plan is little more than its starting point.
_SEARCHES = ((16, 1), (16, 2), (16, 3), (32, 3), (64, 3), (128, 3))


def ladder(depths: Sequence[int], router: Planner, routed_depth: float) -> list[Planner]:
    """Cheapest first, by blocks, and ending with `full`. `routed_depth` is the mean exit under `router`."""
    strategies = [Planner(depth=depth) for depth in depths]
    strategies += [Planner(depth="cascade", cascade_depth=depth) for depth in depths[:2]]
    if depths[0] < routed_depth < depths[-1]:
        strategies.append(router)

    def blocks(planner: Planner) -> float:
        each = planner.cascade_depth or (planner.depth if isinstance(planner.depth, int) else routed_depth)
        again = rescored(planner.candidates) * depths[-1] if planner.cascade_depth else 0
        return planner.iterations * (planner.candidates * each + again)

    planners = [
        strategy.model_copy(update={"candidates": candidates, "iterations": iterations})
        for strategy in strategies
        for candidates, iterations in _SEARCHES
    ]
    return sorted(planners, key=blocks)
