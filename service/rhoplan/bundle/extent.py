"""Where a model's data lie, and the goal's units, which follow from that.

Both are given for each number of a frame: see `Kinds`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.record import Record

# How far past the data, as a share of their range, is "well outside": new episodes that go there may be in other units.
_MARGIN = 0.5


class Extent(Record):
    """The least and greatest value in the data."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    invariant: tuple[NonNegativeInt, ...] = ()  # Columns that do not affect how the robot moves, so have no limit.

    @classmethod
    def of(cls, episodes: Sequence[Episode], interface: Interface, invariant: Sequence[int] = ()) -> Self:
        frames = [interface.frame(episode.observations) for episode in episodes]
        low, high = np.min([each.min(axis=0) for each in frames], 0), np.max([each.max(axis=0) for each in frames], 0)
        return cls(low=low.tolist(), high=high.tolist(), invariant=tuple(invariant))

    def check(self, interface: Interface) -> None:
        if not len(self.low) == len(self.high) == interface.frame_size:
            raise ValueError(f"extent needs {interface.frame_size} lows and highs")
        if any(index >= interface.observation_size for index in self.invariant):
            raise ValueError("an invariant column lies outside the observation")

    def limited(self, interface: Interface) -> NDArray[np.bool_]:
        """For each number of a frame, whether the model depends on its staying within the data."""
        limited = np.array([column not in self.invariant for column in interface.frame_columns])
        limited[list(interface.kinds.unfelt(interface.observation_size))] = False
        return limited

    def unfamiliar(self, observation: NDArray[np.floating], interface: Interface) -> list[str]:
        """The names of the columns of one flat observation that lie well outside."""
        frame, (low, high) = interface.frame(observation).tolist(), _familiar(self.low, self.high)
        outside = [index for index, value in enumerate(frame) if not low[index] <= value <= high[index]]
        columns = {interface.frame_columns[index] for index in outside if self.limited(interface)[index]}
        return [interface.columns[column] for column in sorted(columns)]


@lru_cache(maxsize=256)
def _familiar(low: tuple[float, ...], high: tuple[float, ...]) -> tuple[list[float], list[float]]:
    room = _MARGIN * np.subtract(high, low) + 1e-6 * np.abs(high) + 1e-9  # A constant column is still rounded.
    return (low - room).tolist(), (high + room).tolist()


def goal_units(episodes: Sequence[Episode], interface: Interface, normalisation: Normalisation) -> tuple[float, ...]:
    """What counts as a distance of 1 from a goal: half the range in `episodes`, or the standard deviation if more.

    Not the standard deviation alone. A good controller's log stays near its goal, so by that measure the way there
    looks dearer than staying put.
    """
    extent = Extent.of(episodes, interface)
    half_range = np.subtract(extent.high, extent.low) / 2
    return tuple(interface.isotropic(np.maximum(half_range, normalisation.scale[: interface.frame_size])).tolist())
