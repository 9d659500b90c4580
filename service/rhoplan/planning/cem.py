"""The cross-entropy method. It keeps no state: the starting plans and the randomness are passed in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.deadline import Deadline, OutOfTime

# The share of the old spread that an iteration keeps. Few elites underestimate it, and the search would stall.
_SPREAD_MOMENTUM = 0.3


@dataclass(frozen=True)
class Search:
    candidates: int
    iterations: int
    spread: float
    correlation: float


class Result(NamedTuple):
    actions: Floats
    score: float | None  # The elites' mean. None if no iteration gave a finite score.
    iterations: int


def cem(
    score: Callable[[Floats], Floats],
    enforce: Callable[[Floats], Floats],
    starts: Floats,
    search: Search,
    rng: np.random.Generator,
    deadline: Deadline,
) -> Result:
    """Search around `starts`, (horizon, plans, size); the first of them is the answer until there is a better.

    `score` and `enforce` take candidates as (horizon, candidates, size). `score` may raise OutOfTime.
    """
    horizon, _, size = starts.shape
    elites = max(2, search.candidates // 8)
    centres, spread = starts, np.full((horizon, 1, size), search.spread, np.float32)
    result = Result(enforce(starts[:, 0]), None, 0)
    for iteration in range(1, search.iterations + 1):
        if not deadline.allows_iteration():
            break
        noise = spread * _noise(rng, (horizon, search.candidates, size), search.correlation)
        noise[:, : centres.shape[1]] = 0  # Each centre competes as it is.
        candidates = enforce(centres.take(np.arange(search.candidates), axis=1, mode="wrap") + noise)
        try:
            scores = score(candidates)
        except OutOfTime:
            break
        best = np.argsort(-scores, kind="stable")[:elites]
        best = best[np.isfinite(scores[best])]
        if not len(best):
            result = result._replace(iterations=iteration)
            continue
        weights, chosen = _rank_weights(len(best)), candidates.take(best, axis=1)
        centres = (weights @ chosen)[:, None]
        fitted = np.sqrt(weights @ np.square(chosen - centres))[:, None]
        spread = _SPREAD_MOMENTUM * spread + (1 - _SPREAD_MOMENTUM) * fitted
        result = Result(centres[:, 0], float(weights @ scores[best].astype(np.float64)), iteration)
    return result


@lru_cache(maxsize=64)
def _rank_weights(elites: int) -> Floats:
    """As in CMA-ES. Unlike a softmax of the scores, they need no scale."""
    weights = math.log(elites + 0.5) - np.log(np.arange(1, elites + 1, dtype=np.float32))
    return weights / weights.sum()


def _noise(rng: np.random.Generator, shape: tuple[int, int, int], correlation: float) -> Floats:
    """Unit variance at every step, with the given correlation between neighbouring steps."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise[1:] *= math.sqrt(1 - correlation**2)
    for index in range(1, shape[0]):
        noise[index] += correlation * noise[index - 1]
    return noise
