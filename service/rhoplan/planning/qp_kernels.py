"""The arithmetic around a quadratic program: scaling and pricing its rows, and reading its solution.

`terms` starts with a simple bound for each direction, and then has one entry for each of the `rows`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rhoplan.planning.interpreter import LINEAR, LOWER, NORM, OF_THE_COST, QUADRATIC, UPPER, Places
from rhoplan.planning.knots import HARD
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

_SOFT, _UNBOUNDED = 8, 1e30  # DAQP's.
_EASY = 0.25  # A row is easy to move if its slope is this share of its constraint's steepest.
_NEGLIGIBLE = 3e-4  # A violation, in units of action.
_EXTRA = 0.1  # Of a measured overshoot, which a corrected step also stays clear of.


@kernel("f8[::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[:, ::1], i8[::1], i8, f8")
def condition(
    gradient: Reals,
    hessian: Reals,
    lengths: Reals,
    rows: Reals,
    terms: Reals,
    owners: Places,
    count: int,
    damping: float,
) -> float:
    """Damps the Hessian, and scales it and the gradient in place. Gives that scale: about what an action can gain.

    At a `damping` of 1, a step along the gradient changes an action by about half its range.
    """
    directions, slope, bend, span = len(gradient), 0.0, 0.0, 0.0
    for direction in range(directions):
        slope, span = slope + gradient[direction] ** 2 / lengths[direction], span + lengths[direction]
        bend += hessian[direction, direction]
    for row in range(count):
        if owners[row] == OF_THE_COST:
            lower, upper = terms[directions + row, LOWER], terms[directions + row, UPPER]
            pull = terms[directions + row, LINEAR] + terms[directions + row, QUADRATIC] * max(lower, -upper, 0.0)
            for direction in range(directions):
                slope += (pull * rows[row, direction]) ** 2 / lengths[direction]
    slope = math.sqrt(slope / span)
    # With nothing to gain, the step is the shortest that keeps the constraints.
    weight = damping * slope + 1e-7 * bend / span or 1.0
    scale = (slope * span + bend + weight * span) / math.sqrt(directions)
    for direction in range(directions):
        gradient[direction] /= scale
        hessian[direction, direction] += weight * lengths[direction]
        for other in range(directions):
            hessian[direction, other] /= scale
    return scale


@kernel("f8[:, ::1], f8[:, ::1], i8[::1], i8, f8, f8[:, ::1], f8, f8, f8[::1], f8[::1], f8[:, ::1], i4[::1]")
def weigh(
    rows: Reals,
    terms: Reals,
    owners: Places,
    steps: int,
    scale: float,
    room: Reals,
    price: float,
    backoff: float,
    prices: Reals,
    backoffs: Reals,
    table: Reals,
    senses: NDArray[np.int32],
) -> None:
    """Gives rows unit length, prices each inequality, and fills `table` with DAQP's bounds and soft weights.

    The table's rows are lower, upper, linear and 1 / quadratic.
    """
    directions = rows.shape[1]
    slopes, steepest = np.empty(len(prices)), np.empty(len(prices), np.int64)  # Of each inequality, and at which row.
    for index in range(len(prices)):
        slopes[index], steepest[index] = 0.0, -1
    for row in range(len(senses) - directions):
        norm = 0.0
        for direction in range(directions):
            norm += rows[row, direction] ** 2
        norm = math.sqrt(norm)
        for direction in range(directions if norm else 0):
            rows[row, direction] /= norm
        terms[directions + row, NORM] *= norm
        if owners[row] >= 0 and terms[directions + row, NORM] > slopes[owners[row] // steps]:
            slopes[owners[row] // steps], steepest[owners[row] // steps] = terms[directions + row, NORM], row
    for index in range(len(prices)):
        slope, row = slopes[index], steepest[index]
        prices[index] = price * scale / (slope or 1e-6)  # What has no slope here must still not be broken elsewhere.
        backoffs[index] = 0.0
        for direction in range(directions if row >= 0 else 0):  # Unlike the slope, this sum is the same for any knots.
            backoffs[index] += backoff * slope * abs(rows[row, direction])
        if len(room):  # A step that overshoots into its room still keeps the constraint.
            backoffs[index] = max(backoffs[index] / 4, backoffs[index] - room[index, steps - 1])
        for other in steepest:  # The two sides of a narrow band must leave it a middle.
            facing = 0.0
            for direction in range(directions if min(row, other) >= 0 else 0):
                facing -= rows[row, direction] * rows[other, direction]
            if facing > 0.999:
                own, opposite = terms[directions + row], terms[directions + other]
                width = -own[LOWER] - opposite[LOWER] * own[NORM] / opposite[NORM]
                backoffs[index] = max(0.0, min(backoffs[index], width / 4))
    longest = 2 * math.sqrt(directions) + 1  # Than any step.
    for at in range(len(senses)):
        owner, norm = HARD if at < directions else owners[at - directions], terms[at, NORM]
        lower, upper = terms[at, LOWER], terms[at, UPPER]
        if owner >= 0:
            lower, terms[at, LINEAR] = lower + backoffs[owner // steps], prices[owner // steps]
        linear, quadratic = terms[at, LINEAR] * norm / scale, terms[at, QUADRATIC] * norm * norm / scale
        lower, upper = lower / norm, upper / norm
        if linear:  # Beyond any step, how far it is broken makes no difference. And DAQP needs some curvature.
            lower, quadratic = min(lower, longest), 1e-3 * linear
        if not norm or (owner != HARD and not quadratic > 1e-12):
            lower, upper, quadratic = -_UNBOUNDED, _UNBOUNDED, 1.0
        table[0, at], table[1, at] = max(lower, -_UNBOUNDED), min(upper, _UNBOUNDED)
        table[2, at], table[3, at] = linear, 1 / quadratic if quadratic else 0.0
        senses[at] = 0 if owner == HARD else _SOFT


@kernel("f8[:, ::1], i8, f8[:, ::1]")
def add_gram(jacobian: Reals, count: int, hessian: Reals) -> None:
    """Of the first `count` rows. For a few directions, calling BLAS takes longer than this."""
    for row in range(count):
        for direction in range(len(hessian)):
            slope = jacobian[row, direction]
            for other in range(len(hessian) if slope else 0):
                hessian[direction, other] += slope * jacobian[row, other]


@kernel("f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1]")
def solve_if_nothing_binds(gradient: Reals, hessian: Reals, rows: Reals, table: Reals, step: Reals) -> bool:
    """Writes Newton's step, by Cholesky's method. Gives whether it keeps every row, and so solves the program."""
    directions = len(step)
    factor = np.empty((directions, directions))
    for i in range(directions):
        for j in range(i + 1):
            rest = hessian[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(rest) if i == j else rest / factor[j, j]
        rest = -gradient[i]
        for k in range(i):
            rest -= factor[i, k] * step[k]
        step[i] = rest / factor[i, i]
    for i in range(directions - 1, -1, -1):
        step[i] /= factor[i, i]
        for k in range(i):
            step[k] -= factor[i, k] * step[i]
    for at in range(table.shape[1]):
        moved = step[at] if at < directions else 0.0
        for direction in range(0 if at < directions else directions):
            moved += rows[at - directions, direction] * step[direction]
        if not table[0, at] <= moved <= table[1, at]:
            return False
    return True


@kernel("f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], i8[::1], f8[:, ::1], i8, f8, f8[::1]")
def promise(
    step: Reals,
    gradient: Reals,
    hessian: Reals,
    rows: Reals,
    terms: Reals,
    owners: Places,
    table: Reals,
    steps: int,
    price: float,
    backoffs: Reals,
) -> tuple[float, float, bool]:
    """By how much the program expects `step` to lower the merit, and the penalty that it leaves, both over the scale.

    And whether it gives way where it need not: it adds to what is broken, or breaks a row that the actions move easily.
    """
    directions, gain, penalty, added, lax = len(step), 0.0, 0.0, 0.0, False
    for direction in range(directions):
        gain -= gradient[direction] * step[direction]
        for other in range(directions):
            gain -= step[direction] * hessian[direction, other] * step[other] / 2
    for row in range(table.shape[1] - directions):
        if owners[row] == HARD:
            continue
        at, moved = directions + row, 0.0
        for direction in range(directions):
            moved += rows[row, direction] * step[direction]
        before, after = max(table[0, at], -table[1, at], 0.0), max(table[0, at] - moved, moved - table[1, at], 0.0)
        gain += table[2, at] * (before - after) if table[2, at] else (before**2 - after**2) / 2 / table[3, at]
        if owners[row] >= 0:
            backoff = backoffs[owners[row] // steps] / terms[at, NORM]
            penalty += table[2, at] * after
            if after > backoff or before > backoff:
                added += table[2, at] * (max(after, backoff) - max(before, backoff))
                lax |= table[2, at] > _EASY * price and after > backoff
    return gain, penalty, lax or added > _NEGLIGIBLE * price


@kernel("f8[::1], f8[:, :], f8[:, ::1], f8[:, ::1], i8[::1], i8")
def correct(step: Reals, slacks: Reals, rows: Reals, terms: Reals, owners: Places, count: int) -> None:
    """Shifts each constraint's rows to agree with `slacks`, (inequalities, decisions), which `step` really gave."""
    directions, steps = len(step), slacks.shape[1]
    expected = np.empty(slacks.size)
    for owner in range(len(expected)):
        expected[owner] = math.inf
    for row in range(count):
        if owners[row] >= 0:
            slack = -terms[directions + row, LOWER]
            for direction in range(directions):
                slack += terms[directions + row, NORM] * rows[row, direction] * step[direction]
            expected[owners[row]] = min(expected[owners[row]], slack)
    for row in range(count):
        if owners[row] >= 0:
            overshoot = expected[owners[row]] - slacks[owners[row] // steps, owners[row] % steps]
            if math.isfinite(overshoot):
                terms[directions + row, LOWER] += overshoot + _EXTRA * abs(overshoot)
