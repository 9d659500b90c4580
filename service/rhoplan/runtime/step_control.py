"""The step-doubling controller of Bouhsine's "Depth on Demand", for a batch in which each row has its own step.

An attempt compares one step with two of half its size. If they agree within the tolerance the row moves on, and if
they agree easily its step doubles. If not, it tries again with half the step. How a step is taken is the stepper's
business: leapfrog for flow networks, and Runge-Kutta for a user's derivative.

Time is counted in spans. Sums of powers of two are exact, so it does not drift.
"""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Values = NDArray[np.floating[Any]]
Times = NDArray[np.float64]
Counts = NDArray[np.intp]


class Batch(NamedTuple):
    """The rows still moving. The last axis of every array runs over them."""

    rows: Counts
    state: Values
    step: Times
    left: Times
    error: Values  # Of the last attempt.
    kept: Values  # Whatever the stepper kept of it.
    accepted: Counts  # Attempts.
    evaluations: Counts

    def take(self, chosen: Counts) -> "Batch":
        return Batch._make([array.take(chosen, -1) for array in self])


class Attempt(NamedTuple):
    end: Values  # The state after both half steps.
    error: Values  # Against one whole step.
    kept: Values
    evaluations: Counts | int


class Stepper(Protocol):
    tol: float
    easy: float  # An error under this leaves room to double the step.
    min_step: float
    max_step: float

    def room(self, left: Times) -> Times:
        """The time to each row's next stop, which no step may pass."""

    def spent(self, batch: Batch, attempts: int) -> NDArray[np.bool_] | None:
        """The rows that cannot afford another attempt, after `attempts` each. None if all can."""

    def attempt(self, batch: Batch, step: Times) -> Generator[None, None, Attempt]:
        """It may yield wherever the work can be set aside."""


def control(stepper: Stepper, batch: Batch) -> Generator[None, None, tuple[Batch, Counts]]:
    """Moves each row until it arrives, is spent, or needs less than the shortest step.

    Gives the rows as they left, in their first order, and the attempts that each made.
    """
    departed: dict[int, Batch] = {}  # By the number of attempts made.
    attempts = 0
    while True:
        leaving = (batch.left == 0) | (batch.step < stepper.min_step)
        if (spent := stepper.spent(batch, attempts)) is not None:
            leaving |= spent
        gone = leaving.nonzero()[0]
        if gone.size == batch.rows.size:
            return _in_order(departed | {attempts: batch})
        if gone.size:
            departed[attempts], batch = batch.take(gone), batch.take((~leaving).nonzero()[0])

        step = np.minimum(batch.step, stepper.room(batch.left))
        tried = yield from stepper.attempt(batch, step)
        attempts += 1
        accepted = tried.error <= stepper.tol  # False for NaN: a shorter step may stay where the field is defined.
        # A step that was only cut short by a stop does not hold back the next.
        grown = np.maximum(batch.step, np.minimum(2 * step, stepper.max_step) * (tried.error < stepper.easy))
        batch = Batch(
            rows=batch.rows,
            state=np.where(accepted, tried.end, batch.state),
            step=np.where(accepted, grown, step / 2),
            left=batch.left - step * accepted,
            error=tried.error,
            kept=tried.kept,
            accepted=batch.accepted + accepted,
            evaluations=batch.evaluations + tried.evaluations,
        )


def finish(work: Generator[None, None, T]) -> T:
    """Runs work that could have been set aside straight to its end."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def _in_order(departed: dict[int, Batch]) -> tuple[Batch, Counts]:
    end = Batch._make(np.concatenate(parts, axis=-1) for parts in zip(*departed.values(), strict=True))
    order = end.rows.argsort()
    return end.take(order), np.repeat(list(departed), [len(batch.rows) for batch in departed.values()])[order]
