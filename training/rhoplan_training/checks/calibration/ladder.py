"""The planners that calibration tries."""

from collections.abc import Sequence

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.world_model import WorldModelManifest

# Largest saving first. A threshold of 1 is left out: it routes nothing, and is the shallowest fixed depth.
THRESHOLDS = (0.9, 0.75, 0.6, 0.45, 0.3, 0.15)

# Candidates and iterations. A prior's plan may need little mending. Without one, a search of under 32 has too few
# probes to shape a plan and too few samples to find a way round, whatever the drawn tasks happen to need.
_GUIDED = ((8, 1), (16, 1), (16, 2), (32, 2), (32, 3), (64, 3), (128, 3))
_UNGUIDED = ((32, 1), (64, 1), (128, 1), (32, 2), (64, 2), (128, 2), (128, 3))
LEAST_TO_CASCADE = 32  # In a smaller search, the second rollout costs more than the first one saves.


def is_guided(manifest: WorldModelManifest) -> bool:
    """Whether the model's own task is searched from a learned prior's plan."""
    return "prior" in manifest.heads and not manifest.imported and manifest.goal is None


def ladder(depths: Sequence[int], guided: bool, threshold: float | None = None) -> list[Planner]:
    """In no order, and without `full`. For `guided`, see `is_guided`.

    `threshold` is the router's, if routing was shown to work. It and the cascade are for guided searches: the other
    kind learns from the differences between near plans, and those must all be scored at one depth.
    """
    # Neighbouring deep exits differ too little in time for each to be worth its trials.
    strategies = [Planner(depth=depth) for depth in sorted({*depths[:2], depths[len(depths) // 2], depths[-1]})]
    if len(depths) > 1:
        strategies.append(Planner(depth="corrected", corrected_depth=depths[0]))
    if len(depths) > 1 and guided:
        strategies.append(Planner(depth="cascade", cascade_depth=depths[0]))
    if threshold is not None and guided:
        strategies.append(Planner(depth="routed", threshold=threshold))
    planners = [
        strategy.model_copy(update={"candidates": candidates, "iterations": iterations})
        for strategy in strategies
        for candidates, iterations in (_GUIDED if guided else _UNGUIDED)
        if strategy.depth != "cascade" or candidates >= LEAST_TO_CASCADE
    ]
    return [planner for planner in planners if planner != Planner(depth=depths[-1])]
