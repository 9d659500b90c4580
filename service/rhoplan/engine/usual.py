"""A model's usual errors, from its held-out episodes. Surprise, adaptation and room are all measured by them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.diagnosis.forecasts import Misses, errors_by_step, step_misses_by_depth, yardstick
from rhoplan.runtime.dynamics import Dynamics, Reals

DRIFT_RATE = 0.1  # The newest error's share of the running mean that shows a change.

# A plan is made again at every decision, so room need only cover the errors that arise before it can answer them.
_ANSWERED = 6  # Decisions, after any dead time.
_MOST_PENDING = 10
_RATES = (0.005, 0.02, 0.06, 0.15, 0.35)
_WORTH_QUICKENING = 0.9  # Of the squared error.
_FORESEEN = 12  # Decisions whose errors a bias is to predict.
_RUN, _MOST_ROWS, _MOST_S = 150, 2400, 0.01
_MOST_MISSES, _MOST_MOVES = 30.0, 3.0  # A bias's limit is this many usual errors, or usual moves if that is more.


class Learning(NamedTuple):
    """For each number of z that a bias may correct."""

    limits: Floats
    rates: Floats  # While nothing seems to have changed.
    drifts: Floats  # How far the running mean of what is left then strays, in usual errors.


class Usual:
    """At the shallowest exit and the deepest."""

    def __init__(self, dynamics: Callable[[], Dynamics], heldout: Sequence[Episode]) -> None:
        model = dynamics()
        depths, layout = {model.depths[0], model.depths[-1]}, model.manifest.state
        # A model that is given less of its history misses by more, and that is no news about the robot.
        lags = max(model.manifest.memory)
        self._lengths = sorted({0, max(0, lags - 1), lags, model.history})
        self._answered = _ANSWERED + (max(layout.dead, default=0) if layout else 0)
        steps = min(self._answered + _MOST_PENDING * ("value" not in model.heads), max(map(len, heldout)))
        # The rest of a state is a record of the past, and no prediction.
        size = len(layout.centre) * (2 if layout.changes else 1) if layout else model.manifest.latent_size
        with np.errstate(all="ignore"):
            self._misses = {known: step_misses_by_depth(dynamics(), heldout, known, depths) for known in self._lengths}
            self._yardsticks = {
                (known, depth): yardstick(misses.columns, model)
                for known, by_depth in self._misses.items()
                for depth, misses in by_depth.items()
            }
            ahead = errors_by_step(dynamics(), heldout, steps, depths)
            self._ahead = {
                depth: np.maximum.accumulate(model.kinds.isotropic(np.nan_to_num(ahead[depth], posinf=0))).T
                for depth in depths
            }
            self.learning = {
                depth: _learning(dynamics(), heldout, depth, size, self._misses[model.history][depth])
                for depth in depths
            }
        self.columns = self._misses[model.history][model.depths[-1]].columns  # With the whole history.

    def step(self, known: int, depth: int) -> tuple[Reals, Floats]:
        """Over one decision, with `known` earlier ones: in each column, and in each number of z."""
        known = known if known in self._misses else max(each for each in self._lengths if each <= known)
        return self._yardsticks[known, depth], self._misses[known][depth].states

    def ahead(self, depth: int, pending: int) -> Reals:
        """(columns, decisions): at each of a plan's first decisions."""
        table = self._ahead[depth]
        first = min(pending, table.shape[1] - 1)
        return table[:, first : first + self._answered]


def _learning(model: Dynamics, episodes: Sequence[Episode], depth: int, size: int, misses: Misses) -> Learning:
    """Errors that persist are worth following quickly. Following noise only shakes the robot."""
    noise = np.nan_to_num(misses.states[:size], posinf=0)
    limits = np.maximum(_MOST_MISSES * noise, _MOST_MOVES * np.nan_to_num(misses.moves[:size], posinf=0))
    if model.manifest.state:  # A bias of those would mean something else after every turn.
        limits[model.manifest.interface.attitude_places] = 0
    left, drifts, count = np.zeros((len(_RATES), size)), np.zeros((len(_RATES), size)), 0
    for run in _runs(model, episodes, depth):
        errors = np.nan_to_num(run[:, :size].astype(np.float64) / noise, posinf=0, neginf=0)
        later = np.tri(len(errors), k=_FORESEEN - 1) - np.tri(len(errors), k=-1)
        coming, count = later @ errors / later.sum(axis=1, keepdims=True), count + len(errors)
        for index, rate in enumerate(_RATES):
            biases = np.pad(_running_mean(errors, rate)[:-1], ((1, 0), (0, 0)))
            left[index] += np.square(coming - biases).sum(axis=0)
            drifts[index] += np.square(_running_mean(errors - biases, DRIFT_RATE)).sum(axis=0)
    chosen = (left / _WORTH_QUICKENING ** np.arange(len(_RATES))[:, None]).argmin(axis=0)
    white = np.sqrt(DRIFT_RATE / (2 - DRIFT_RATE))
    drift = np.maximum(np.sqrt(drifts[chosen, np.arange(size)] / max(1, count)), white)
    return Learning(*(each.astype(np.float32) for each in (limits, np.take(_RATES, chosen), drift)))


def _runs(model: Dynamics, episodes: Sequence[Episode], depth: int) -> list[Floats]:
    """Consecutive errors in z: as many as can be had without delaying the server's start."""
    rows, lags = min(_MOST_ROWS, int(_MOST_S / model.step_time(depth).row_s)), max(model.manifest.memory)
    runs: list[Floats] = []
    for episode in episodes[:: max(1, len(episodes) * min(_RUN, len(episodes[0])) // max(1, rows))]:
        last = min(len(episode), lags + _RUN)
        if last > lags and sum(map(len, runs)) < max(1, rows):
            inputs = model.manifest.interface.bounded_inputs(episode.actions[:last])
            z = model.encode(episode.observations[: last + 1].astype(np.float64), inputs, lags)
            runs.append(z[1:] - model.step(z[:-1], inputs[lags:], depth))
    return runs


def _running_mean(values: Reals, rate: float) -> Reals:
    ages = np.subtract.outer(*[np.arange(len(values))] * 2)
    return np.where(ages >= 0, rate * (1 - rate) ** np.abs(ages), 0) @ values
