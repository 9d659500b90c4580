"""Held-out predictions in the robot's own units: the windows, the model's forecast, and its misses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Interface
from rhoplan.runtime.dynamics import Dynamics

Values = NDArray[np.float64]
Starts = Sequence[tuple[int, int]]  # An episode, and a decision in it.

_NEEDED = 32  # Earlier decisions. A running average makes do with part of its reach.


@dataclass(frozen=True)
class Windows:
    """Pieces of episodes, each with the past that the model looks at. Actions have their bounds at ±1."""

    history: Values  # (windows, earlier + 1, size), ending at the start. NaN before an episode's own start.
    past_actions: Floats  # (windows, earlier, actions). NaN likewise.
    actions: Floats  # (windows, horizon, actions)
    observations: Values  # (windows, horizon + 1, size), with angles unwrapped.

    @classmethod
    def at(cls, starts: Starts, episodes: Sequence[Episode], earlier: int, horizon: int, interface: Interface) -> Self:
        def around(count: int, part: str) -> Values:
            rows = np.array([at for _, at in starts])[:, None] + np.arange(-earlier, count)
            owners = (getattr(episodes[index], part) for index, _ in starts)
            values = np.array([each[wanted] for each, wanted in zip(owners, np.maximum(rows, 0), strict=True)], float)
            return np.where(rows[..., None] < 0, np.nan, values)

        seen, taken = around(horizon + 1, "observations"), interface.unit_actions(around(horizon, "actions"))
        observations = interface.kinds.unwrapped(seen[:, earlier:])
        past_actions, actions = np.split(taken.astype(np.float32), [earlier], axis=1)
        return cls(seen[:, : earlier + 1], past_actions, actions, observations)


Forecast = Callable[[Windows], Values]  # (windows, horizon, size): the observations after the first.


def spread_starts(episodes: Sequence[Episode], earlier: int, horizon: int, most: int) -> Starts:
    """Evenly spaced among all windows, leaving out those whose history would be made up where others exist."""
    lengths = np.array([len(episode) for episode in episodes])
    spare = int(lengths.max()) - horizon
    first = min(earlier, spare, max(_NEEDED, spare // 2))
    counts = np.maximum(lengths - horizon - first + 1, 0)
    ends = np.cumsum(counts)
    chosen = np.linspace(0, ends[-1] - 1, min(most, ends[-1])).round().astype(int)
    owners = np.searchsorted(ends, chosen, side="right")
    return list(zip(owners.tolist(), (chosen - (ends - counts)[owners] + first).tolist(), strict=True))


def misses(predicted: Values, windows: Windows, interface: Interface) -> Values:
    """Predicted less true. An angle that is off by a whole turn is right."""
    return interface.kinds.difference(predicted, windows.observations[:, 1:])


def learned(model: Dynamics) -> Forecast:
    """The served graphs at full depth, with no observation after the first."""

    def encoded(history: Values, actions: Floats) -> Floats:
        unreal = np.isnan(history[:, 0]).sum()
        return model.encode(history[unreal:], actions[unreal:], len(actions) - unreal)

    def forecast(windows: Windows) -> Values:
        z, observations = np.concatenate(list(map(encoded, windows.history, windows.past_actions))), []
        for actions in windows.actions.swapaxes(0, 1):
            z = model.step(z, np.ascontiguousarray(actions), model.depths[-1])
            observations.append(model.observe(z))
        return np.stack(observations, axis=1, dtype=np.float64)

    return forecast


def shuffled(forecast: Forecast) -> Forecast:
    """With each window given another window's actions. The past ones too: after a dead time, only those show."""

    def misled(windows: Windows) -> Values:
        order = np.random.default_rng(0).permutation(len(windows.actions))
        return forecast(replace(windows, past_actions=windows.past_actions[order], actions=windows.actions[order]))

    return misled


def spreads(observations: Values, interface: Interface) -> Values:
    """Each column's standard deviation; an angle's is about its circular mean. Zero for a constant."""
    centred = interface.kinds.difference(observations, interface.unframe(interface.frame(observations).mean(axis=0)))
    return (centred - centred[0]).std(axis=0)
