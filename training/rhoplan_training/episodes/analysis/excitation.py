"""How well a log shows what each action does.

An action teaches nothing where it only follows the other columns, as under a controller with no dither: the plant's
answer cannot then be told from the controller's. So only the part of it that nothing else in the log explains counts.
"""

import numpy as np
from numpy.typing import NDArray

from rhoplan_training.episodes.analysis.memory import Memory, past_of
from rhoplan_training.episodes.analysis.regression import ROWS, residuals, with_features
from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values

_AHEAD = (1, 2, 4, 8, 16, 32)  # Decisions.
_LEAST_LAGS = 2  # They hold a PID's state.
_ROWS_A_NUMBER = 3  # With fewer, a regression explains anything.
_LEAST_NOISE = 0.01  # Of a move's spread. In a log with no noise, that of the model's own form remains.
_STILL = 2e-3  # Where the bounds are ±1: what rounding, and a regression's own ridge, leave of an action.
_FOLLOWS = 0.2  # Of what an action's own past leaves of it.
_UNKNOWN = 1e6  # Times a column's range.


def standard_errors(tape: Tape, lags: tuple[int, int], decisions: int) -> Values:
    """(decisions, actions, columns): of the response to a step of 1, where the bounds are ±1."""
    interface, memory = tape.interface, Memory(max(_LEAST_LAGS, lags[0]), max(_LEAST_LAGS, lags[1]))
    size, rows = interface.action_size, tape.starts(memory.needed, 1)[-2 * ROWS :]
    spans = np.ptp(tape.frames, axis=0)[: interface.observation_size]
    found = {0: np.tile(_UNKNOWN * spans, (size, 1))}
    if len(rows) > _ROWS_A_NUMBER * (len(spans) + interface.input_size) * (1 + _LEAST_LAGS) and tape.steps.size:
        past, surprises = np.hstack([tape.felt[rows], past_of(tape, rows, memory)]), surprises_of(tape, rows, memory)
        shaken = ~_only_feedback(tape, rows, past)
        for ahead in _AHEAD:
            chosen = np.flatnonzero(tape.remaining[rows] >= ahead)
            count, chosen = len(chosen) * len(tape.frames) / len(rows), chosen[:: 1 + len(chosen) // (ROWS // 2)]
            if len(chosen) < _ROWS_A_NUMBER * (past.shape[1] + 4 * interface.input_size + surprises.shape[1]):
                break
            later = rows[chosen] + np.arange(ahead)[:, None]
            inputs, moves = tape.actions[later].mean(axis=0), tape.steps[later].sum(axis=0)
            shocks = [surprises[part].sum(axis=0) for part in np.array_split(later[:-1], 4)]
            stages = [tape.actions[part].mean(axis=0) for part in np.array_split(later, min(ahead, 4))]
            known = np.hstack([with_features(tape.felt[rows[chosen]]), past[chosen]])
            left = residuals(np.hstack([known, *shocks]), inputs)
            own = [residuals(np.delete(left, at, axis=1), left[:, at : at + 1]).std() for at in range(size)]
            noise = np.maximum(
                residuals(np.hstack([known, *stages]), moves).std(axis=0), _LEAST_NOISE * moves.std(axis=0)
            )
            errors = np.zeros((size, len(spans)))
            shown = np.maximum(shaken * own - _STILL, 1e-9) * np.sqrt(max(1, count - known.shape[1]) / ahead)
            errors[:, tape.stepping] = noise / shown[:, None]
            found[ahead] = np.minimum(errors, found[0])
    if len(found) > 1:
        del found[0]
    table, steps = np.array(list(found.values())), np.arange(1, decisions + 1)
    within = np.apply_along_axis(lambda each: np.interp(steps, list(found), each), 0, table)
    return within * np.maximum(1, steps / max(1, *found))[:, None, None]  # Beyond, they add up as a slope's would.


def _only_feedback(tape: Tape, rows: Rows, past: Values) -> NDArray[np.bool_]:
    """For each action: whether the other columns leave nothing of it. A slow sweep is foretold by its own past."""
    now, found = tape.actions[rows], []
    for at in range(tape.interface.action_size):
        own_past = tape.actions[rows[:, None] - np.arange(1, _LEAST_LAGS + 1), at]
        by_all, by_itself = (
            residuals(known, now[:, at : at + 1]).std()
            for known in (np.hstack([past, np.delete(now, at, 1)]), own_past)
        )
        found.append(by_all < min(_STILL, _FOLLOWS * by_itself))
    return np.array(found)


def surprises_of(tape: Tape, rows: Rows, memory: Memory) -> Values:
    """Like the tape's steps: what a regression misses of them at `rows`, and 0 elsewhere."""
    present, surprises = with_features(np.hstack([tape.felt[rows], tape.actions[rows]])), np.zeros_like(tape.steps)
    surprises[rows] = residuals(np.hstack([present, past_of(tape, rows, memory)]), tape.steps[rows])
    return surprises
