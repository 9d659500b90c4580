"""The statistics of choosing a planner. It sees only returns, so it can be tested on simulated ones.

Trials are paired: trial i has the same seed for every planner. "Keeps f" means
R − R_baseline ≥ f (R_full − R_baseline), which holds for negative returns too. The baseline does not plan.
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
_TO_DROP = 0.9  # Less, since dropping a good planner only costs some of the saving.
# When returns are too noisy to show anything, the search must end rather than give every planner every trial.
MOST_FINALISTS = 8
# Even `full` sometimes takes the long way round, and one such trial must not outweigh all the others.
_MOST_RATIO = 3.0


def margin(values: Returns, confidence: float = CONFIDENCE) -> float:
    """How far the true mean may lie from that of `values`, on one side, by Student's t."""
    return float(stdtrit(len(values) - 1, confidence) * values.std(ddof=1) / math.sqrt(len(values)))


class Race(Generic[P]):
    """`returns(planner, n)` gives the first n trials, and is expected to remember those already run."""

    confidence = CONFIDENCE
    _LOOKS: tuple[int, ...] = (8, 4, 2, 1)  # The most trials, over those of each look.

    def __init__(self, returns: Callable[[P, int], Returns], full: P, baseline: P, most_trials: int) -> None:
        self._returns, self.full, self._baseline = returns, full, baseline
        self.looks = sorted({max(2, most_trials // share) for share in self._LOOKS})

    def full_beats_baseline(self, by: float = 0.0) -> bool:
        for trials in self.looks[-2:]:
            gain = self._gain(self.full, trials)
            if gain.mean() > by + margin(gain, self.confidence):
                return True
        return False

    def keeps(self, planner: P, target: float) -> bool | None:
        """True or False once that is clear, and None if it cannot be told within the trials allowed."""
        return self.verdict(planner, target)[0]

    def verdict(self, planner: P, target: float) -> tuple[bool | None, int]:
        """As `keeps`, with the trials that it took."""
        for trials in self.looks:
            surplus = self._surplus(planner, target, trials)
            mean, even = surplus.mean(), self._even(surplus)
            # A few good episodes say nothing of a rare fall, so no planner passes on the early looks.
            if trials in self.looks[-2:] and mean >= margin(surplus, self.confidence) and even:
                return True, trials
            if mean + margin(surplus, _TO_DROP) < 0:
                return False, trials
            if trials > self.looks[0] and not (mean >= 0 and even):
                break  # Even if it does meet the target, the trials left could hardly show it.
        return None, trials

    def trails(self, planner: P, other: P, trials: int) -> bool:
        """Whether it is clearly worse than `other`, by however little."""
        lead = self._gain(planner, trials) - self._gain(other, trials)
        return bool(lead.mean() + margin(lead, _TO_DROP) < 0)

    def cheapest(
        self, cheapest_first: Iterable[P], target: float, also: Callable[[P], bool] = lambda _: True
    ) -> P | None:
        """The first that keeps the target and then passes `also`."""
        finalists = 0
        for planner in cheapest_first:
            kept, trials = self.verdict(planner, target)
            if kept and also(planner):
                return planner
            finalists += kept is None and trials == self.looks[-1]
            if finalists == MOST_FINALISTS:
                break
        return None

    def best(self, planners: Sequence[P]) -> P:
        """Successive halving by mean return, then the best lower bound among the finalists."""
        alive = list(planners)
        for trials in self.looks[:-1]:
            means = [self._gain(planner, trials).mean() for planner in alive]
            alive = [alive[index] for index in np.argsort(means)[::-1][: max(2, len(alive) // 2)]]
        finals = [self._surplus(planner, 1.0, self.looks[-1]) for planner in alive]
        return alive[int(np.argmax([each.mean() - margin(each) for each in finals]))]

    def kept(self, planner: P, trials: int) -> tuple[float | None, float | None]:
        """The share kept, and its lower bound by the delta method. None where `full` gains nothing."""
        own, full = (
            self._returns(each, trials) - self._returns(self._baseline, trials) for each in (planner, self.full)
        )
        if (gain := float(full.mean())) <= 0:
            return None, None
        share = float(own.mean()) / gain
        return share, share - margin(own - share * full, self.confidence) / gain

    def _gain(self, planner: P, trials: int) -> Returns:
        return self._returns(planner, trials) - self._returns(self._baseline, trials)

    def _surplus(self, planner: P, target: float, trials: int) -> Returns:
        """For each trial, by how much the planner is better than the target asks."""
        return self._gain(planner, trials) - target * self._gain(self.full, trials)

    def _even(self, surplus: Returns) -> bool:
        """Whether no part of the trials falls short by itself."""
        return True


class ErrorRace(Race[P]):
    """A return is minus an error, and a target is the most that an error may be as a multiple of `full`'s.

    A planner can keep 0.95 of the gain over doing nothing, and still have many times `full`'s error. Errors also
    differ a hundredfold between tasks, so each trial counts by the logarithm of its ratio. Trials take turns among
    `kinds` kinds of task, and the target must hold on each.
    """

    confidence = 0.95  # The test of each kind guards against a lucky planner too.
    _LOOKS = (4, 2, 1)

    def __init__(
        self, returns: Callable[[P, int], Returns], full: P, baseline: P, most_trials: int, kinds: int
    ) -> None:
        super().__init__(returns, full, baseline, most_trials)
        self._kinds = kinds

    def ratio(self, planner: P, trials: int) -> tuple[float, float]:
        """The geometric mean of its error over `full`'s, and the same for the kind of task where that is greatest."""
        logs = np.log(self._returns(planner, trials) / self._returns(self.full, trials))
        return math.exp(logs.mean()), math.exp(max(each.mean() for each in self._by_kind(logs)))

    def _gain(self, planner: P, trials: int) -> Returns:
        return np.log(self._returns(self._baseline, trials) / self._returns(planner, trials))

    def _surplus(self, planner: P, target: float, trials: int) -> Returns:
        ratios = self._returns(planner, trials) / self._returns(self.full, trials)
        return np.log(target / np.clip(ratios, 1 / _MOST_RATIO, _MOST_RATIO))

    def _even(self, surplus: Returns) -> bool:
        return all(np.median(each) >= 0 for each in self._by_kind(surplus))

    def _by_kind(self, values: Returns) -> list[Returns]:
        return [values[kind :: self._kinds] for kind in range(min(self._kinds, len(values)))]
