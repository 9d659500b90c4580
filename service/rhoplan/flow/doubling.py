"""Step doubling with leapfrog steps, after Bouhsine's "Depth on Demand". The controller is runtime/step_control.py.

An attempt compares one kick-drift-kick step of size h with two of size h/2. As written that is six
forces. Here it is three at most, because steps that meet share the force there, and fewer around a
rejection: the position error is known after one, and the rejected midpoint is the next attempt's coarse end.

Arrays are (size, inputs) in this file. numpy is several times slower along a short last axis.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rhoplan.flow.render import Counts, Force, Reals, Recorder, Render, Status
from rhoplan.runtime.step_control import Attempt, Batch, Times, control, finish

# Fractions of the span.
FIRST_STEP = 1 / 16
MAX_STEP = 1 / 4
MIN_STEP = 2.0**-16


@np.errstate(over="ignore", invalid="ignore")  # An input that explodes says so in its status.
def step_doubling(
    force: Force,
    q: Reals,
    p: Reals,
    span: float,
    tol: float,
    *,
    extrapolate: bool = False,
    max_evaluations: int = 10_000,
    trace: bool = False,
) -> Render:
    """From time 0 to exactly `span`, with each attempt's error, the max-norm over (q, p), within `tol`.

    q and p are (inputs, size), and the arithmetic is done in their dtype. No input affects another.
    `extrapolate` subtracts each attempt's estimated error from its result, which costs no force.
    """
    rows, zeros = np.arange(len(q)), np.zeros(len(q), dtype=np.intp)
    start = np.array([q.T, p.T, force(q, rows).T], order="C")
    recorder = Recorder() if trace else None
    if recorder:
        recorder.add(rows, np.zeros(len(q)), *start.transpose(0, 2, 1))
    finite = np.isfinite(start).all(axis=(0, 1))  # The others get no step, and so leave at once.
    error = np.where(finite, 0, np.nan).astype(start.dtype)
    batch = Batch(rows, start, FIRST_STEP * finite, np.ones(len(q)), error, start[2], zeros, zeros + 1)
    stepper = _Leapfrog(force, span, extrapolate, max_evaluations, recorder, tol, easy=tol / 4)
    return _render(*finish(control(stepper, batch)), tol, recorder)


@dataclass
class _Leapfrog:
    """A `Stepper`. Its state is (3, size, inputs): q, p and the force at q. It keeps each attempt's middle force."""

    force: Force
    span: float
    extrapolate: bool
    max_evaluations: int
    recorder: Recorder | None
    tol: float
    easy: float
    min_step: float = MIN_STEP
    max_step: float = MAX_STEP

    def room(self, left: Times) -> Times:
        return left

    def spent(self, batch: Batch, attempts: int) -> NDArray[np.bool_] | None:
        if 1 + 3 * (attempts + 1) <= self.max_evaluations:
            return None
        return batch.evaluations + 2 + (batch.error <= self.tol) > self.max_evaluations

    def attempt(self, batch: Batch, step: Times) -> Generator[None, None, Attempt]:
        yield
        force, tol, h = self.force, self.tol, (self.span * step).astype(batch.state.dtype)
        q, p, f = batch.state
        half, quarter = h / 2, h / 4

        first_drift = p + quarter * f
        mid_q = q + half * first_drift
        mid_f = np.ascontiguousarray(force(mid_q.T, batch.rows).T)
        mid_kick = quarter * mid_f
        mid_p = first_drift + mid_kick
        second_drift = mid_p + mid_kick
        fine_q = mid_q + half * second_drift
        coarse_q = q + h * (p + half * f)

        # Each gap is coarse − fine, worked out so that the state cancels and its rounding never enters.
        change = f - mid_f
        q_gap = h * quarter * change
        error = np.abs(q_gap).max(axis=0)
        hopeful = error <= tol
        fresh = hopeful & (batch.error <= tol)

        # Both ends in one call. A retry keeps the rejected midpoint's force; a lost cause keeps a stand-in.
        ends_f = np.concatenate([mid_f, batch.kept], axis=1)
        wanted = np.concatenate([hopeful, fresh]).nonzero()[0]
        if wanted.size:
            ends_q = np.concatenate([fine_q, coarse_q], axis=1).take(wanted, axis=1)
            ends_f[:, wanted] = force(ends_q.T, batch.rows.take(wanted, mode="wrap")).T
        fine_f, coarse_f = ends_f[:, : len(h)], ends_f[:, len(h) :]
        f_gap = coarse_f - fine_f
        p_gap = quarter * (change + f_gap + coarse_f - mid_f)
        np.maximum(error, np.abs(p_gap).max(axis=0), out=error, where=hopeful)

        end = np.array([fine_q, second_drift + quarter * fine_f, fine_f])
        if self.extrapolate:
            # The fine answer has a quarter of the coarse one's error, so a third of the gap (Richardson).
            # The force is carried along the same line, which is exact to first order in a gap under `tol`.
            end -= np.array([q_gap, p_gap, f_gap]) / 3
        if self.recorder:
            accepted = error <= tol
            for state, part in (((mid_q, mid_p, mid_f), 0.5), (end, 1.0)):
                t = self.span * (1 - (batch.left - part * step))
                self.recorder.add(batch.rows[accepted], t[accepted], *(array.T[accepted] for array in state))
        return Attempt(end, error, mid_f, 1 + hopeful + fresh)


def _render(end: Batch, attempts: Counts, tol: float, recorder: Recorder | None) -> Render:
    """Says why each input left."""
    # The error comes from forces alone, so it cannot see a state that overflowed, or grew so large
    # that merely storing it costs more than the tolerance.
    magnitude = np.abs(end.state[:2]).max(axis=(0, 1))
    arrived, stuck = end.left == 0, end.step < MIN_STEP
    first_cause = {
        Status.NON_FINITE: ~np.isfinite(magnitude) | (stuck & ~np.isfinite(end.error)),
        Status.OK: arrived & (np.spacing(magnitude) / 2 <= tol),
        Status.MIN_STEP: arrived | stuck,
    }
    return Render(
        q=end.state[0].T,
        p=end.state[1].T,
        status=np.select(list(first_cause.values()), list(first_cause), Status.BUDGET),
        accepted_steps=2 * end.accepted,
        rejected_steps=attempts - end.accepted,
        field_evaluations=end.evaluations,
        leapfrog_calls=3 * attempts,
        trajectories=recorder.trajectories() if recorder else None,
    )
