"""A table's rows in time: gaps, restarts, and empty cells where topics were sampled at different moments."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.attitudes import continuous
from rhoplan_training.episodes.logs.clock import period_of
from rhoplan_training.episodes.logs.log import Values
from rhoplan_training.episodes.logs.resample import between
from rhoplan_training.episodes.table import Table

GAP_PERIODS = 3.5  # Two lost samples are bridged, and three are a gap.
_MOST_DISORDER = 0.2  # Of the rows. Beyond this, a step back or a repeated time is not an accident.

Mask = NDArray[np.bool_]


class Timeline:
    """Whatever is filled in or left out is added to `warnings`, with the first place where it happened.

    With `after_action`, a row's action and reward came before its observation, and are moved to the row above.
    """

    def __init__(
        self,
        table: Table,
        name: str,
        times: Values,
        starts: Mask,
        observed: Sequence[str],
        warnings: list[str],
        after_action: bool = False,
        disturbances: Sequence[str] = (),
    ) -> None:
        self._shift = int(after_action)
        self._fills: list[tuple[Mask, str, str, int]] = []  # Told of once it is known which rows are kept.
        self._table, self._name, self._times, self._warnings = table, name, times, warnings
        steps = np.diff(times, prepend=times[0])
        back = (steps < 0) & ~starts
        if back.sum() > max(1, _MOST_DISORDER * len(times)):
            raise RhoplanError(f"{table.place(int(back.argmax()), name)}: time runs backwards. Sort the rows")
        self._note(back, name, "steps back in time start a new episode")
        self._stretch = np.cumsum(starts | back)
        self._periods = {column: self._period(column) for column in (*observed, *disturbances)}
        self.period_s = min(self._periods[column] for column in observed)
        gaps = (steps > GAP_PERIODS * self.period_s) & ~starts
        self._note(gaps, name, "gaps in time start a new episode")
        self._stretch = np.cumsum(starts | back | gaps)
        self._last = np.diff(self._stretch, append=-1) != 0

    def interpolated(self, name: str, turn: float = 0) -> Values:
        """NaN where the column has no sample close enough on both sides. `turn` is an angle's."""
        return self._interpolated(name, self._samples(name), turn)

    def attitudes(self, names: Sequence[str]) -> Values:
        """(rows, 4): a quaternion's columns, interpolated between samples of like sign."""
        logged = np.column_stack([self._samples(name) for name in names])
        if not np.nan_to_num(logged).any():  # Left to be refused for its length.
            return logged
        return np.column_stack(list(map(self._interpolated, names, continuous(logged).T)))

    def _interpolated(self, name: str, values: Values, turn: float = 0) -> Values:
        empty = np.isnan(values)
        if not empty.any():
            return values
        self._fills.append((empty, name, "empty cells are interpolated in time", 0))
        before, after = self._neighbours(empty)
        span = self._times[after] - self._times[before]
        share = np.divide(self._times - self._times[before], span, out=np.zeros(len(span)), where=span > 0)
        near = (self._stretch[before] == self._stretch[after]) & (span <= GAP_PERIODS * self._periods[name])
        return np.where(near, between(values, before, after, share, turn), np.nan)

    def held(self, name: str) -> Values:
        """A command stays in force until the next. NaN before an episode's first."""
        values = self._samples(name)
        self._fills.append((self._used(np.isnan(values)), name, "empty cells hold the action before them", self._shift))
        before, _ = self._neighbours(np.isnan(values))
        return np.roll(np.where(self._stretch[before] == self._stretch, values[before], np.nan), -self._shift)

    def summed(self, name: str) -> Values:
        """Rewards add up over a period, so an empty cell adds nothing, and a repeated time keeps them all."""
        values = self._samples(name)
        self._fills.append((self._used(np.isnan(values)), name, "empty cells count as no reward", self._shift))
        moment = np.cumsum(np.append(False, ~self._superseded()[:-1]))
        return np.roll(np.bincount(moment, np.nan_to_num(values))[moment], -self._shift)

    def usable(self, observations: Values, actions: Values) -> tuple[Mask, Mask]:
        """The rows to keep, and which of those start an episode."""
        unknown = np.isnan(observations).any(axis=1) | (np.isnan(actions).any(axis=1) & ~self._last)
        repeated = self._superseded()
        for filled, name, what, shift in self._fills:
            self._note(np.roll(filled & ~unknown & ~repeated, shift), name, what)
        self._note(unknown & ~repeated, self._name, "rows are left out, as some column has no value near them")
        self._note(repeated, self._name, "rows are merged into the next, which has the same time")
        keep = ~unknown & ~repeated
        episode = (self._stretch + np.cumsum(unknown & ~repeated))[keep]
        return keep, np.diff(episode, prepend=-1) != 0

    def _used(self, cells: Mask) -> Mask:
        """Cells of actions or rewards, moved to the rows that use them."""
        return np.roll(cells, -self._shift) & ~self._last

    def _superseded(self) -> Mask:
        return (np.diff(self._times, append=np.inf) == 0) & ~self._last

    def _samples(self, name: str) -> Values:
        values = self._table.numbers(name)
        if np.isnan(values).all():
            raise RhoplanError(f"{self._table.place(0, name)}: the whole column is empty")
        return values

    def _period(self, name: str) -> float:
        rows = np.flatnonzero(~np.isnan(self._samples(name)))
        inside = np.diff(self._stretch[rows]) == 0
        steps, rows = np.diff(self._times[rows])[inside], rows[1:][inside]
        if not len(steps):
            raise RhoplanError(
                f"{self._table.place(0, name)}: no episode has two values of this column. "
                "Are the rows sorted by episode, then time?"
            )
        if not steps.any() or (steps == 0).sum() > max(1, _MOST_DISORDER * len(steps)):
            raise RhoplanError(
                f"{self._table.place(rows[steps == 0][0], self._name)}: {(steps == 0).sum()} rows repeat the "
                "time before them. Save the time with more digits, or give --sample-period instead of --time"
            )
        return period_of(steps[steps > 0])

    @staticmethod
    def _neighbours(empty: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The nearest filled row at or before each row, and at or after it; failing that, an end row."""
        rows = np.arange(len(empty))
        before = np.maximum.accumulate(np.where(empty, 0, rows))
        return before, np.minimum.accumulate(np.where(empty, rows[-1], rows)[::-1])[::-1]

    def _note(self, rows: Mask, name: str, what: str) -> None:
        if rows.any():
            self._warnings.append(f"{self._table.place(int(rows.argmax()), name)}: {what} ({rows.sum()} in all).")
