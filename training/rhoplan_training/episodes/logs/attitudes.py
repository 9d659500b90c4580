"""Quaternions in logs. Either sign means the same, so no check or interpolation may see a flip as motion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rhoplan.bundle import rotations
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.kinds import Kinds
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.log import Log, Values
from rhoplan_training.episodes.table import listing


def continuous(quaternions: Values) -> Values:
    """(rows, 4), each with the sign that is nearer to the one before, whatever signs they had.

    A row that lacks a number is all NaN. So is one of four zeros, which an estimator sends until it has started.
    """
    known = np.isfinite(quaternions).all(axis=1) & quaternions.any(axis=1)
    result = np.full(quaternions.shape, np.nan)
    own = rotations.aligned(quaternions[known], rotations.canonical(quaternions[known]))
    own[1:] *= np.cumprod(np.where((own[1:] * own[:-1]).sum(axis=1) < 0, -1, 1))[:, None]
    result[known] = own
    return result


def without_flips(logs: Sequence[Log], kinds: Kinds) -> list[Log]:
    def changed(episode: Episode) -> Episode:
        observations = episode.observations.astype(np.float64)
        observations[:, kinds.quaternion] = np.nan_to_num(continuous(observations[:, kinds.quaternion]))
        return replace(episode, observations=observations)

    return [replace(log, episodes=list(map(changed, log.episodes))) if kinds.quaternion else log for log in logs]


def check_lengths(logs: Sequence[Log], kinds: Kinds) -> None:
    for log in logs if kinds.quaternion else ():
        lengths = [np.linalg.norm(episode.observations[:, kinds.quaternion], axis=1) for episode in log.episodes]
        wrong = [np.abs(each - 1) > rotations.UNIT_TOLERANCE for each in lengths]
        share = np.concatenate(wrong).mean()
        for number, step in ((number, each.argmax()) for number, each in enumerate(wrong) if each.any()):
            advice = "Check the columns, and their scale" if share > 0.5 else "Empty those cells, or cut the rows out"
            raise RhoplanError(
                f"{log.path}, episode {number}, step {step}: the quaternion "
                f"{listing([log.columns[at] for at in kinds.quaternion])} has a length of {lengths[number][step]:.3g}, "
                f"and an attitude's is 1 ({sum(map(np.sum, wrong))} such rows in all). {advice}"
            )


def canonical(episode: Episode, kinds: Kinds) -> Episode:
    """As it is stored."""
    if not kinds.quaternion:
        return episode
    observations = episode.observations.astype(np.float64)
    observations[:, kinds.quaternion] = rotations.canonical(observations[:, kinds.quaternion])
    return replace(episode, observations=observations)
