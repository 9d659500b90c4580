"""Episodes at another period: observations are interpolated, actions averaged, and rewards added up."""

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.kinds import Kinds
from rhoplan_training.episodes.logs.log import Values

_JITTER = 0.1  # Of a period. Within it, rows are kept as they are, so that no action is mixed with the next.
_DRIFT = 0.01


def wrap(angles: Values) -> Values:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def on_grid(times: Values, period: float) -> bool:
    error = np.diff(times) / period - 1
    return bool(np.abs(error).max() <= _JITTER and abs(error.mean()) <= max(_DRIFT, _JITTER / len(error)))


def resample(episode: Episode, times: Values, period: float, kinds: Kinds) -> Episode:
    """What does not fill a period is cut from the end, or from the start if the end is a termination."""
    times = times - times[0]
    count = int(times[-1] / period + _DRIFT)
    grid = np.arange(count + 1) * period
    grid = np.clip(grid + (times[-1] - grid[-1] if episode.terminated else 0), 0, times[-1])
    row = np.minimum(np.searchsorted(times, grid + 1e-6 * period, side="right") - 1, len(times) - 2)
    steps = np.diff(times)
    share = ((grid - times[row]) / steps[row])[:, None]

    def totals(amounts: Values) -> Values:
        """Amounts that accrue evenly over each old step, added up over each new one."""
        return np.diff(np.cumsum(amounts, axis=0)[row] - (1 - share) * amounts[row], axis=0)

    change = kinds.difference(episode.observations[row + 1], episode.observations[row])
    # Relative to the first action, so that a constant one stays exactly constant.
    first = episode.actions[0]
    actions = first + totals((episode.actions - first) * steps[:, None]) / np.diff(grid)[:, None]
    return Episode(
        kinds.moved(episode.observations[row], share * change),
        np.clip(actions, episode.actions.min(axis=0), episode.actions.max(axis=0)),
        None if episode.rewards is None else totals(episode.rewards[:, None].astype(np.float64))[:, 0],
        episode.terminated,
    )


def as_decisions(episode: Episode, repeat: int) -> Episode:
    """Every `repeat` steps as one, cut as `resample` cuts."""
    if repeat == 1:
        return episode
    count, spare = divmod(len(episode), repeat)
    start = spare if episode.terminated else 0
    steps = slice(start, start + count * repeat)
    return Episode(
        episode.observations[start::repeat],
        episode.actions[steps].reshape(count, repeat, episode.actions.shape[1]).mean(axis=1),
        None if episode.rewards is None else episode.rewards[steps].reshape(count, repeat).sum(axis=1),
        episode.terminated,
    )
