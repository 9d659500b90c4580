"""A task's terms and expressions, compiled: their values on many plans, and their slopes about one.

They read `Signals`. The built-in terms are *bands*: a band charges (gain × a signal's distance outside it)². A
caller's expressions are `code`, with a row for each instruction: its operation, two arguments, and whether it depends
on the plan.

A *row* of the quadratic program is a soft inequality on the step, `lower ≤ slopes · step ≤ upper`. It is charged
`linear` for each unit outside, and half of `quadratic` for each unit squared.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel, subroutine

Places = NDArray[np.int64]

# The first three load, by their first argument: a signal, a constant, or a row of the parameters.
SIGNAL, NUMBER, PARAMETER, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MIN, MAX, ATAN2, HYPOT = range(12)
NEGATE, SQUARE, ABS, SQRT, EXP, LOG, SIN, COS, TANH, WRAP = range(12, 22)

LOWER, UPPER, LINEAR, QUADRATIC, NORM = range(5)  # The columns of a row's terms. Its slopes are over NORM.
OF_THE_COST = -1  # As a row's owner. A constraint's row has inequality × decisions + decision.

_REACH = 0.5  # A band's edge gets a row if a step this long in every direction could cross it.
_EDGE_ROWS = 32  # In a plan of many times more decisions, one row stands for several, or DAQP would take tens of ms.


@subroutine
def _apply(operation: int, a: float, b: float) -> float:
    if operation == ADD:
        return a + b
    if operation == SUBTRACT:
        return a - b
    if operation == MULTIPLY:
        return a * b
    if operation == DIVIDE:
        return a / b
    if operation == POWER:
        return math.pow(a, b)
    if operation == MIN:  # NaN wins, as in numpy.
        return a if a < b or a != a else b
    if operation == MAX:
        return a if a > b or a != a else b
    if operation == ATAN2:
        return math.atan2(a, b)
    if operation == HYPOT:
        return math.hypot(a, b)
    if operation == NEGATE:
        return -a
    if operation == SQUARE:
        return a * a
    if operation == ABS:
        return abs(a)
    if operation == SQRT:
        return math.sqrt(a)
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return math.log(a)
    if operation == SIN:
        return math.sin(a)
    if operation == COS:
        return math.cos(a)
    if operation == TANH:
        return math.tanh(a)
    return (a + math.pi) % math.tau - math.pi


@subroutine
def _derivatives(operation: int, a: float, b: float, value: float) -> tuple[float, float, float, float, float]:
    """By a and by b; and then by a twice, by both, and by b twice."""
    if operation == ADD:
        return 1.0, 1.0, 0.0, 0.0, 0.0
    if operation == SUBTRACT:
        return 1.0, -1.0, 0.0, 0.0, 0.0
    if operation == MULTIPLY:
        return b, a, 0.0, 1.0, 0.0
    if operation == DIVIDE:
        return 1 / b, -value / b, 0.0, -1 / (b * b), 2 * value / (b * b)
    if operation == POWER:
        log = math.log(a)
        return b * math.pow(a, b - 1), value * log, b * (b - 1) * math.pow(a, b - 2), 0.0, value * log * log
    if operation in (MIN, MAX):
        return (1.0, 0.0, 0.0, 0.0, 0.0) if value == a else (0.0, 1.0, 0.0, 0.0, 0.0)
    if operation == ATAN2:
        return b / (a * a + b * b), -a / (a * a + b * b), 0.0, 0.0, 0.0
    if operation == HYPOT:  # Its true curvature is 0 along the radius, and a step would shoot through the centre.
        return a / value, b / value, 1 / value, 0.0, 1 / value
    slope, bend = 1.0, 0.0
    if operation == NEGATE or (operation == ABS and a < 0):
        slope = -1.0
    elif operation == SQUARE:
        slope, bend = 2 * a, 2.0
    elif operation == SQRT:
        slope, bend = 0.5 / value, -0.25 / (a * value)
    elif operation == EXP:
        slope, bend = value, value
    elif operation == LOG:
        slope, bend = 1 / a, -1 / (a * a)
    elif operation == SIN:
        slope, bend = math.cos(a), -value
    elif operation == COS:
        slope, bend = -math.sin(a), -value
    elif operation == TANH:
        slope, bend = 1 - value * value, -2 * value * (1 - value * value)
    return slope, 0.0, bend, 0.0, 0.0


@kernel("i8, f8, f8")
def apply(operation: int, a: float, b: float) -> float:
    return _apply(operation, a, b)


@kernel("f8[:, :, ::1], i8[:, ::1], f8[:, :, ::1], i8[:, ::1], f8[::1], f8[:, ::1], i8[::1], i8[::1], f8[:, ::1], "
        "f8[:, :, ::1]")  # fmt: skip
def score(
    signals: Reals,
    places: Places,
    bands: Reals,
    code: Places,
    numbers: Reals,
    parameters: Reals,
    costs: Places,
    watched: Places,
    totals: Reals,
    slacks: Reals,
) -> None:
    """On as many decisions and plans as `slacks` has room for, which gets the values of the `watched` instructions.

    `places` has each band's signal, its term, and a lag: unless that is 0, the band is on the signal's change over that
    many decisions. `bands` is (low, high and gain; bands; decisions). `totals` gets a row for each term, of which the
    `costs` come last, and then a row for the score.
    """
    _, steps, plans = slacks.shape
    terms = len(totals) - 1
    values = np.empty((len(code), plans))
    for term in range(len(totals)):
        for plan in range(plans):
            totals[term, plan] = 0.0
    for band in range(len(places)):
        signal, term, lag = places[band, 0], places[band, 1], places[band, 2]
        for step in range(lag, steps):
            low, high, gain = bands[0, band, step], bands[1, band, step], bands[2, band, step]
            for plan in range(plans if gain else 0):
                value = signals[signal, step, plan] - (signals[signal, step - lag, plan] if lag else 0.0)
                residual = gain * (value - min(max(value, low), high))
                totals[term, plan] += residual * residual
    for step in range(steps if len(code) else 0):
        for at in range(len(code)):
            operation, a, b = code[at, 0], code[at, 1], code[at, 2]
            if operation == SIGNAL:
                for plan in range(plans):
                    values[at, plan] = signals[a, step, plan]
            elif operation <= PARAMETER:
                given = numbers[a] if operation == NUMBER else parameters[a, step]
                for plan in range(plans):
                    values[at, plan] = given
            elif operation <= SUBTRACT:  # The commonest have loops of their own, which vectorise.
                sign = 1.0 if operation == ADD else -1.0
                for plan in range(plans):
                    values[at, plan] = values[a, plan] + sign * values[b, plan]
            elif operation in (MULTIPLY, SQUARE):
                for plan in range(plans):
                    values[at, plan] = values[a, plan] * values[b, plan]
            else:
                for plan in range(plans):
                    values[at, plan] = _apply(operation, values[a, plan], values[b, plan])
        for index in range(len(costs)):
            for plan in range(plans):
                totals[terms - len(costs) + index, plan] += values[costs[index], plan]
        for index in range(len(watched)):
            for plan in range(plans):
                slacks[index, step, plan] = values[watched[index], plan]
    for term in range(terms):
        for plan in range(plans):
            totals[terms, plan] -= totals[term, plan]


@kernel("f8[:, ::1], f8[:, :, ::1], f8[:, ::1], i8, f8[::1], f8[::1], f8[:, ::1]")
def rank(totals: Reals, slacks: Reals, room: Reals, first: int, prices: Reals, backoffs: Reals, out: Reals) -> int:
    """Writes each plan's merit and its penalty, and gives the best plan. The merit is the cost plus the penalty.

    The penalty is of the slacks from `first` on: their price, for each unit by which they are under their `room`,
    which may be empty, and their back-off. A plan with any figure that is not finite has an infinite merit.
    """
    best = 0
    for plan in range(slacks.shape[2]):
        penalty = 0.0
        for index in range(len(prices)):
            for step in range(slacks.shape[1]):
                short = backoffs[index] - slacks[first + index, step, plan]
                short += room[first + index, step] if len(room) else 0.0
                penalty += prices[index] * (abs(short) + short) / 2  # Unlike a maximum, this keeps +inf from passing.
        merit = penalty - totals[len(totals) - 1, plan]
        out[0, plan], out[1, plan] = merit if math.isfinite(merit) else math.inf, penalty
        if out[0, plan] < out[0, best]:
            best = plan
    return best


@subroutine
def _mix(out: Reals, at: int, slopes: Reals, a: int, b: int, of_a: float, of_b: float) -> None:
    for direction in range(out.shape[1]):
        out[at, direction] = of_a * slopes[a, direction] + of_b * slopes[b, direction]


@subroutine
def _finite(number: float) -> float:
    return number if math.isfinite(number) else 0.0


@subroutine
def _add_row(terms: Reals, owners: Places, at: int, lower: float, upper: float, linear: float, owner: int) -> int:
    terms[at, LOWER], terms[at, UPPER], terms[at, LINEAR], terms[at, QUADRATIC] = lower, upper, linear, 0.0
    terms[at, NORM], owners[at] = 1.0, owner
    return at + 1


@kernel("f8[:, :, ::1], f8[:, :, ::1], f8[::1], i8[:, ::1], f8[:, :, ::1], i8[:, ::1], f8[::1], f8[:, ::1], i8[::1], "
        "i8[:, ::1], f8[:, ::1], f8[::1], f8[::1], i8, i8, f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], i8[::1], "
        "i8")  # fmt: skip
def linearise(
    centre: Reals,
    probed: Reals,
    lengths: Reals,
    places: Places,
    bands: Reals,
    code: Places,
    numbers: Reals,
    parameters: Reals,
    costs: Places,
    inequalities: Places,
    room: Reals,
    trial: Reals,
    tolerances: Reals,
    first: int,
    last: int,
    gradient: Reals,
    jacobian: Reals,
    rows: Reals,
    terms: Reals,
    owners: Places,
    count: int,
) -> tuple[int, int]:
    """A convex model of decisions `first` to `last`. Adds to `gradient`, fills `jacobian`, and appends to `count` rows.

    Gives how many rows the Jacobian has, whose Gram matrix is the Hessian, and the new count. Values are those of the
    first plan in `centre`. `probed` has that plan and then a probe along each direction, of the given `lengths`.

    Only the model is differenced. Expressions are differentiated exactly, and each instruction adds the part of its
    curvature that is convex: for a sum of squares, that is Gauss-Newton. A kink in a cost becomes a row.

    `inequalities` has each one's instruction, and whether it is curved; `room` is empty, or has a row for each. With a
    `trial` step, this only adds cuts: a row for each curved one that the step would break by more than its tolerance,
    taken where the step leads.
    """
    directions, steps, residuals, cutting = len(lengths), centre.shape[1], 0, len(trial) > 0
    slopes = np.empty((len(code) + 1, directions))  # Of each instruction, and then of the band in hand.
    values, adjoints, partials = np.empty(len(code)), np.empty(len(code)), np.empty((len(code), 5))
    own, stride = len(code), max(1, steps // _EDGE_ROWS)
    for at in range(own + 1):
        for direction in range(directions):
            slopes[at, direction] = 0.0
    for step in range(first, last):
        for band in range(0 if cutting else len(places)):
            signal, lag = places[band, 0], places[band, 2]
            low, high, gain = bands[0, band, step], bands[1, band, step], bands[2, band, step]
            if not gain or step < lag or (low != high and (steps - 1 - step) % stride):
                continue
            value, reach = centre[signal, step, 0] - (centre[signal, step - lag, 0] if lag else 0.0), 0.0
            for direction in range(directions):
                moved = probed[signal, step, direction + 1] - probed[signal, step, 0]
                if lag:
                    moved -= probed[signal, step - lag, direction + 1] - probed[signal, step - lag, 0]
                slopes[own, direction] = _finite(moved / lengths[direction])
                reach += _REACH * abs(slopes[own, direction])
            if low == high:
                _mix(jacobian, residuals, slopes, own, own, math.sqrt(2) * gain, 0.0)
                residuals += 1
                for direction in range(directions):
                    gradient[direction] += 2 * gain * gain * (value - low) * slopes[own, direction]
            elif reach and not low + reach < value < high - reach:
                _mix(rows, count, slopes, own, own, 1.0, 0.0)
                count = _add_row(terms, owners, count, low - value, high - value, 0.0, OF_THE_COST)
                terms[count - 1, QUADRATIC] = 2 * gain * gain * stride

        for at in range(len(code)):
            operation, a, b, adjoints[at] = code[at, 0], code[at, 1], code[at, 2], 0.0
            if operation == SIGNAL:
                values[at] = centre[a, step, 0]
                for direction in range(directions):
                    moved = probed[a, step, direction + 1] - probed[a, step, 0]
                    slopes[at, direction] = _finite(moved / lengths[direction])
                for direction in range(len(trial)):
                    values[at] += slopes[at, direction] * trial[direction]
            elif operation <= PARAMETER:
                values[at] = numbers[a] if operation == NUMBER else parameters[a, step]
            else:
                values[at] = _apply(operation, values[a], values[b])
                if code[at, 3]:  # A slope that is not finite, as a norm's at rest, counts as none.
                    by_a, by_b, twice_a, by_both, twice_b = _derivatives(operation, values[a], values[b], values[at])
                    partials[at, 0], partials[at, 1] = _finite(by_a), _finite(by_b)
                    partials[at, 2], partials[at, 4] = _finite(twice_a) * code[a, 3], _finite(twice_b) * code[b, 3]
                    partials[at, 3] = _finite(by_both) * code[a, 3] * code[b, 3]
                    _mix(slopes, at, slopes, a, b, partials[at, 0], partials[at, 1])

        for index in range(len(inequalities)):
            at, lower = (
                inequalities[index, 0],
                (room[index, step] if len(room) else 0.0) - values[inequalities[index, 0]],
            )
            if not math.isfinite(lower) or (cutting and not (inequalities[index, 1] and lower > tolerances[index])):
                continue
            for direction in range(len(trial)):
                lower += slopes[at, direction] * trial[direction]
            if count < len(rows):
                _mix(rows, count, slopes, at, at, 1.0, 0.0)
                count = _add_row(terms, owners, count, lower, math.inf, 0.0, index * steps + step)

        for index in range(0 if cutting else len(costs)):
            adjoints[costs[index]] += 1.0
            for direction in range(directions):
                gradient[direction] += slopes[costs[index], direction]
        for at in range(len(code) - 1, -1, -1):
            operation, a, b, weight = code[at, 0], code[at, 1], code[at, 2], adjoints[at]
            if not (weight and code[at, 3] and operation > PARAMETER and math.isfinite(weight)):
                continue
            adjoints[a] += weight * partials[at, 0]
            adjoints[b] += weight * partials[at, 1]
            if operation == ABS and weight > 0:
                _mix(rows, count, slopes, at, at, 1.0, 0.0)
                count = _add_row(terms, owners, count, -values[at], math.inf, 2 * weight, OF_THE_COST)
            elif (operation == MAX and weight > 0) or (operation == MIN and weight < 0):
                sign = math.copysign(1.0, weight) * (partials[at, 0] - partials[at, 1])
                _mix(rows, count, slopes, a, b, sign, -sign)
                count = _add_row(terms, owners, count, -abs(values[a] - values[b]), math.inf, abs(weight), OF_THE_COST)
            twice_a, by_both, twice_b = weight * partials[at, 2], weight * partials[at, 3], weight * partials[at, 4]
            if by_both:
                # Of a product's two eigenvectors, the convex one. Each argument is first scaled to the same slope.
                norm_a = norm_b = 1e-300
                for direction in range(directions):
                    norm_a, norm_b = norm_a + slopes[a, direction] ** 2, norm_b + slopes[b, direction] ** 2
                size, ratio = math.sqrt(abs(by_both) / 2), math.sqrt(math.sqrt(norm_b) / math.sqrt(norm_a))
                _mix(jacobian, residuals, slopes, a, b, size * ratio, math.copysign(size, by_both) / ratio)
                residuals += 1
            for argument, bend in ((a, twice_a), (b, twice_b)):
                if bend > 0:
                    _mix(jacobian, residuals, slopes, argument, argument, math.sqrt(bend), 0.0)
                    residuals += 1
    return residuals, count
