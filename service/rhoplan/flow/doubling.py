"""Step doubling, after Bouhsine's "Depth on Demand", for a batch in which each input has its own step.

An attempt compares one kick-drift-kick step of size h with two of size h/2. As written that is six
forces. Here it is three at most, because steps that meet share the force there, and fewer around a
rejection: the position error is known after one, and the rejected midpoint is the next attempt's coarse end.

Arrays are (size, inputs) in this file. numpy is several times slower along a short last axis.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rhoplan.flow.render import Counts, Force, Reals, Recorder, Render, Status

# Fractions of the span. Sums of powers of two are exact, so time does not drift.
FIRST_STEP = 1 / 16
MAX_STEP = 1 / 4
MIN_STEP = 2.0**-16


@dataclass
class _Batch:
    """The inputs still moving. The last axis of every array runs over them."""

    rows: Counts
    state: Reals  # (3, size, inputs): q, p and the force at q.
    step: NDArray[np.float64]  # This and the next are fractions of the span.
    left: NDArray[np.float64]
    retrying: NDArray[np.bool_]  # The last attempt was rejected.
    last_mid_force: Reals
    counts: Counts  # (3, inputs): attempts, those accepted, and forces.

    def keep(self, chosen: Counts) -> Self:
        return type(self)(**{name: array.take(chosen, axis=-1) for name, array in vars(self).items()})


@np.errstate(over="ignore", invalid="ignore")  # An input that explodes says so in its status.
def step_doubling(
    force: Force,
    q: Reals,
    p: Reals,
    span: float,
    tol: float,
    *,
    max_evaluations: int = 10_000,
    trace: bool = False,
) -> Render:
    """From time 0 to exactly `span`, with each attempt's error, the max-norm over (q, p), within `tol`.

    q and p are (inputs, size), and the arithmetic is done in their dtype. No input affects another.
    """
    rows = np.arange(len(q))
    start = np.array([q.T, p.T, force(q, rows).T], order="C")
    counts = np.zeros((3, len(q)), dtype=np.intp)
    counts[2] = 1
    batch = _Batch(
        rows=rows,
        state=start,
        step=np.full(len(q), FIRST_STEP),
        left=np.ones(len(q)),
        retrying=np.zeros(len(q), dtype=bool),
        last_mid_force=np.zeros_like(start[2]),
        counts=counts.copy(),
    )
    recorder = Recorder() if trace else None
    if recorder:
        recorder.add(rows, np.zeros(len(q)), *start.transpose(0, 2, 1))

    end, status = np.empty_like(start), np.empty_like(rows)
    finite = np.isfinite(start).all(axis=(0, 1))
    stuck = ~finite
    while batch.rows.size:
        arrived = batch.left == 0
        leaving = arrived | stuck | (batch.counts[2] + 3 - batch.retrying > max_evaluations)
        if leaving.any():
            gone = leaving.nonzero()[0]
            places = batch.rows[gone]
            end[..., places], counts[:, places] = batch.state[..., gone], batch.counts[:, gone]
            trouble = np.where(finite[gone], Status.MIN_STEP, Status.NON_FINITE)
            status[places] = np.where(arrived[gone], Status.OK, np.where(stuck[gone], trouble, Status.BUDGET))
            batch = batch.keep((~leaving).nonzero()[0])
            if not batch.rows.size:
                break
        finite = np.isfinite(_advance(batch, force, span, tol, recorder))
        stuck = batch.retrying & (batch.step < MIN_STEP)

    # The error comes from forces alone, so it cannot see a state that overflowed, or grew so large
    # that merely storing it costs more than the tolerance.
    magnitude = np.abs(end[:2]).max(axis=(0, 1))
    status[(status == Status.OK) & (np.spacing(magnitude) / 2 > tol)] = Status.MIN_STEP
    status[~np.isfinite(magnitude)] = Status.NON_FINITE
    attempts, accepted, evaluations = counts
    return Render(
        q=end[0].T,
        p=end[1].T,
        status=status,
        accepted_steps=2 * accepted,
        rejected_steps=attempts - accepted,
        field_evaluations=evaluations,
        leapfrog_calls=3 * attempts,
        trajectories=recorder.trajectories() if recorder else None,
    )


def _advance(batch: _Batch, force: Force, span: float, tol: float, recorder: Recorder | None) -> Reals:
    """One attempt for every input, then the controller's answer to it. Returns the errors."""
    step = np.minimum(batch.step, batch.left)
    middle, end, error, evaluations = _attempt(batch, force, (span * step).astype(batch.state.dtype), tol)
    accepted = error <= tol  # False for NaN: a shorter step may stay where the force is defined.
    if recorder:
        for state, part in ((middle, 0.5), (end, 1.0)):
            t = span * (1 - (batch.left - part * step))
            recorder.add(batch.rows[accepted], t[accepted], *(array.T[accepted] for array in state))

    batch.state = np.where(accepted, end, batch.state)
    batch.left = batch.left - step * accepted
    growth = np.where(accepted, 1.0 + (error < tol / 4), 0.5)
    batch.step = np.minimum(step * growth, MAX_STEP)
    batch.retrying, batch.last_mid_force = ~accepted, middle[2]
    batch.counts += (np.ones_like(evaluations), accepted, evaluations)
    return error


def _attempt(
    batch: _Batch, force: Force, h: Reals, tol: float
) -> tuple[tuple[Reals, ...], tuple[Reals, ...], Reals, Counts]:
    """The state after each half step, the error against one whole step, and the forces spent."""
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

    # coarse − fine, worked out so that the state cancels and its rounding never enters the error.
    change = f - mid_f
    q_error = h * quarter * np.abs(change).max(axis=0)
    hopeful = q_error <= tol
    fresh = hopeful & ~batch.retrying

    # Both ends in one call. Rows that need no force keep the one that they reuse, or a stand-in.
    ends_f = np.concatenate([mid_f, batch.last_mid_force], axis=1)
    wanted = np.concatenate([hopeful, fresh]).nonzero()[0]
    if wanted.size:
        ends_q = np.concatenate([fine_q, coarse_q], axis=1).take(wanted, axis=1)
        ends_f[:, wanted] = force(ends_q.T, batch.rows.take(wanted, mode="wrap")).T
    fine_f, coarse_f = ends_f[:, : len(h)], ends_f[:, len(h) :]
    p_error = quarter * np.abs(change + 2 * coarse_f - mid_f - fine_f).max(axis=0)

    error = np.where(hopeful, np.maximum(q_error, p_error), q_error)
    fine_p = second_drift + quarter * fine_f
    return (mid_q, mid_p, mid_f), (fine_q, fine_p, fine_f), error, 1 + hopeful + fresh
