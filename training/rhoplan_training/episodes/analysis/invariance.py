"""Which columns, such as a position, have a level that does not affect how the robot moves.

A wrong yes blinds the model to a state that matters, and a wrong no only keeps it near its data. So a column must pass
every test here, and then the trained model must have no use for it either.
"""

from collections.abc import Sequence

import numpy as np

from rhoplan_training.episodes.analysis.memory import Memory, past_of
from rhoplan_training.episodes.analysis.regression import FEWEST_ROWS, ROWS, Regression, standard
from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values

# Decisions ahead, and the rise in any column's error that hiding a level may cause there. Under feedback, any level
# tells a little of what a noisy speed really is. One that matters doubles some error.
_SLACKS = {12: 0.1, 40: 0.35}
_EXACT = 1e-5  # Of a change's variance: an error that is only the regression's own ridge.
# The share of a position's move that the present may leave unexplained. The regression follows a heading poorly.
_KINEMATIC, _ALONG_A_HEADING = 0.1, 0.4
_TELLING = 0.25  # The share of a trained model's errors that a hidden level must explain, to be missed.
_NEGLIGIBLE = 1e-4  # Of a move's variance.
_FOLDS = 4


def find_invariant(tape: Tape, memory: Memory, known: Sequence[int]) -> list[int]:
    """Those, beside the `known` ones, that can be swapped for their values at other times at no cost to any column.

    The test is made with the model's memory, and also with none. A memory can stand in for any level that settles: a
    tank's follows from what was pumped into it. And the present alone must explain the column's own move, as a speed
    does a position's. A boiler's level only adds up its flows, but the plant is not the same at any level.
    """
    kinds = tape.interface.kinds
    found = [at for at in tape.stepping.tolist() if at not in (*kinds.declared, *known) and _wanders(tape, at)]
    for ahead, slack in _SLACKS.items() if found else ():
        rows = tape.starts(memory.needed, ahead, ROWS // 3)
        if len(rows) < FEWEST_ROWS:
            return found if ahead > min(_SLACKS) else []
        present, past = tape.felt[rows], past_of(tape, rows, memory)
        seen = _errors(tape, rows, ahead, present, past)
        for column in found.copy():
            shifted = present.copy()
            shifted[:, column] = np.random.default_rng(0).permutation(present[:, column])
            unexplained = seen[0, :, tape.stepping == column].min() if ahead == min(_SLACKS) else 0
            vague = unexplained > (_ALONG_A_HEADING if kinds.angles else _KINEMATIC)
            if vague or (_errors(tape, rows, ahead, shifted, past) > (1 + slack) * seen + _EXACT).any():
                found.remove(column)
    return found


def missed_levels(levels: Values, errors: Values, moves: Values) -> list[int]:
    """Which columns of `levels` explain a blind model's `errors`. All are (windows, size), in order of time."""
    errors = errors[:, errors.var(axis=0) > _NEGLIGIBLE * moves.var(axis=0)]
    if len(levels) < FEWEST_ROWS or not errors.size:
        return []
    errors, fold, found = standard(errors), np.arange(len(levels)) * 4 * _FOLDS // len(levels) % _FOLDS, []
    for column, level in enumerate(standard(levels).T):
        powers, left = np.vander(level, 3), np.empty_like(errors)
        for each in range(_FOLDS):
            weights = np.linalg.lstsq(powers[fold != each], errors[fold != each])[0]
            left[fold == each] = errors[fold == each] - powers[fold == each] @ weights
        if np.square(left).mean(axis=0).min() < 1 - _TELLING:
            found.append(column)
    return found


def _errors(tape: Tape, rows: Rows, ahead: int, present: Values, past: Values) -> Values:
    """(without the past and with it, over one decision and over `ahead`, steps)."""
    regression = Regression(tape, rows, ahead, present, past)
    return np.array([regression.errors([]), regression.errors(regression.all)])


def _wanders(tape: Tape, column: int) -> bool:
    """Whether a column moves slowly across its range, and is no copy of the others, which could stand in for it."""
    rows = tape.starts(0, 1, ROWS)
    level, others = tape.frames[rows, column], np.delete(tape.felt[rows], column, axis=1)
    if tape.changes[rows, column].var() > 0.1 * level.var():
        return False
    known = np.column_stack([np.ones(len(level)), standard(others)])
    return bool(np.var(level - known @ np.linalg.lstsq(known, level)[0]) > 0.2 * level.var())
