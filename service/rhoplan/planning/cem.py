"""The cross-entropy method: the search around a prior's plan, and the `paper` preset's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.ranking import Elites, Scored, better, rank_weights
from rhoplan.planning.task import Verdict, Work

# The share of the old spread that an iteration keeps. Few elites underestimate it, and the search would stall.
_SPREAD_MOMENTUM = 0.3
# Two elites' mean has this share of one sample's noise. Where a sample is returned in its place, it is drawn so.
_UNAVERAGED = 0.8


class Distribution(NamedTuple):
    centres: Floats  # Candidates take turns among them.
    spread: Floats  # (horizon, 1, size)
    start: Scored | None = None  # The best of the starting plans, once they have been scored.


@dataclass(frozen=True)
class Cem:
    """A `Search`. `correlation` is of the noise from one decision to the next."""

    candidates: int
    elites: int
    spread: float
    correlation: float
    trusting: bool = False  # Return the elites' mean even if it scores under a starting plan, as the paper does.
    watched: int = 1

    @property
    def closing(self) -> int:
        """Two elites' mean is nearly the better of them, and is not worth a rollout."""
        return int(self.elites > 2 or self.trusting)

    def start(self, starts: Floats) -> Distribution:
        spread = self.spread if self.closing else _UNAVERAGED * self.spread
        return Distribution(starts, np.full((len(starts), 1, starts.shape[2]), spread, np.float32))

    def draw(self, state: Distribution, first: int, count: int, rng: np.random.Generator) -> Floats:
        horizon, centres, size = state.centres.shape
        noise = state.spread * correlated_noise(rng, (horizon, count, size), self.correlation)
        noise[:, : max(0, centres - first)] = 0  # Each centre competes as it is.
        for turn in range(centres):
            noise[:, (turn - first) % centres :: centres] += state.centres[:, turn : turn + 1]
        return noise

    def refit(
        self, state: Distribution, elites: Elites, watched: Sequence[Verdict], best: Scored
    ) -> Work[Distribution]:
        yield
        start = state.start
        if start is None:
            for index in range(min(state.centres.shape[1], len(watched[0].scores))):
                start = better(start, Scored(watched[0], index))
        if not len(elites.scores):
            return state._replace(start=start)
        mean = elites.mean()
        fitted = np.sqrt(rank_weights(len(elites.scores)) @ np.square(elites.actions - mean))[:, None]
        return Distribution(mean, _SPREAD_MOMENTUM * state.spread + (1 - _SPREAD_MOMENTUM) * fitted, start)

    def finalists(self, state: Distribution) -> Floats:
        return state.centres[:, :1]

    def choose(self, state: Distribution, finalist: Scored, best: Scored) -> Scored:
        """The mean, if it is safe. The best of many samples owes more of its score to the model's errors."""
        fell_back = not self.trusting and state.start is not None and state.start.beats(finalist)
        return best if fell_back or finalist.violation > best.violation else finalist


def correlated_noise(rng: np.random.Generator, shape: tuple[int, int, int], correlation: float) -> Floats:
    """Unit variance at every step, with the given correlation between neighbouring steps."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise[1:] *= math.sqrt(1 - correlation**2)
    for index in range(1, shape[0]):
        noise[index] += correlation * noise[index - 1]
    return noise
