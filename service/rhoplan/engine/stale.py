"""Frozen sensors: a column that repeats exactly for longer than in the data, though the model expects it to move.

A repeat alone proves nothing. A quantised sensor repeats, and so does a simulator at rest. There are two proofs:
the model predicts more travel than its errors and the sensor's resolution explain, or the sensor's noise has stopped.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.engine.inputs import Past
from rhoplan.runtime.dynamics import Dynamics, Reals

LONGEST_HISTORY = 64  # Rows that a controller keeps. A column that repeats for longer in the data cannot be watched.

_FEWEST_REPEATS = 4
_SPARE = 1.5  # Times the longest repeat, since held-out episodes are only a sample of the data.
_BEFORE = 16  # Readings before a repeat, from which the sensor's noise and resolution are taken.
# In the model's errors: what it may be off by at every step of a repeat, and what adds up only as a random walk does.
_BIAS, _SCATTER = 1.5, 4.0
_CHANCE = 1e-6  # That a noisy sensor repeats this long by itself, below which it is frozen.
_UNPREDICTED = 0.2  # The share of a column's roughness that the model must miss for its sensor to count as noisy.
_QUIET = 0.1  # Of its usual noise. Readings that were calmer were a noiseless plant's, coming to rest.
_ROUNDING = 0.02  # Of a sensor's step: what a few readings of six digits may be off by together.
_UNTRIED = 0.05  # Of a column's usual change: the model's error, where it has repeated since the first reading.
_MEDIAN_OF_NORMAL = 0.6745  # Of its absolute value.


class Repeats:
    """What one model's data say of each column's repeats. `usual` is each column's usual error over a decision."""

    def __init__(self, dynamics: Callable[[], Dynamics], episodes: Sequence[Episode], usual: Reals) -> None:
        self._dynamics, self._usual = dynamics, usual
        series = [episode.observations.astype(np.float64) for episode in episodes]
        longest = np.max([_longest_repeats(each) for each in series], axis=0)
        self._needed = np.maximum(_FEWEST_REPEATS, (_SPARE * longest).astype(int) + 1)
        self.watched = (self._needed <= LONGEST_HISTORY) & (longest < max(map(len, episodes)))
        changes = np.abs(np.concatenate([np.diff(each, axis=0) for each in series]))
        self._untried = _UNTRIED * np.sqrt(np.square(changes).mean(axis=0))
        smallest = np.where(changes > 0, changes, np.inf).min(axis=0, initial=np.inf)
        self._resolution = np.where(longest > 0, smallest, 0)
        # Roughness that the model predicts is motion. Only what it cannot predict is the sensor's noise.
        rough = _roughness(series, 4)
        self._noise = np.where(usual >= _UNPREDICTED * rough, np.minimum(rough, usual), 0)

    def frozen(self, past: Past, columns: Sequence[int]) -> tuple[list[int], int]:
        """Which of `columns` are frozen, and how many rows of history the next request needs to judge the rest."""
        repeats = np.logical_and.accumulate(past.observations[-2::-1] == past.observations[-1]).sum(axis=0)
        found, rows = [], 0
        expected: Reals | None = None
        for column in columns:
            count, needed = int(repeats[column]), int(self._needed[column])
            if count >= needed:
                before = past.observations[: len(past.observations) - count, column][-_BEFORE:]
                resolution = max(_resolution(before), self._resolution[column])
                if _noise_stopped(before, count, resolution, self._noise[column]):
                    found.append(column)
                    continue
                expected = self._expected_moves(past) if expected is None else expected
                # At the data's edge, or on a changed robot, the model was off by more than usual before the repeat.
                errors = (np.diff(past.observations[:, column]) - expected[:, column])[:-count][-_FEWEST_REPEATS:]
                error = np.fmax(
                    self._usual[column], np.median(np.abs(errors)) if len(errors) else self._untried[column]
                )
                if _should_have_moved(expected[-count:, column], needed, resolution, error):
                    found.append(column)
                    continue
            rows = max(rows, count + 1 + (_BEFORE if count + 1 >= needed else 0))
        return found, min(rows, LONGEST_HISTORY)

    def _expected_moves(self, past: Past) -> Reals:
        """Each column's predicted change over each transition of `past`, and NaN where its action is not known."""
        model = self._dynamics()  # With a meter of its own: a plan's account is of its search.
        states = model.encode(past.observations[:-1], past.actions[:-1])
        after = model.step(states, np.nan_to_num(past.actions), model.depths[-1])
        # From the model's own view of each state, so that a decoder's offset is not taken for motion.
        moves = model.kinds.difference(model.observe(after), model.observe(states))
        return np.where(np.isnan(past.actions[:, :1]), np.nan, moves)


def _should_have_moved(moves: Reals, fewest: int, resolution: float, error: float) -> bool:
    """Whether the newest `fewest` or more of the predicted `moves` add up to more than can be explained."""
    steps = np.arange(1, len(moves) + 1)
    explained = 2 * resolution + error * (_BIAS * steps + _SCATTER * np.sqrt(steps))
    return bool((np.abs(np.cumsum(moves[::-1])) > explained)[fewest - 1 :].any())


def _noise_stopped(before: Reals, count: int, resolution: float, usual_noise: float) -> bool:
    """Whether readings that were as noisy as `before` could not repeat `count` times by chance."""
    if len(np.unique(before)) <= _BEFORE // 2:
        return False
    noise = min(usual_noise, float(_roughness([before[:, None]], 2)[0]))
    return max(resolution, _QUIET * usual_noise) < noise and (resolution / noise) ** count < _CHANCE


def _resolution(readings: Reals) -> float:
    """The coarsest step of which all the changes could be multiples, from above. 0 if there is no change."""
    steps = np.abs(np.diff(readings))
    if not (steps := steps[steps > 0]).size:
        return 0.0
    for _ in range(2):  # As in Euclid's algorithm. More rounds would magnify the readings' rounding.
        gaps = np.diff(np.sort(steps), prepend=0)
        steps = gaps[gaps > _ROUNDING * steps.min()]  # Two equal steps differ by their rounding, which is no step.
    return float(steps.min())


def _roughness(series: Sequence[Reals], order: int) -> Reals:
    """For each column, the white noise that would give its differences of this order. Smooth motion has few."""
    differences = np.concatenate([np.diff(each, order, axis=0) for each in series])
    if not len(differences):
        return np.zeros(differences.shape[1])
    return np.median(np.abs(differences), axis=0) / (_MEDIAN_OF_NORMAL * math.sqrt(math.comb(2 * order, order)))


def _longest_repeats(observations: Reals) -> NDArray[np.int_]:
    """For each column, the most decisions in a row over which it did not change."""
    steps = np.arange(1, len(observations))[:, None]
    last_change = np.maximum.accumulate(np.where(observations[1:] != observations[:-1], steps, 0))
    return (steps - last_change).max(axis=0, initial=0)
