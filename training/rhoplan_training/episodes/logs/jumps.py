"""Steps that no dynamics explain: a reset that nothing marks, or a glitch."""

import numpy as np
from numpy.typing import NDArray

from rhoplan_training.episodes.logs.log import Values

_FEWEST_STEPS, _FITTED_STEPS, _BATCH = 50, 5000, 50_000
_TIMES_USUAL = 12  # Of the error that nine steps in ten stay under.


def find_jumps(observations: Values, actions: Values, inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each of N rows, whether the observation jumps between it and the next.

    `observations` is (N, size) and `actions` (N, size); `inside` marks the rows whose next is of the same episode.
    A jump is a step that a linear model misses by far more than usual, in at least half of the columns: a contact
    throws the velocities, but a reset also moves the positions.
    """
    rows, jumps = np.flatnonzero(inside), np.zeros(len(inside), bool)
    if len(rows) < max(_FEWEST_STEPS, 5 * (observations.shape[1] + actions.shape[1])):
        return jumps
    sample = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _FITTED_STEPS), replace=False))
    spread = np.ptp(observations, axis=0)
    # An angle that wraps has not jumped. It is known by the range that it fills.
    turns = np.select([np.abs(spread / turn - 0.96) < 0.05 for turn in (2 * np.pi, 360)], [2 * np.pi, 360], 0)
    centre = observations[sample].mean(axis=0)

    def steps(at: NDArray[np.intp]) -> tuple[Values, Values]:
        change = observations[at + 1] - observations[at]
        change = change - turns * np.round(change / np.where(turns, turns, 1))
        return np.column_stack([observations[at] - centre, actions[at], np.ones(len(at))]), change

    inputs, change = steps(sample)
    fitted = np.ones(len(sample), bool)
    for _ in range(3):  # Refitted without the worst steps, or the jumps would bend the model towards themselves.
        weights = np.linalg.lstsq(inputs[fitted], change[fitted])[0]
        errors = np.abs(change - inputs @ weights)
        # The second term is for a column that the model gets right to rounding, or that seldom moves.
        usual = np.quantile(errors, 0.9, axis=0) + 0.002 * spread
        moving = np.quantile(np.abs(change), 0.9, axis=0) > 0
        if not moving.any():
            return jumps
        fitted = (errors[:, moving] <= 3 * usual[moving]).mean(axis=1) > 0.5
    for at in np.array_split(rows, len(rows) // _BATCH + 1):
        inputs, change = steps(at)
        wild = np.minimum(np.abs(change - inputs @ weights), np.abs(change)) > _TIMES_USUAL * usual
        jumps[at] = wild[:, moving].mean(axis=1) > 0.5
    return jumps


def time_limit(offsets: NDArray[np.intp], lengths: NDArray[np.intp]) -> int | None:
    """The length of episode that explains jumps after these many rows of stretches of these lengths, if one does."""
    if len(offsets) < 3:
        return None
    gaps, counts = np.unique(np.diff(offsets, prepend=0), return_counts=True)
    limit = int(gaps[np.where(gaps > 1, counts, 0).argmax()])
    if limit < 2:
        return None
    on_time = (offsets % limit == 0).sum()
    return limit if on_time >= max(3, 0.8 * len(offsets), 0.3 * ((lengths - 1) // limit).sum()) else None
