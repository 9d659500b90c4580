"""Columns that were found invariant, and that a task has no use for, such as an arm's spare joints.

The log shows that such a joint moves alike anywhere, but not where its stops are. So `caution` holds it within the
data, unless the task steers it or its rate, or it is outside already.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.planning.program import Program
from rhoplan.planning.signals import Signals
from rhoplan.runtime.dynamics import Reals

_RATE = 0.6  # The correlation with a column's steps from which another is its rate.
_OUTSIDE = 0.1  # Of the data's range. One that is further out has shown that their edge is no limit.


class Spare(NamedTuple):
    column: int
    steered_by: tuple[int, ...]  # Itself, and its rates.
    low: float
    high: float

    def is_named(self, program: Program, signals: Signals) -> bool:
        costed = {signal for reads in program.cost_reads for signal in reads.signals}
        named = any(signals.observations[at] in costed for at in self.steered_by)
        return named or signals.observations[self.column] in program.signals

    def is_idle(self, target: list[float], weights: Reals, present: Reals) -> bool:
        if any(target[at] == target[at] and weights[at] for at in self.steered_by):
            return False
        margin = _OUTSIDE * (self.high - self.low)
        return bool(self.low - margin <= present[self.column] <= self.high + margin)


def spare_columns(manifest: WorldModelManifest, heldout: Sequence[Episode]) -> list[Spare]:
    extent, declared = manifest.extent, (*manifest.invariant, *manifest.interface.kinds.declared)
    if extent is None or not (columns := [at for at in extent.invariant if at not in declared]):
        return []
    levels = np.concatenate([each.observations[:-1] for each in heldout], dtype=np.float64)
    steps = np.concatenate([np.diff(each.observations[:, columns], axis=0) for each in heldout], dtype=np.float64)
    levels, steps = levels - levels.mean(axis=0), steps - steps.mean(axis=0)
    rates = np.abs(steps.T @ levels) > _RATE * np.outer(np.linalg.norm(steps, axis=0), np.linalg.norm(levels, axis=0))
    return [
        Spare(column, (column, *np.flatnonzero(own).tolist()), extent.low[column], extent.high[column])
        for column, own in zip(columns, rates, strict=True)
        if own.any()
    ]
