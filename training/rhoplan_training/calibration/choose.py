"""The statistics of choosing a planner. It sees only returns, so it can be tested on simulated ones.

Trials are paired: trial i has the same seed for every planner. "Keeps f" means
R − R_random ≥ f (R_full − R_random), which holds for negative returns too.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

P = TypeVar("P")
Returns = NDArray[np.float64]

# One-sided, for each look. It is strict because many planners get several looks, and any of them may be lucky.
CONFIDENCE = 0.99
# When returns are too noisy to show anything, the search must end rather than give every planner every trial.
MOST_FINALISTS = 8


def margin(values: Returns, confidence: float = CONFIDENCE) -> float:
    """How far the true mean may lie from that of `values`, on one side, by Student's t."""
    return float(stdtrit(len(values) - 1, confidence) * values.std(ddof=1) / math.sqrt(len(values)))


class Race(Generic[P]):
    """`returns(planner, n)` gives the first n trials, and is expected to remember those already run."""

    def __init__(self, returns: Callable[[P, int], Returns], full: P, random: P, most_trials: int) -> None:
        self._returns, self._full, self._random = returns, full, random
        self._undecided = 0  # Planners that were given every trial, to no conclusion.
        self.looks = sorted({max(2, most_trials // share) for share in (8, 4, 2, 1)})

    def full_beats_random(self, by: float = 0.0) -> bool:
        for trials in self.looks[-2:]:
            gain = self._returns(self._full, trials) - self._returns(self._random, trials)
            if gain.mean() > by + margin(gain):
                return True
        return False

    def keeps(self, planner: P, share: float) -> bool | None:
        """True or False once that is clear, and None if it cannot be told within the trials allowed."""
        for trials in self.looks:
            surplus = self._surplus(planner, share, trials)
            mean = surplus.mean()
            # A few good episodes say nothing of a rare fall, so no planner passes on the early looks.
            if trials in self.looks[-2:] and mean >= margin(surplus):
                return True
            if mean + margin(surplus, 0.9) < 0:
                return False
            if trials > self.looks[0] and mean < 0:
                return None  # Even if it does meet the target, the trials left could hardly show it.
        self._undecided += 1
        return None

    def cheapest(self, cheapest_first: Iterable[P], share: float) -> P | None:
        give_up = self._undecided + MOST_FINALISTS
        for planner in cheapest_first:
            if self.keeps(planner, share):
                return planner
            if self._undecided == give_up:
                break
        return None

    def best(self, planners: Sequence[P]) -> P:
        """Successive halving by mean return, then the best lower bound among the finalists."""
        alive = list(planners)
        for trials in self.looks[:-1]:
            means = [self._returns(planner, trials).mean() for planner in alive]
            alive = [alive[index] for index in np.argsort(means)[::-1][: max(2, len(alive) // 2)]]
        finals = [self._returns(planner, self.looks[-1]) for planner in alive]
        return alive[int(np.argmax([returns.mean() - margin(returns) for returns in finals]))]

    def kept(self, planner: P, trials: int) -> tuple[float | None, float | None]:
        """The share kept, and its lower bound by the delta method. None where `full` gains nothing."""
        gain = float(np.mean(self._returns(self._full, trials) - self._returns(self._random, trials)))
        if gain <= 0:
            return None, None
        share = float(self._surplus(planner, 0.0, trials).mean()) / gain
        return share, share - margin(self._surplus(planner, share, trials)) / gain

    def _surplus(self, planner: P, share: float, trials: int) -> Returns:
        random = self._returns(self._random, trials)
        return self._returns(planner, trials) - random - share * (self._returns(self._full, trials) - random)
