"""Episodes, and their file: the held-out part of a bundle, and both parts of a data set."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from rhoplan.errors import RhoplanError

Floats = NDArray[np.float32]

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Episode:
    """T decisions in the robot's own units. Action t is taken from observation t, and earns reward t.

    `observations` is (T + 1, size), `actions` (T, size) and `rewards` (T,), or None if none were recorded.
    Any disturbances follow the actions, in the same rows.
    `terminated` means that nothing can follow the last observation. A time limit is not a termination.
    """

    observations: NDArray[np.floating]
    actions: NDArray[np.floating]
    rewards: NDArray[np.floating] | None = None
    terminated: bool = False

    def __len__(self) -> int:
        return len(self.actions)


def save_episodes(path: Path | BinaryIO, episodes: Sequence[Episode]) -> None:
    rewards = [episode.rewards for episode in episodes if episode.rewards is not None]
    # An open file, because numpy adds ".npz" to a path that lacks it.
    with path.open("wb") if isinstance(path, Path) else nullcontext(path) as file:
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            lengths=[len(episode) for episode in episodes],
            terminated=[episode.terminated for episode in episodes],
            observations=np.concatenate([episode.observations for episode in episodes]),
            actions=np.concatenate([episode.actions for episode in episodes]),
            rewards=np.concatenate(rewards) if len(rewards) == len(episodes) else np.empty(0),
        )


def load_episodes(path: Path | BinaryIO) -> list[Episode]:
    with np.load(path, allow_pickle=False) as file:
        if file["format_version"] != FORMAT_VERSION:
            raise RhoplanError(
                f"{path} has format_version {file['format_version']}; this release reads {FORMAT_VERSION}"
            )
        lengths = file["lengths"]
        cuts = np.cumsum(lengths)[:-1]
        observations = np.split(file["observations"], np.cumsum(lengths + 1)[:-1])
        actions = np.split(file["actions"], cuts)
        rewards = np.split(file["rewards"], cuts) if file["rewards"].size else [None] * len(lengths)
        return [
            Episode(*parts) for parts in zip(observations, actions, rewards, file["terminated"].tolist(), strict=True)
        ]
