"""Joints that a task has no use for, such as an arm's spare ones. A joint is any column whose rate is observed too.

A log does not show where a joint's stops are, unless they are its very edge. So `caution` holds it a little inside the
data, even if it was found invariant, unless the task steers it or its rate, or it is outside already.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.planning.program import Program
from rhoplan.planning.signals import Signals
from rhoplan.runtime.dynamics import Reals

# The correlation with a column's steps from which another is its rate. An invariant column is sure to have one.
_RATE, _RATE_OF_INVARIANT = 0.9, 0.6
_INSIDE = 0.05  # Of the data's range.
_OUTSIDE = 0.15  # Of the same. One that is further out has shown that their edge is no limit.


class Spare(NamedTuple):
    column: int
    steered_by: tuple[int, ...]  # Itself, and its rates.
    low: float
    high: float

    def is_named(self, program: Program, signals: Signals) -> bool:
        costed = {signal for reads in program.cost_reads for signal in reads.signals}
        named = any(signals.observations[at] in costed for at in self.steered_by)
        return named or signals.observations[self.column] in program.signals

    def is_idle(self, aimed: set[int], present: Reals) -> bool:
        margin = _OUTSIDE * (self.high - self.low)
        return self.low - margin <= present.item(self.column) <= self.high + margin and aimed.isdisjoint(
            self.steered_by
        )


def spare_columns(manifest: WorldModelManifest, heldout: Sequence[Episode]) -> list[Spare]:
    extent, declared = manifest.extent, (*manifest.invariant, *manifest.interface.kinds.declared)
    columns = [at for at in range(manifest.interface.observation_size) if at not in declared]
    if extent is None or not columns or not manifest.state:
        return []
    levels = np.concatenate([each.observations[:-1] for each in heldout], dtype=np.float64)
    steps = np.concatenate([np.diff(each.observations[:, columns], axis=0) for each in heldout], dtype=np.float64)
    levels, steps = levels - levels.mean(axis=0), steps - steps.mean(axis=0)
    least = np.where(np.isin(columns, extent.invariant), _RATE_OF_INVARIANT, _RATE) * np.linalg.norm(steps, axis=0)
    rates = np.abs(steps.T @ levels) > np.outer(least, np.linalg.norm(levels, axis=0))
    rates[np.arange(len(columns)), columns] = False
    inside = _INSIDE * np.subtract(extent.high, extent.low)
    return [
        Spare(at, (at, *np.flatnonzero(own).tolist()), extent.low[at] + inside[at], extent.high[at] - inside[at])
        for at, own in zip(columns, rates, strict=True)
        if own.any()
    ]
