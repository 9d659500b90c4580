"""How far ahead a log can be believed, where a controller answered disturbances that the log does not show."""

import numpy as np

from rhoplan_training.episodes.analysis.excitation import surprises_of
from rhoplan_training.episodes.analysis.memory import Memory, past_of
from rhoplan_training.episodes.analysis.regression import FEWEST_ROWS, ROWS, residuals
from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values

_REACHES = (2, 4, 8, 16, 32, 64)  # Decisions.
_ENOUGH = 0.75  # A rollout may outlast the episodes of this share of its starts.
_ANSWERED = 3  # Decisions.
_BY_CHANCE = 16  # The square of four standard errors.
_FORETOLD = 0.97  # Of the variance that is left.
_MOST_BIAS = 0.15
_ANSWERS = 0.1  # Of the variance of a column's move: the least effect that a bias is measured against.


def safe_reach(tape: Tape, memory: Memory) -> int:
    """The longest rollouts that the log can fairly judge.

    Under feedback, later actions answer what happened meanwhile. A model that is fitted to long rollouts learns to
    read the disturbance from them: that feathering a turbine's blades speeds it up, since both follow a gust. So
    rollouts stop before that would change what the actions seem to do by more than a small share.
    """
    rows, actions = tape.starts(memory.needed, 1)[-4 * ROWS :], tape.interface.action_size
    typical = int(np.quantile(tape.remaining[tape.remaining > 0], _ENOUGH))
    if len(rows) < FEWEST_ROWS or not tape.steps.size:
        return min(_REACHES[2], typical)
    past, surprises = np.hstack([tape.felt[rows], past_of(tape, rows, memory)]), surprises_of(tape, rows, memory)
    if not (_answers_readings(tape) or _answers_surprises(tape, rows, past, surprises)):
        return max(each for each in _REACHES if each <= max(typical, _REACHES[0]))
    safe = _REACHES[0]
    for reach in _REACHES[1:]:
        chosen = np.flatnonzero(tape.remaining[rows] >= reach)
        chosen = chosen[:: 1 + len(chosen) // (ROWS // 2)]
        if len(chosen) < FEWEST_ROWS or reach > typical:
            break
        later = rows[chosen] + np.arange(reach)[:, None]
        inputs, parts = tape.actions[later], np.array_split(np.arange(reach), min(reach, 6))
        known = np.hstack([past[chosen], *(inputs[part, :, actions:].mean(axis=0) for part in parts)])
        taken = np.hstack([inputs[part, :, :actions].mean(axis=0) for part in parts])
        shocks = np.hstack([surprises[later[part]].sum(axis=0) for part in parts])
        if _bias(known, taken, shocks, tape.steps[later].sum(axis=0)) > _MOST_BIAS:
            break
        safe = reach
    return safe


def _answers_readings(tape: Tape) -> bool:
    """Whether the observations foretell an action better than the inputs' past does. With no noise there are no
    surprises to answer, but a model can still read from the actions what it misses of the plant.
    """
    rows = tape.starts(_ANSWERED, 1, ROWS)
    if len(rows) < FEWEST_ROWS:
        return False
    inputs, steps = (tape.before(each, rows, _ANSWERED).reshape(len(rows), -1) for each in (tape.actions, tape.steps))
    taken = tape.actions[rows, : tape.interface.action_size]
    informed = residuals(np.hstack([inputs, tape.felt[rows], steps]), taken)
    return bool((informed.var(axis=0) < _FORETOLD * residuals(inputs, taken).var(axis=0)).any())


def _answers_surprises(tape: Tape, rows: Rows, past: Values, surprises: Values) -> bool:
    """Whether the next few actions answer a surprise by more than chance would have it."""
    chosen = tape.remaining[rows] > _ANSWERED
    later = tape.actions[rows[chosen] + np.arange(_ANSWERED + 1)[:, None], : tape.interface.action_size]
    if chosen.sum() < FEWEST_ROWS / 2:
        return False
    taken = residuals(np.hstack([past[chosen], later[0]]), np.hstack(list(later[1:])))
    explained = taken.var(axis=0) - residuals(surprises[rows[chosen]], taken).var(axis=0)
    return bool((explained * len(taken) > (_BY_CHANCE + surprises.shape[1]) * taken.var(axis=0) + 1e-12).any())


def _bias(known: Values, taken: Values, shocks: Values, moves: Values) -> float:
    """By what share the effect of the actions `taken` changes, if the `shocks` meanwhile are not allowed for."""
    parts = np.cumsum([taken.shape[1], shocks.shape[1]])
    taken, shocks, moves = np.hsplit(residuals(known, np.hstack([taken, shocks, moves])), parts)
    seeming, true = (
        taken @ np.linalg.lstsq(each, moves)[0][: taken.shape[1]] for each in (taken, np.hstack([taken, shocks]))
    )
    scale = np.maximum(true.var(axis=0), _ANSWERS * moves.var(axis=0)) + 1e-30
    return float(np.sqrt((seeming - true).var(axis=0) / scale).max())
