"""Resets that no episode column or gap marks. A model that learned one would think that the robot can leap."""

from collections.abc import Sequence

import numpy as np

from rhoplan_training.episodes.logs.jumps import find_resets
from rhoplan_training.episodes.logs.log import Log


def without_resets(logs: Sequence[Log], warnings: list[str]) -> list[Log]:
    """Each episode is cut where its observation jumps, which loses that one step. All logs have the same columns."""
    episodes = [(log.path, number, episode) for log in logs for number, episode in enumerate(log.episodes)]
    observations = np.concatenate([episode.observations for *_, episode in episodes], dtype=np.float64)
    ends = np.cumsum([len(episode) + 1 for *_, episode in episodes])
    inside = np.ones(len(observations), bool)
    inside[ends - 1] = False
    actions = np.zeros((len(observations), logs[0].episodes[0].actions.shape[1]))
    actions[inside] = np.concatenate([episode.actions for *_, episode in episodes])
    resets = find_resets(observations, actions, inside)
    if not resets.any():
        return list(logs)
    at = int(np.searchsorted(ends, resets.argmax(), side="right"))
    path, number, episode = episodes[at]
    warnings.append(
        f"{path}, episode {number}, step {resets.argmax() - (ends[at] - len(episode) - 1)}: the observation jumps, as "
        f"at a reset, so a new episode starts there ({resets.sum()} in all). If the plant itself moves so, give "
        "--keep-jumps."
    )
    masks = (mask[:-1] for mask in np.split(resets, ends[:-1]))
    return [log.without([next(masks) for _ in log.episodes], ()) for log in logs]
