"""Held-out predictions in the robot's own units: the model's, and those of the baselines that it must beat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.runtime.dynamics import Dynamics
from rhoplan_training.episodes.logs.resample import wrap

Values = NDArray[np.float64]
Starts = Sequence[tuple[int, int]]  # An episode, and a decision in it.

_RIDGE = 1e-5  # Of a standardised input's variance: enough for constant and repeated columns.


@dataclass(frozen=True)
class Windows:
    features: Floats  # (windows, features), standardised, at the start.
    actions: Floats  # (windows, horizon, actions), with the bounds at ±1.
    observations: Values  # (windows, horizon + 1, size), with angles unwrapped.

    @classmethod
    def at(cls, starts: Starts, episodes: Sequence[Episode], horizon: int, manifest: WorldModelManifest) -> Self:
        interface = manifest.interface

        def around(offset: int, count: int, part: str) -> Values:
            rows = np.arange(offset, offset + count)
            return np.array([getattr(episodes[index], part)[np.maximum(at + rows, 0)] for index, at in starts], float)

        # `features` takes time as the first axis.
        history = around(1 - interface.frames, interface.frames, "observations").swapaxes(0, 1)
        observations = around(0, horizon + 1, "observations")
        observations[..., interface.angles] = np.unwrap(observations[..., interface.angles], axis=1)
        return cls(
            manifest.normalisation.apply(interface.features(history)[-1]),
            interface.unit_actions(around(0, horizon, "actions")).astype(np.float32),
            observations,
        )


Forecast = Callable[[Windows], Values]  # (windows, horizon, size): the observations after the first.


def spread_starts(episodes: Sequence[Episode], horizon: int, frames: int, most: int) -> Starts:
    """Evenly spaced among all windows, leaving out those whose history would be made up where others exist."""
    lengths = np.array([len(episode) for episode in episodes])
    first = min(frames - 1, int(lengths.max()) - horizon)
    counts = np.maximum(lengths - horizon - first + 1, 0)
    ends = np.cumsum(counts)
    chosen = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(int)
    owners = np.searchsorted(ends, chosen, side="right")
    return list(zip(owners.tolist(), (chosen - (ends - counts)[owners] + first).tolist(), strict=True))


def misses(predicted: Values, windows: Windows, interface: Interface) -> Values:
    """Predicted less true. An angle that is off by a whole turn is right."""
    errors = predicted - windows.observations[:, 1:]
    errors[..., interface.angles] = wrap(errors[..., interface.angles])
    return errors


def learned(model: Dynamics) -> Forecast:
    """The served graphs at full depth, with no observation after the first."""

    def forecast(windows: Windows) -> Values:
        z, observations = model._run("encoder", windows.features), []
        for actions in windows.actions.swapaxes(0, 1):
            z = model.step(z, np.ascontiguousarray(actions), model.depths[-1])
            observations.append(model.observe(z))
        return np.stack(observations, axis=1, dtype=np.float64)

    return forecast


def shuffled(forecast: Forecast) -> Forecast:
    """With each window given another window's actions."""

    def misled(windows: Windows) -> Values:
        order = np.random.default_rng(0).permutation(len(windows.actions))
        return forecast(Windows(windows.features, windows.actions[order], windows.observations))

    return misled


def persistence(windows: Windows) -> Values:
    return np.repeat(windows.observations[:, :1], windows.actions.shape[1], axis=1)


def linear(training: Windows) -> Forecast:
    """For each step ahead, least squares from the model's own features and the actions so far to the change.

    Iterating a one-step linear model is a special case of this, and lets errors compound. Predicting an angle's
    change, and not its sine and cosine, lets it use that velocity integrates to position.
    """

    def inputs(windows: Windows, steps: int) -> Values:
        count = len(windows.features)
        return np.hstack([np.ones((count, 1)), windows.features, windows.actions[:, :steps].reshape(count, -1)])

    weights = []
    for steps in range(1, training.actions.shape[1] + 1):
        known, change = inputs(training, steps), training.observations[:, steps] - training.observations[:, 0]
        ridge = _RIDGE * len(known) * np.eye(known.shape[1])
        weights.append(np.linalg.solve(known.T @ known + ridge, known.T @ change))

    def forecast(windows: Windows) -> Values:
        changes = [inputs(windows, steps) @ each for steps, each in enumerate(weights, 1)]
        return windows.observations[:, :1] + np.stack(changes, axis=1)

    return forecast


def spreads(observations: Values, interface: Interface) -> Values:
    """Each column's standard deviation; an angle's is about its circular mean. Zero for a constant."""
    centred = observations - observations[0]
    turns = np.exp(1j * centred[:, interface.angles])
    centred[:, interface.angles] = np.angle(turns * turns.mean(axis=0).conj())
    return centred.std(axis=0)
