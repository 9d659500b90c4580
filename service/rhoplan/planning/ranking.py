"""Scored candidates in order: by violation of the constraints first, and then by score."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.task import Verdict
from rhoplan.runtime.dynamics import Reals


class Scored(NamedTuple):
    """One plan, with all that the task said of it."""

    verdict: Verdict
    candidate: int

    @property
    def actions(self) -> Floats:
        return self.verdict.rollout.actions[:, self.candidate]

    @property
    def score(self) -> float:
        return float(self.verdict.scores[self.candidate])

    @property
    def violation(self) -> float:
        return float(self.verdict.violations[self.candidate])

    def beats(self, other: "Scored") -> bool:
        return (-self.violation, self.score) > (-other.violation, other.score) and math.isfinite(self.violation)


class Elites(NamedTuple):
    """The best candidates so far, best first. `actions` is (horizon, elites, size), and may have none."""

    leader: Scored
    actions: Floats
    scores: Reals
    violations: Reals

    @classmethod
    def of(cls, verdict: Verdict, count: int) -> "Elites":
        best = best_first(verdict.scores, verdict.violations, count)
        leader = Scored(verdict, int(best[0]) if len(best) else 0)
        return cls(leader, verdict.rollout.actions.take(best, axis=1), verdict.scores[best], verdict.violations[best])

    def joined(self, other: "Elites", count: int) -> "Elites":
        scores, violations = np.append(self.scores, other.scores), np.append(self.violations, other.violations)
        best = best_first(scores, violations, count)
        actions = np.concatenate([self.actions, other.actions], axis=1).take(best, axis=1)
        return Elites(better(self.leader, other.leader), actions, scores[best], violations[best])

    def mean(self) -> Floats:
        """(horizon, 1, size), weighted by rank."""
        return (rank_weights(len(self.scores)) @ self.actions)[:, None]


def better(first: Scored | None, second: Scored) -> Scored:
    """The first, in a tie."""
    return second if first is None or second.beats(first) else first


def best_first(scores: Reals, violations: Reals, count: int) -> NDArray[np.intp]:
    """Up to `count` indices, without those whose figures are not finite."""
    best = np.lexsort((-scores, violations))[:count]
    return best[np.isfinite(violations[best])]


@lru_cache(maxsize=64)
def rank_weights(elites: int) -> Floats:
    """As in CMA-ES. Unlike a softmax of the scores, they need no scale."""
    weights = math.log(elites + 0.5) - np.log(np.arange(1, elites + 1, dtype=np.float32))
    return weights / weights.sum()
