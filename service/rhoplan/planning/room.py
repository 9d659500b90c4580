"""Room inside each constraint for the model's error: how far that error would move its slack, at each decision."""

import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from rhoplan.planning.interpreter import Places
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

_FACING = -0.99  # The cosine of two slacks' slopes, under which they are the two sides of a band.
_OF_A_BAND = 0.4  # The most of its width that each side may take, so that it keeps a middle.


class Errors(NamedTuple):
    """What a plan allows for."""

    signals: Places  # The observed ones that constraints read.
    sizes: Reals  # (those, decisions): the model's standard deviation. The last decision's holds from there on.
    factors: Reals  # For each slack: how many of them to leave.
    comparisons: int  # Slacks before the inequalities'.

    def room(self, signals: Reals, slacks_of: Callable[[Reals], Reals], at_once: int) -> Generator[None, None, Reals]:
        """(slacks, decisions), along the first plan of `signals`. It scores `at_once` plans between yields."""
        parts, count = [], 1 + 2 * len(self.signals)
        for first in range(0, count, at_once):
            if first:
                yield
            nudged = np.empty((*signals.shape[:2], min(at_once, count - first)))
            _nudge(signals, self.signals, self.sizes, first, nudged)
            parts.append(slacks_of(nudged))
        slacks = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        room = np.empty(slacks.shape[:2])
        _room(slacks, self.factors, self.comparisons, room)
        return room


@kernel("f8[:, :, ::1], i8[::1], f8[:, ::1], i8, f8[:, :, ::1]")
def _nudge(signals: Reals, places: Places, sizes: Reals, first: int, out: Reals) -> None:
    """Plan 0 is as it was. Each later pair has one signal raised, and then lowered."""
    for signal in range(len(out)):
        for step in range(out.shape[1]):
            for plan in range(out.shape[2]):
                out[signal, step, plan] = signals[signal, step, 0]
    for plan in range(max(first, 1), first + out.shape[2]):
        which, sign = (plan - 1) // 2, 1.0 if plan % 2 else -1.0
        for step in range(out.shape[1]):
            out[places[which], step, plan - first] += sign * sizes[which, min(step, sizes.shape[1] - 1)]


@kernel("f8[:, :, ::1], f8[::1], i8, f8[:, ::1]")
def _room(slacks: Reals, factors: Reals, comparisons: int, room: Reals) -> None:
    """Each column's error counts in the direction that harms, since a norm at rest has no slope either way."""
    count, steps, plans = slacks.shape
    spreads = np.empty((count, steps))
    for row in range(count):
        for step in range(steps):
            squares = 0.0
            for plan in range(1, plans, 2):
                drop = slacks[row, step, 0] - min(slacks[row, step, plan], slacks[row, step, plan + 1])
                squares += drop * drop if 0 < drop < math.inf else 0.0
            spreads[row, step] = math.sqrt(squares)
            room[row, step] = factors[row] * spreads[row, step]
    for row in range(count):
        for other in range(0 if row < comparisons else comparisons, comparisons if row < comparisons else count):
            product = 0.0
            for plan in range(1, plans, 2):
                own = slacks[row, 0, plan] - slacks[row, 0, plan + 1]
                product += own * (slacks[other, 0, plan] - slacks[other, 0, plan + 1]) / 4
            for step in range(steps if product < _FACING * spreads[row, 0] * spreads[other, 0] < 0 else 0):
                width = slacks[row, step, 0] + slacks[other, step, 0] * spreads[row, 0] / spreads[other, 0]
                room[row, step] = min(room[row, step], _OF_A_BAND * width) if width > 0 else 0.0
