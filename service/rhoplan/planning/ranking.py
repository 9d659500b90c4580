"""The cross-entropy method's order of candidates: by violation of the constraints first, and then by score."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.planning import interpreter
from rhoplan.planning.task import NO_ROOM, Judgement, Scored
from rhoplan.runtime.dynamics import Reals

_OF_ROOM = 1e-6  # What using up room counts for, beside a violation: it gives way first.


class Ranked(NamedTuple):
    plan: Scored
    score: float
    violation: float

    def beats(self, other: "Ranked") -> bool:
        return (-self.violation, self.score) > (-other.violation, other.score) and math.isfinite(self.violation)


class Ranking(NamedTuple):
    """`violations` are the sums of the negative slacks, and infinite for a plan with any figure that is not finite."""

    judgement: Judgement
    scores: Reals
    violations: Reals

    @classmethod
    def of(cls, judgement: Judgement, comparisons: int, room: Reals) -> "Ranking":
        totals, ranks = judgement.totals, np.empty((2, judgement.totals.shape[1]))
        prices = 0, np.ones(comparisons), np.zeros(comparisons)
        interpreter.rank(totals, judgement.slacks, NO_ROOM, *prices, ranks)
        violations = np.where(ranks[0] < math.inf, ranks[1], math.inf)
        if len(room):
            interpreter.rank(totals, judgement.slacks, room, *prices, ranks)
            violations = np.fmax(violations, violations + _OF_ROOM * ranks[1])
        return cls(judgement, totals[-1], violations)

    def at(self, candidate: int) -> Ranked:
        score, violation = float(self.scores[candidate]), float(self.violations[candidate])
        return Ranked(Scored(self.judgement, candidate), score, violation)


class Elites(NamedTuple):
    """The best candidates so far, best first. `actions` is (horizon, elites, size), and may have none."""

    leader: Ranked
    actions: Floats
    scores: Reals
    violations: Reals

    @classmethod
    def of(cls, ranking: Ranking, count: int) -> "Elites":
        judgement, scores, violations = ranking
        best = best_first(scores, violations, count)
        leader = ranking.at(int(best[0]) if len(best) else 0)
        return cls(leader, judgement.rollout.actions.take(best, axis=1), scores[best], violations[best])

    def joined(self, other: "Elites", count: int) -> "Elites":
        scores, violations = np.append(self.scores, other.scores), np.append(self.violations, other.violations)
        best = best_first(scores, violations, count)
        actions = np.concatenate([self.actions, other.actions], axis=1).take(best, axis=1)
        return Elites(better(self.leader, other.leader), actions, scores[best], violations[best])

    def mean(self) -> Floats:
        """(horizon, 1, size), weighted by rank."""
        return (rank_weights(len(self.scores)) @ self.actions)[:, None]


def better(first: Ranked | None, second: Ranked) -> Ranked:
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
