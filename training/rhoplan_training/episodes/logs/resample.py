"""Episodes at another period. Observations are interpolated, actions averaged, and rewards added up.

A discrete action takes the level that it held longest. A disturbance takes its value at the start, which is what a
request gives as the present one.
"""

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan_training.episodes.logs.log import Values

Rows = NDArray[np.intp]

_JITTER = 0.1  # Of a period. Within it, rows are kept as they are, so that no action is mixed with the next.
_DRIFT = 0.01


def wrap(changes: Values, turn: float = 2 * np.pi) -> Values:
    """The short way round. A turn of 0 is that of a column which is no angle."""
    return (changes + turn / 2) % turn - turn / 2 if turn else changes


def between(values: Values, before: Rows, after: Rows, share: Values, turn: float) -> Values:
    """`values`, interpolated. An angle goes the short way round, and stays within one turn if it was logged so."""
    found = values[before] + share * wrap(values[after] - values[before], turn)
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    if not turn or most - least > 1.001 * turn:
        return found
    middle = (least + most) / 2
    return np.where((found < least) | (found > most), middle + wrap(found - middle, turn), found)


def on_grid(times: Values, period: float) -> bool:
    error = np.diff(times) / period - 1
    return bool(np.abs(error).max() <= _JITTER and abs(error.mean()) <= max(_DRIFT, _JITTER / len(error)))


def longest_held(levels: Values, times: Values, edges: Values) -> Values:
    """The level that held longest between each two `edges`, and of equals the one that held first.

    Each of `levels` holds from its own time to the next, so there is one more time than levels.
    """
    first = levels[np.clip(np.searchsorted(times, edges[:-1], "right") - 1, 0, len(levels) - 1)]
    best, longest, steps = first.astype(np.float64), np.zeros(len(first)), np.diff(times)
    for level in np.unique(levels[np.isfinite(levels)]):
        held = np.diff(np.interp(edges, times, np.append(0, np.cumsum(steps * (levels == level)))))
        held = held * np.where(first == level, 1 + 1e-4, 1)
        best[held > longest], longest = level, np.maximum(held, longest)
    return best


def resample(episode: Episode, times: Values, period: float, interface: Interface) -> Episode:
    """What does not fill a period is cut from the end, or from the start if the end is a termination."""
    times = times - times[0]
    count = int(times[-1] / period + _DRIFT)
    grid = np.arange(count + 1, dtype=np.float64) * period
    grid = np.clip(grid + (times[-1] - grid[-1] if episode.terminated else 0), 0, times[-1])
    row = np.minimum(np.searchsorted(times, grid + 1e-6 * period, side="right") - 1, len(times) - 2)
    steps = np.diff(times)
    share = ((grid - times[row]) / steps[row])[:, None]

    def totals(amounts: Values) -> Values:
        """Amounts that accrue evenly over each old step, added up over each new one."""
        return np.diff(np.cumsum(amounts, axis=0)[row] - (1 - share) * amounts[row], axis=0)

    change = interface.kinds.difference(episode.observations[row + 1], episode.observations[row])
    # Relative to the first action, so that a constant one stays exactly constant.
    first = episode.actions[0]
    means = first + totals((episode.actions - first) * steps[:, None]) / np.diff(grid)[:, None]
    means = np.clip(means, episode.actions.min(axis=0), episode.actions.max(axis=0))
    return Episode(
        interface.kinds.moved(episode.observations[row], share * change),
        _inputs(episode, means, times, grid, interface),
        None if episode.rewards is None else totals(episode.rewards[:, None].astype(np.float64))[:, 0],
        episode.terminated,
    )


def as_decisions(episode: Episode, repeat: int, interface: Interface) -> Episode:
    """Every `repeat` steps as one, cut as `resample` cuts."""
    if repeat == 1:
        return episode
    count, spare = divmod(len(episode), repeat)
    start = spare if episode.terminated else 0
    steps, times = slice(start, start + count * repeat), np.arange(len(episode) + 1, dtype=np.float64)
    means = episode.actions[steps].reshape(count, repeat, episode.actions.shape[1]).mean(axis=1)
    return Episode(
        episode.observations[start::repeat],
        _inputs(episode, means, times, times[start::repeat], interface),
        None if episode.rewards is None else episode.rewards[steps].reshape(count, repeat).sum(axis=1),
        episode.terminated,
    )


def _inputs(episode: Episode, means: Values, times: Values, edges: Values, interface: Interface) -> Values:
    """`means`, with the inputs that are not averaged put right."""
    for at, levels in enumerate(interface.action_levels):
        if levels:
            means[:, at] = longest_held(episode.actions[:, at].astype(np.float64), times, edges)
    for at in range(interface.action_size, interface.input_size):
        means[:, at] = np.interp(edges[:-1], times[:-1], episode.actions[:, at])
    return means
