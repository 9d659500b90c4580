"""The `imitation` library's trajectories: its npz files, and the Arrow files that newer releases write."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.log import Log, flat, real_ends, require
from rhoplan_training.episodes.logs.options import Declarations, Discrete

_KIND = "a file of imitation trajectories"


def read_npz(path: Path) -> Log:
    with np.load(path, allow_pickle=False) as file:  # `infos` is pickled, and is never touched.
        require(path, dict.fromkeys(file.files), ["obs", "acts", "indices"], _KIND)
        observations, actions, cuts = file["obs"], file["acts"], file["indices"].astype(np.int64)
        count = len(cuts) + 1
        if not len(observations):
            raise RhoplanError(f"{path} has no rows")
        if len(observations) != len(actions) + count or (np.diff([0, *cuts, len(actions)]) < 0).any():
            raise RhoplanError(
                f"{path}: {len(observations)} observations and {len(actions)} actions do not make the "
                f"{count} episodes of `indices`, each with one more observation than actions"
            )
        return _log(
            path,
            np.split(observations, cuts + np.arange(1, count)),
            np.split(actions, cuts),
            np.split(file["rews"], cuts) if "rews" in file.files else None,
            file["terminal"] if "terminal" in file.files else np.zeros(count),
        )


def read_arrow(path: Path) -> Log:
    frame = pl.read_ipc_stream(path)
    require(path, frame.schema, ["obs", "acts", "terminal"], _KIND)

    def column(name: str) -> list[np.ndarray]:
        return [np.array(episode.to_list()) for episode in frame[name]]

    rewards = column("rews") if "rews" in frame.columns else None
    return _log(path, column("obs"), column("acts"), rewards, frame["terminal"].to_numpy())


def _log(
    path: Path,
    observations: list[np.ndarray],
    actions: list[np.ndarray],
    rewards: list[np.ndarray] | None,
    terminal: ArrayLike,
) -> Log:
    if not actions:
        raise RhoplanError(f"{path} has no rows")
    is_discrete = actions[0].ndim == 1 and actions[0].dtype.kind in "iub"  # As a Discrete space's actions are saved.
    warnings: list[str] = []
    ends = real_ends([len(taken) for taken in actions], terminal, warnings)
    episodes = [
        Episode(flat(seen), flat(taken), None if rewards is None else flat(rewards[at])[:, 0], bool(end))
        for at, (seen, taken, end) in enumerate(zip(observations, actions, ends, strict=True))
        if len(taken)
    ]
    entry = Entry(name="observation", shape=observations[0].shape[1:])
    declared = Declarations(discrete=(Discrete(name="action"),) if is_discrete else ())
    return Log(path, (entry,), episodes, warnings=warnings, declared=declared)
