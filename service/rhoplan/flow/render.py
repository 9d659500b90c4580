"""What the two integrators share: the force that they take and the result that they give."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.floating[Any]]
Counts = NDArray[np.intp]

# force(q, rows): positions (n, size) to accelerations (n, size). `rows` gives each position's index
# in the batch, so that a force can look up what belongs to that input, such as an action.
Force = Callable[[Reals, Counts], Reals]


class Status(IntEnum):
    OK = 0
    BUDGET = 1  # Going on could have passed `max_evaluations`.
    MIN_STEP = 2  # No allowed step meets the tolerance.
    NON_FINITE = 3


@dataclass(frozen=True)
class Trajectory:
    """One input's start, and its state after each accepted step."""

    t: Reals  # (points,)
    q: Reals  # (points, size), as are the next two.
    p: Reals
    force: Reals


@dataclass(frozen=True)
class Render:
    """A row for each input. One that did not finish holds the last state that it reached."""

    q: Reals
    p: Reals
    status: Counts  # Values of `Status`.
    accepted_steps: Counts  # Step doubling keeps two half steps from each accepted attempt.
    rejected_steps: Counts  # Attempts.
    field_evaluations: Counts  # Rows given to the force.
    leapfrog_calls: Counts  # Steps that a loop with no reuse would take: three an attempt.
    trajectories: list[Trajectory] | None


class Recorder:
    """Collects points as a batch moves, and sorts them into a trajectory for each input."""

    def __init__(self) -> None:
        self._points: list[tuple[NDArray[Any], ...]] = []

    def add(self, rows: Counts, t: Reals, q: Reals, p: Reals, force: Reals) -> None:
        self._points.append((rows, t, q, p, force))

    def trajectories(self) -> list[Trajectory]:
        rows, *columns = map(np.concatenate, zip(*self._points, strict=True))
        order = np.argsort(rows, kind="stable")
        ends = np.cumsum(np.bincount(rows))
        pieces = [np.split(column[order], ends)[:-1] for column in columns]
        return [Trajectory(*parts) for parts in zip(*pieces, strict=True)]
