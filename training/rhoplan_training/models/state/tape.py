"""Episodes end to end, from which windows are cut on demand: memory stays in proportion to the log."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.state import StateLayout
from rhoplan_training.models.windows import evenly

Rows = NDArray[np.intp]
Values = NDArray[np.float64]


class Tape:
    """One row an observation. The last row of an episode has no action, and holds zeros in its place."""

    def __init__(self, episodes: Sequence[Episode], interface: Interface) -> None:
        self.interface = interface
        self.frames = np.concatenate([interface.frame(each.observations) for each in episodes])
        self.actions = np.concatenate(
            [np.pad(interface.unit_actions(each.actions), ((0, 1), (0, 0))) for each in episodes]
        )
        self.age = np.concatenate([np.arange(len(each) + 1) for each in episodes])
        self.remaining = np.concatenate([np.arange(len(each), -1, -1) for each in episodes])
        self.episode = np.repeat(np.arange(len(episodes)), [len(each) + 1 for each in episodes])

    def starts(self, behind: int, ahead: int, most: int | None = None) -> Rows:
        """The rows with that many decisions of their own episode on each side; or `most` of them, evenly spread."""
        rows = np.flatnonzero((self.age >= behind) & (self.remaining >= ahead))
        return rows if most is None else evenly(rows, most)

    def past(self, rows: Rows, decisions: int) -> tuple[Values, Values]:
        """Frames (rows, decisions + 1, size) and actions (rows, decisions, size), oldest first.

        The last frame is the row's own. Whatever lies before the episode's start is NaN.
        """
        back = np.arange(decisions, -1, -1)
        at, real = np.maximum(rows[:, None] - back, 0), (back <= self.age[rows, None])[..., None]
        return np.where(real, self.frames[at], np.nan), np.where(real, self.actions[at], np.nan)[:, :-1]

    def moved(self, later: Values, earlier: Values) -> Values:
        """The change between frames, as one of the observation. An angle goes the short way round."""
        return self.interface.kinds.difference(self.interface.unframe(later), self.interface.unframe(earlier))

    def states(self, rows: Rows, layout: StateLayout) -> Floats:
        return layout.states(*self.past(rows, layout.history))

    def future(self, rows: Rows, decisions: int) -> tuple[Values, Values, NDArray[np.bool_]]:
        """Time first: each decision's action, the frame that follows it, and whether the episode lasts that long."""
        ahead = np.arange(decisions + 1)[:, None]
        at = rows + np.minimum(ahead, self.remaining[rows])
        return self.actions[at[:-1]], self.frames[at[1:]], ahead[1:] <= self.remaining[rows]
