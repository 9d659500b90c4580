"""Episodes end to end, from which windows are cut on demand: memory stays in proportion to the log."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.body import frame_changes
from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Interface, varies
from rhoplan.bundle.state import StateLayout

Rows = NDArray[np.intp]
Values = NDArray[np.float64]

_AT_ONCE = 100_000  # Rows of windows.


def evenly(rows: Rows, most: int) -> Rows:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


class Tape:
    """One row an observation, with its action and the change that follows. An episode's last has zeros for those."""

    def __init__(self, episodes: Sequence[Episode], interface: Interface) -> None:
        self.interface = interface
        self.frames = np.concatenate([interface.frame(each.observations) for each in episodes])
        self.actions = np.concatenate(
            [np.pad(interface.unit_actions(each.actions), ((0, 1), (0, 0))) for each in episodes]
        )
        self.age = np.concatenate([np.arange(len(each) + 1) for each in episodes])
        self.remaining = np.concatenate([np.arange(len(each), -1, -1) for each in episodes])
        self.episode = np.repeat(np.arange(len(episodes)), [len(each) + 1 for each in episodes])
        self.changes = self._within_episodes(frame_changes(self.frames, interface))

    @cached_property
    def felt(self) -> Values:
        """The frames, with zeros for where a body is and which way it faces."""
        felt = self.frames.copy()
        felt[:, self.interface.kinds.unfelt(self.interface.observation_size)] = 0
        return felt

    @cached_property
    def stepping(self) -> Rows:
        """The observed columns that `steps` has."""
        return np.flatnonzero(varies(self.frames)[: self.interface.observation_size] & self._steps.any(axis=0))

    @cached_property
    def steps(self) -> Values:
        """`changes` as a linear model best follows them: an angle's own, and not its sine's and cosine's."""
        return self._steps[:, self.stepping]

    def starts(self, behind: int, ahead: int, most: int | None = None) -> Rows:
        """The rows with that many decisions of their own episode on each side; or `most` of them, evenly spread."""
        rows = np.flatnonzero((self.age >= behind) & (self.remaining >= ahead))
        return rows if most is None else evenly(rows, most)

    def before(self, values: Values, rows: Rows, decisions: int) -> Values:
        """Of one of its tables: (rows, decisions, size), newest first. Whatever lies before the episode is NaN."""
        back = np.arange(1, decisions + 1)
        return np.where((back <= self.age[rows, None])[..., None], values[np.maximum(rows[:, None] - back, 0)], np.nan)

    def states(self, rows: Rows, layout: StateLayout) -> Floats:
        def of(part: Rows) -> Floats:
            past = (self.before(values, part, layout.history) for values in (self.changes, self.actions))
            return layout.states(self.frames[part], *past)

        return np.concatenate([of(part) for part in np.array_split(rows, 1 + len(rows) * layout.history // _AT_ONCE)])

    def future(self, rows: Rows, decisions: int) -> tuple[Values, Values, NDArray[np.bool_]]:
        """Time first: each decision's action, the frame that follows it, and whether the episode lasts that long."""
        ahead = np.arange(decisions + 1)[:, None]
        at = rows + np.minimum(ahead, self.remaining[rows])
        return self.actions[at[:-1]], self.frames[at[1:]], ahead[1:] <= self.remaining[rows]

    @cached_property
    def _steps(self) -> Values:
        kinds, size = self.interface.kinds, self.interface.observation_size
        steps, plain = self.changes[:, :size].copy(), [angle for angle in kinds.angles if angle != kinds.heading]
        if plain:
            observations = kinds.unframe(self.frames)
            steps[:, plain] = self._within_episodes(kinds.difference(observations[1:], observations[:-1]))[:, plain]
        return steps

    def _within_episodes(self, differences: Values) -> Values:
        return np.pad(differences, ((0, 1), (0, 0))) * (self.remaining > 0)[:, None]
