"""How long a decision may be before the plant moves, in answer to its actions, more than the decisions show."""

from collections.abc import Sequence

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.kinds import Kinds
from rhoplan_training.episodes.logs.log import Values

_MOST_LOST = 0.1  # Of a column's variance. A sine loses that with four decisions a cycle.
_LAGS, _FEWEST_ROWS, _MOST_ROWS, _MOST_TRIED = 48, 200, 4000, 24


def longest_repeat(samples: Sequence[Episode], kinds: Kinds, most: int) -> int:
    """The most samples in a decision, up to `most`, that show the motion of over half of the columns.

    One fast column among many, such as a motor's current, settles within a decision and needs none shorter.
    """
    lags, ahead = max(4, _LAGS // samples[0].actions.shape[1]), most - most // 2
    behind = max(lags, most // 2)
    ends = np.cumsum([len(episode) for episode in samples])
    rows = np.concatenate(
        [np.arange(end - len(episode) + behind, end - ahead) for episode, end in zip(samples, ends, strict=True)]
    )
    if most == 1 or len(rows) < max(_FEWEST_ROWS, 8 * lags * samples[0].actions.shape[1]):
        return most
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_ROWS), replace=False)
    observations = kinds.unwrapped(np.concatenate([episode.observations[:-1] for episode in samples]))
    actions = np.concatenate([episode.actions for episode in samples], dtype=np.float64)
    observations = observations[:, observations[rows].var(axis=0) > 0]
    if not observations.size:
        return most

    def window(values: Values, first: int, stop: int) -> Values:
        return values[rows[:, None] + np.arange(first, stop)].reshape(len(rows), -1)

    # Feedback passes a sensor's noise on to the action. But only the plant's own motion can be foreseen.
    past = window(actions, -lags, 0)
    noise = np.array(
        [_unexplained(np.hstack([past, window(column, -min(lags, 8), 0)]), column[rows]) for column in observations.T]
    )
    longest = 1
    for repeat in np.unique(np.geomspace(2, most, _MOST_TRIED).round().astype(int)).tolist():
        before, after = repeat // 2, repeat - repeat // 2
        # What a straight line between two decisions misses, halfway. Of white noise, that is 1.5 times its variance.
        missed = (
            observations[rows] - (after * observations[rows - before] + before * observations[rows + after]) / repeat
        )
        undriven = _unexplained(window(actions, -lags, min(after, lags)), missed)
        lost = missed.var(axis=0) - np.maximum(undriven, 1.5 * noise)
        if (lost > _MOST_LOST * observations[rows].var(axis=0)).mean() >= 0.5:
            break
        longest = repeat
    return longest


def _unexplained(inputs: Values, targets: Values) -> Values:
    """The variance that least squares leaves, allowing for what it fits by chance."""
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean(axis=0)
    inputs = inputs / np.where(inputs.any(axis=0), np.abs(inputs).max(axis=0), 1)
    weights, _, rank, _ = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ targets)
    return np.square(targets - inputs @ weights).sum(axis=0) / (len(inputs) - rank)
