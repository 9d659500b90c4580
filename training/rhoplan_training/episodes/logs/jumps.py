"""Steps that no dynamics explain: a reset that nothing marks, or a glitch."""

import numpy as np
from numpy.typing import NDArray

from rhoplan_training.episodes.logs.log import Values

_FEWEST_STEPS, _FITTED_STEPS, _BATCH = 50, 5000, 50_000
_MOST_LAGS = 48
_ALIKE = 0.8  # The least correlation of a position's steps with its velocity.
_TIMES_FASTEST = 2  # Of the step that 99 in 100 stay under.
_TIMES_USUAL = 12  # Of the error that nine steps in ten stay under.


def find_resets(observations: Values, actions: Values, inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """As `find_jumps`, less a plant's sudden answer after a dead time, and with resets that move only a few columns.

    Those show as a leap of a position, which no contact makes, or of a column that leaps at little but resets.
    """
    if not (wild := _leaps(observations, actions, inside, 1)).any():
        return np.zeros(len(inside), bool)
    lags = int(np.clip(min(inside.sum(), _FITTED_STEPS) // (20 * actions.shape[1]), 1, _MOST_LAGS))
    wild &= _leaps(observations, actions, inside, lags)
    jumps = np.zeros(len(inside), bool)
    calm = np.flatnonzero(inside & ~wild.any(axis=1))
    calm = calm[:: len(calm) // _FITTED_STEPS + 1]
    for column in np.flatnonzero(wild.any(axis=0)) if len(calm) >= _FEWEST_STEPS else ():
        steps = np.diff(observations[:, column], append=0)
        if _is_among(steps[calm], observations[calm]):
            # A bounce also takes a position off its course, but by no more than its usual steps.
            wild[:, column] &= np.abs(steps) > _TIMES_FASTEST * np.quantile(np.abs(steps[calm]), 0.99)
            jumps |= wild[:, column]
    jumps |= _in_most(wild, observations, inside)
    telling = wild[jumps].sum(axis=0) > wild.sum(axis=0) / 2
    return jumps | wild[:, telling].any(axis=1)


def _is_among(steps: Values, observations: Values) -> bool:
    """Whether some column is the rate of these steps, as a velocity is of a position's."""
    steps, observations = steps - np.median(steps), observations - observations.mean(axis=0)
    usual = np.abs(steps) <= np.quantile(np.abs(steps), 0.99)  # Without an angle's wraps.
    steps, observations = steps[usual], observations[usual]
    return bool((steps @ observations > _ALIKE * np.linalg.norm(steps) * np.linalg.norm(observations, axis=0)).any())


def find_jumps(observations: Values, actions: Values, inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each of N rows, whether the observation jumps between it and the next.

    `observations` is (N, size) and `actions` (N, size); `inside` marks the rows whose next is of the same episode.
    A jump is a step that a linear model misses by far more than usual, in at least half of the columns: a contact
    throws the velocities, but a reset also moves the positions.
    """
    return _in_most(_leaps(observations, actions, inside, 1), observations, inside)


def _in_most(leaps: NDArray[np.bool_], observations: Values, inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The rows at which over half leap, of the columns that move."""
    rows = np.flatnonzero(inside)[:: inside.sum() // _FITTED_STEPS + 1]
    moving = (observations[rows + 1] != observations[rows]).sum(axis=0) > 0.1 * len(rows)
    return leaps[:, moving].sum(axis=1) > moving.sum() / 2


def _leaps(observations: Values, actions: Values, inside: NDArray[np.bool_], lags: int) -> NDArray[np.bool_]:
    """(N, size): the steps that a linear model of so many past actions misses by far more than usual."""
    rows, leaps = np.flatnonzero(inside), np.zeros(observations.shape, bool)
    if len(rows) < max(_FEWEST_STEPS, 5 * (observations.shape[1] + actions.shape[1])):
        return leaps
    sample = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _FITTED_STEPS), replace=False))
    spread = np.ptp(observations, axis=0)
    # An angle that wraps has not jumped. It is known by the range that it fills.
    turns = np.select([np.abs(spread / turn - 0.96) < 0.05 for turn in (2 * np.pi, 360)], [2 * np.pi, 360], 0)
    centre = observations[sample].mean(axis=0)

    def steps(at: NDArray[np.intp]) -> tuple[Values, Values]:
        change = observations[at + 1] - observations[at]
        change = change - turns * np.round(change / np.where(turns, turns, 1))
        taken = actions[np.maximum(at[:, None] - np.arange(lags), 0)].reshape(len(at), -1)
        return np.column_stack([observations[at] - centre, taken, np.ones(len(at))]), change

    inputs, change = steps(sample)
    fitted = np.ones(len(sample), bool)
    for _ in range(3):  # Refitted without the worst steps, or the jumps would bend the model towards themselves.
        weights = np.linalg.lstsq(inputs[fitted], change[fitted])[0]
        errors = np.abs(change - inputs @ weights)
        # The second term is for a column that the model gets right to rounding, or that seldom moves.
        usual = np.quantile(errors, 0.9, axis=0) + 0.002 * spread
        moving = np.quantile(np.abs(change), 0.9, axis=0) > 0
        if not moving.any():
            return leaps
        fitted = (errors[:, moving] <= 3 * usual[moving]).mean(axis=1) > 0.5
    for at in np.array_split(rows, len(rows) * lags // _BATCH + 1):
        inputs, change = steps(at)
        wild = np.minimum(np.abs(change - inputs @ weights), np.abs(change)) > _TIMES_USUAL * usual
        leaps[at] = wild & moving
    return leaps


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
