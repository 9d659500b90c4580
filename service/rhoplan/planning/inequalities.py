"""A constraint as smooth inequalities, so that it is met alike however it is written.

`abs(v) <= 1` is `v <= 1` and `-v <= 1`. A slope taken at one point sees only one of them, and steps through the other.
"""

from contextlib import suppress
from itertools import product

from rhoplan.planning import interpreter as op
from rhoplan.planning.expressions import BadExpression, Code

_MOST_PIECES = 16  # Of one comparison. What is left whole is met by cuts, as a curved one is.
_INVERSES = {op.ADD: op.SUBTRACT, op.SUBTRACT: op.ADD, op.MULTIPLY: op.DIVIDE, op.DIVIDE: op.MULTIPLY}
_LINEAR = (op.SIGNAL, op.ADD, op.SUBTRACT, op.NEGATE)


def inequalities(code: Code, slack: int) -> list[int]:
    """Places that are all at least 0 exactly where `slack` is."""
    return _pieces(code, _isolated(code, slack, code.number(0.0), 1), least=True)


def curved(code: Code) -> list[bool]:
    """For each instruction, whether it is anything but linear in the signals."""
    found: list[bool] = []
    for operation, a, b, varies in code.instructions:
        if not varies or operation == op.SIGNAL:
            found.append(False)
            continue
        by_constant = not code.instructions[b].varies or (operation == op.MULTIPLY and not code.instructions[a].varies)
        linear = operation in _LINEAR or (operation in (op.MULTIPLY, op.DIVIDE) and by_constant)
        found.append(found[a] or found[b] or not linear)
    return found


def _isolated(code: Code, place: int, bound: int, sign: int) -> int:
    """A slack for `sign × (place − bound) ≥ 0`, with what can be undone moved to the side of the bound.

    A square has no slope at its centre, and far from it each Newton step only halves the way. Its root is straight.
    """
    operation, a, b, _ = code.instructions[place]
    if operation <= op.PARAMETER:  # A load's arguments are no places.
        a = b = place
    if operation in (op.ADD, op.MULTIPLY) and not code.instructions[a].varies:
        a, b = b, a
    number, fixed = code.value(b), not code.instructions[b].varies
    with suppress(BadExpression):  # The new bound overflows.
        if operation == op.NEGATE:
            return _isolated(code, a, code.call(op.NEGATE, bound), -sign)
        if operation == op.SUBTRACT and not code.instructions[a].varies:
            return _isolated(code, b, code.call(op.SUBTRACT, a, bound), -sign)
        if operation in _INVERSES and fixed and (operation in (op.ADD, op.SUBTRACT) or number):
            flips = operation in (op.MULTIPLY, op.DIVIDE) and (number or 0) < 0
            return _isolated(code, a, code.call(_INVERSES[operation], bound, b), -sign if flips else sign)
        if sign < 0:  # Each of these is never negative, so under a negative bound the nearest is as near as can be.
            least = code.call(op.MAX, bound, code.number(1e-300))
            if operation == op.EXP:
                return _isolated(code, a, code.call(op.LOG, least), sign)
            if operation == op.POWER and number and number > 0 and (number % 2 == 0 or _is_abs(code, a)):
                size = a if _is_abs(code, a) else code.call(op.ABS, a)
                return _isolated(code, size, code.call(op.POWER, least, code.number(1 / number)), sign)
            if _is_sum_of_squares(code, place):
                place, bound = code.call(op.SQRT, place), code.call(op.SQRT, least)
    return code.call(op.SUBTRACT, place, bound) if sign > 0 else code.call(op.SUBTRACT, bound, place)


def _is_abs(code: Code, place: int) -> bool:
    return code.instructions[place].operation == op.ABS


def _pieces(code: Code, place: int, *, least: bool) -> list[int]:
    """Places whose least is the value at `place`, or whose greatest is."""
    operation, a, b, varies = code.instructions[place]
    if not varies:
        return [place]
    found = [place]
    if operation == op.NEGATE:
        found = [code.call(op.NEGATE, each) for each in _pieces(code, a, least=not least)]
    elif operation in (op.ADD, op.SUBTRACT):
        left, right = _pieces(code, a, least=least), _pieces(code, b, least=least == (operation == op.ADD))
        if len(left) * len(right) <= _MOST_PIECES:
            found = [code.call(operation, *pair) for pair in product(left, right)]
    elif operation in (op.MULTIPLY, op.DIVIDE) and (factor := code.value(b)):
        found = [code.call(operation, each, b) for each in _pieces(code, a, least=least == (factor > 0))]
    elif operation == op.MULTIPLY and (factor := code.value(a)):
        found = [code.call(operation, a, each) for each in _pieces(code, b, least=least == (factor > 0))]
    elif operation == (op.MIN if least else op.MAX):
        found = _pieces(code, a, least=least) + _pieces(code, b, least=least)
    elif operation == op.ABS and not least:
        found = [a, code.call(op.NEGATE, a)]
    return found if len(found) <= _MOST_PIECES else [place]


def _is_sum_of_squares(code: Code, place: int) -> bool:
    operation, a, b, _ = code.instructions[place]
    if operation == op.ADD:
        return _is_sum_of_squares(code, a) and _is_sum_of_squares(code, b)
    if operation in (op.MULTIPLY, op.DIVIDE) and (code.value(b) or 0) > 0:
        return _is_sum_of_squares(code, a)
    return operation == op.SQUARE or (
        operation == op.MULTIPLY and (code.value(a) or 0) > 0 and _is_sum_of_squares(code, b)
    )
