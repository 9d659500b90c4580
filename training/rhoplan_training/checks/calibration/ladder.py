"""The planners that calibration tries."""

from collections.abc import Sequence

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.presets import DEEP_STEPS
from rhoplan.planning.budget import candidates_for, enough_knots

# Largest saving first. A threshold of 1 is left out: it routes nothing, and is the shallowest fixed depth.
THRESHOLDS = (0.9, 0.75, 0.6, 0.45, 0.3, 0.15)

# Candidates and iterations, around a prior's plan, which may need little mending.
_GUIDED = ((8, 1), (16, 1), (16, 2), (32, 2), (32, 3), (64, 3), (128, 3))
# For Gauss-Newton: knots, as a multiple of enough, and iterations. Never fewer, whatever the drawn tasks need.
_UNGUIDED = ((1, 1), (1.6, 1), (1, 2), (1.6, 3))
LEAST_TO_CASCADE = 32  # In a smaller search by samples, the second rollout costs more than the first one saves.


def is_guided(manifest: WorldModelManifest) -> bool:
    """Whether the model's own task is searched from a learned prior's plan."""
    return manifest.has_learned_prior and manifest.goal is None


def ladder(
    depths: Sequence[int], actions: int, horizon: int, guided: bool, threshold: float | None = None
) -> list[Planner]:
    """In no order, and without `full`. For `guided`, see `is_guided`.

    `threshold` is the router's, if routing was shown to work. It is for guided searches: Gauss-Newton's probes must
    all take the same exits, so the router would only add its own time.
    """
    # Neighbouring deep exits differ too little in time for each to be worth its trials.
    strategies = [Planner(depth=depth) for depth in sorted({*depths[:3], depths[len(depths) // 2], depths[-1]})]
    if len(depths) > 1:
        strategies += [
            Planner(depth="tapered", deep_steps=DEEP_STEPS, tapered_depth=depths[0]),
            Planner(depth="corrected", corrected_depth=depths[0]),
            Planner(depth="cascade", cascade_depth=depths[0]),
        ]
    if threshold is not None and guided:
        strategies.append(Planner(depth="routed", threshold=threshold))
    full = Planner(depth=depths[-1])
    by_knots = [
        (min(full.candidates, candidates_for(min(horizon, int(times * enough_knots(horizon))) * actions)), iterations)
        for times, iterations in _UNGUIDED
    ]
    planners = [
        strategy.model_copy(update={"candidates": candidates, "iterations": iterations})
        for strategy in strategies
        for candidates, iterations in (_GUIDED if guided else dict.fromkeys(by_knots))
        if strategy.depth != "cascade" or candidates >= LEAST_TO_CASCADE or not guided
    ]
    return [planner for planner in planners if planner != full]
