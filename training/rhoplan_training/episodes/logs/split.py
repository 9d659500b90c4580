"""The held-out part: whole episodes where there are many, or else pieces spread through the logs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.errors import RhoplanError

PIECES = 8  # Intervals resample these, so there must be several.
_WINDOW = 10  # Decisions in the window that ρ and the report use.
_PREFERRED, _LONGEST = 60, 1000  # Decisions in a piece. ρ's horizon goes to 50.
_MANY_EPISODES = 40
_MOST_HELD = 10_000  # Decisions, unless eight episodes are more. The bundle carries them.
_GOLDEN = (5**0.5 - 1) / 2


def hold_out(episodes: Sequence[Episode], frames: int) -> tuple[list[Episode], list[Episode]]:
    """The training part and the held-out part, which share no observation."""
    shortest = _WINDOW + frames - 1
    eligible = [at for at, episode in enumerate(episodes) if len(episode) >= shortest]
    lengths = np.array([len(episodes[at]) for at in eligible], dtype=np.int64)
    if lengths.sum() < 4 * shortest:
        raise RhoplanError(
            f"too little data: {lengths.sum()} decisions lie in episodes of {shortest} or more, and training "
            f"and testing need {4 * shortest}. Record a few thousand, or shorten the decision period"
        )
    held: dict[int, list[tuple[int, int]]] = defaultdict(list)
    if len(eligible) >= _MANY_EPISODES and lengths.max() < lengths.sum() / PIECES:
        count = max(PIECES, min(len(eligible) // 10, int(_MOST_HELD / lengths.mean())))
        for at in ((np.arange(count) + 0.5) * len(eligible) / count).astype(int):
            held[eligible[at]].append((0, int(lengths[at])))
    else:
        for at, start, stop in _pieces(lengths, shortest):
            held[eligible[at]].append((start, stop))

    train, heldout = [], []
    for at, episode in enumerate(episodes):
        free = 0
        for start, stop in held[at]:
            train.append(cut(episode, free, start - 1))
            heldout.append(cut(episode, start, stop))
            free = stop + 1
        train.append(cut(episode, free, len(episode)))
    return [episode for episode in train if len(episode)], heldout


def _pieces(lengths: np.ndarray, shortest: int) -> list[tuple[int, int, int]]:
    """Episode, start and stop of one piece in each equal share of the data. A quarter is held at most."""
    total, ends = int(lengths.sum()), np.cumsum(lengths)
    length = max(shortest, min(max(_PREFERRED, total // (10 * PIECES)), total // (4 * PIECES), _LONGEST))
    count = min(PIECES, total // (4 * length))
    pieces = []
    for share in range(count):
        # Each sits elsewhere in its share, or episodes of one length would all give up the same phase.
        middle = int(share * total / count + length + (0.5 + share * _GOLDEN) % 1 * (total / count - 2 * length))
        at = int(np.searchsorted(ends, middle, side="right"))
        steps = int(lengths[at])
        start = int(np.clip(middle - (ends[at] - steps) - length // 2, 0, steps - length))
        pieces.append((at, 0, steps) if steps <= length + shortest else (at, start, start + length))
    return pieces


def cut(episode: Episode, start: int, stop: int) -> Episode:
    stop = max(start, stop)
    return Episode(
        episode.observations[start : stop + 1],
        episode.actions[start:stop],
        None if episode.rewards is None else episode.rewards[start:stop],
        episode.terminated and stop == len(episode),
    )
