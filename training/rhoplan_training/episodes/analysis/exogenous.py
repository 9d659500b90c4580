"""Observations that look like disturbances: they move the plant, and nothing that the actions reach moves them."""

import numpy as np

from rhoplan_training.episodes.analysis.regression import FEWEST_ROWS, FLOOR, ROWS, residuals
from rhoplan_training.episodes.analysis.tape import Tape

_LAGS, _AHEAD = 3, 4  # Decisions.
# What is left of a column's error, once it is given another that moves it: over one decision, and over the longer span.
# There it must be less to count, since a thermostat that follows the clock also foretells the sunrise.
_REACHED, _FELT = np.array([0.9, 0.75]), 0.9


def exogenous_columns(tape: Tape) -> list[int]:
    rows, interface = tape.starts(_LAGS, _AHEAD, ROWS // 3), tape.interface
    if len(rows) < FEWEST_ROWS or interface.kinds.is_body or len(tape.stepping) < 2:
        return []
    later = rows + np.arange(_AHEAD)[:, None]
    moves = np.stack([tape.steps[rows], tape.steps[later].sum(axis=0)], axis=2)
    own = np.concatenate([tape.frames[rows][:, None, tape.stepping], tape.before(tape.steps, rows, _LAGS)], axis=1)
    inputs = np.concatenate([tape.actions[rows, None], tape.before(tape.actions, rows, _LAGS)], axis=1)

    def errors(columns: list[int], acted: bool) -> np.ndarray:
        taken = inputs if acted else inputs[..., interface.action_size :]
        known = np.hstack([own[..., columns].reshape(len(rows), -1), taken.reshape(len(rows), -1)])
        left = residuals(known, moves.reshape(len(rows), -1)).reshape(moves.shape)
        return np.asarray(left.var(axis=0) / (moves.var(axis=0) + 1e-30) + FLOOR)

    every = list(range(len(tape.stepping)))
    informed, apart = errors(every, acted=True), every
    while apart and (reached := [at for at in apart if (informed < _REACHED * errors(apart, acted=False))[at].any()]):
        apart = [at for at in apart if at not in reached]
    rest = [at for at in every if at not in apart]
    felt = apart and rest and (informed < _FELT * errors(rest, acted=True))[rest].any()
    return tape.stepping[apart].tolist() if felt else []
