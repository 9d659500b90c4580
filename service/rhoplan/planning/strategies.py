"""Depth strategies: which exit each predictor call takes when candidates are scored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Floats
from rhoplan.planning.objectives import Objective
from rhoplan.runtime.world_model import WorldModel

Step = Callable[[Floats, Floats], Floats]


def roll_out(step: Step, z: Floats, actions: Floats) -> Floats:
    """From one latent (1, size) and actions (horizon, candidates, size) to (horizon + 1, candidates, size)."""
    latents = np.empty((len(actions) + 1, actions.shape[1], z.shape[1]), np.float32)
    latents[0] = z
    for index, action in enumerate(actions):
        latents[index + 1] = step(latents[index], action)
    return latents


def ranked(scores: Floats) -> Floats:
    """A score that is not finite ranks last."""
    return np.where(np.isfinite(scores), scores, np.float32(-np.inf))


def exits_under(difficulty: Floats, threshold: float) -> NDArray[np.intp]:
    """For each row, the index of the shallowest exit that is easy enough, or of the deepest if none is."""
    easy = np.ones((len(difficulty), difficulty.shape[1] + 1), bool)
    if threshold < 1:  # A saturated 1.0 must not keep a row out of the shallowest exit at a threshold of 1.
        np.less(difficulty, threshold, out=easy[:, :-1])
    return easy.argmax(axis=1)


@dataclass(frozen=True)
class Strategy:
    """`step` advances rows. With `sketch`, a cascade: it scores all candidates, and `step` only the best."""

    step: Step
    sketch: Step | None = None

    def score(self, objective: Objective, z: Floats, actions: Floats) -> Floats:
        if self.sketch is None:
            return ranked(objective(roll_out(self.step, z, actions), actions))
        rough = ranked(objective(roll_out(self.sketch, z, actions), actions))
        best = np.argsort(-rough, kind="stable")[: rescored(len(rough))]
        finalists = actions.take(best, axis=1)
        # Scores from two depths are not comparable, so the others rank last.
        scores = np.full_like(rough, -np.inf)
        scores[best] = ranked(objective(roll_out(self.step, z, finalists), finalists))
        return scores


def rescored(candidates: int) -> int:
    """How many candidates a cascade scores again: twice the elites."""
    return min(candidates, max(4, candidates // 4))


def make_strategy(model: WorldModel, planner: Planner) -> Strategy:
    def fixed(depth: int) -> Step:
        return lambda z, actions: model.step(z, actions, depth)

    match planner:
        case Planner(depth=int(depth)):
            return Strategy(fixed(depth))
        case Planner(depth="cascade", cascade_depth=int(depth)):
            return Strategy(fixed(model.depths[-1]), sketch=fixed(depth))
        case Planner(depth="routed", threshold=float(threshold)):
            return Strategy(
                lambda z, actions: model.step_each(z, actions, exits_under(model.difficulty(z, actions), threshold))
            )
    raise ValueError(f"incomplete planner: {planner}")
