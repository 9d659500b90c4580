"""The pixel arm: its data, and its encoder. It is trained and audited, and never served."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Entry, Interface
from rhoplan_client.envs import Environment, make_env
from rhoplan_client.episode import play
from rhoplan_training.episodes.collect import interface_of, split
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.windows import BaseWindows
from rhoplan_training.support.progress import progress
from rhoplan_training.support.seeds import collection_seed

SIDE = 64
FRAMES = 3  # One picture shows no velocity. At an episode's start, the first is repeated.
PICTURE = Entry(name="pixels", shape=(3, SIDE, SIDE))


def collect_pixels(source: str, action_repeat: int, decisions: int, seed: int, folder: Path) -> Dataset:
    """A random policy's episodes, with each picture as a row of bytes."""
    if Dataset.exists(folder):
        return Dataset.load(folder)
    env = make_env(source, render=True)
    interface = interface_of(env.spec, action_repeat).model_copy(update={"observation": (PICTURE,)})
    episodes: list[Episode] = []
    with progress("render", decisions) as report:
        while (done := sum(map(len, episodes))) < decisions:
            # No episode takes over half, so that one can be held out.
            most = min(decisions - done, (decisions + 1) // 2)
            episodes.append(_episode(env, interface, collection_seed(seed, len(episodes)), most))
            report(done + len(episodes[-1]))
    env.close()
    dataset = split(source, interface, episodes, share=10, fewest=2)
    dataset.save(folder)
    return dataset


def _episode(env: Environment, interface: Interface, seed: int, most: int) -> Episode:
    rng, pictures = np.random.default_rng(seed), []

    def look_and_act(_: object) -> NDArray[np.float64]:
        pictures.append(env.render(SIDE, plain=True))
        return interface.robot_actions(rng.uniform(-1, 1, interface.action_size))

    played = play(env, look_and_act, seed, action_repeat=interface.action_repeat, max_decisions=most)
    pictures.append(env.render(SIDE, plain=True))
    rows: NDArray[Any] = np.stack(pictures).transpose(0, 3, 1, 2).reshape(len(pictures), -1)
    return Episode(rows, played.actions.astype(np.float32))


def _stacked(pictures: Tensor, rows: Tensor, ages: Tensor) -> Tensor:
    """Each row's picture and those before it, from 0 to 1. `ages` count from the episode's start."""
    back = torch.minimum(torch.arange(FRAMES, device=rows.device), ages[..., None])
    return pictures[rows[..., None] - back].flatten(-2).float().mul_(1 / 255)


def features_of(pictures: NDArray[np.uint8]) -> Floats:
    """What the encoder sees at each step of one episode."""
    rows = torch.arange(len(pictures))
    return _stacked(torch.from_numpy(pictures), rows, rows).numpy()


class PixelWindows(BaseWindows):
    """Pictures stay bytes until they are in a batch: as floats, the paper's 80,000 would take 12 GB."""

    def __init__(self, episodes: Sequence[Episode], interface: Interface, device: torch.device) -> None:
        super().__init__(episodes, interface, device)
        self._pictures = torch.from_numpy(np.concatenate([each.observations for each in episodes])).to(device)
        self.feature_size = FRAMES * PICTURE.size

    def features_at(self, rows: Tensor) -> Tensor:
        return _stacked(self._pictures, rows, self._age[rows])


def cnn(width: int, latent: int) -> nn.Sequential:
    """The Atari encoder of Mnih et al. (2015), with its usual 32 channels at a width of 256."""
    channels = max(1, width // 8)
    return nn.Sequential(
        nn.Unflatten(1, (3 * FRAMES, SIDE, SIDE)),
        nn.Conv2d(3 * FRAMES, channels, 8, stride=4),
        nn.ReLU(),
        nn.Conv2d(channels, 2 * channels, 4, stride=2),
        nn.ReLU(),
        nn.Conv2d(2 * channels, 2 * channels, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(2 * channels * 4 * 4, width),
        nn.LayerNorm(width),
        nn.ReLU(),
        nn.Linear(width, latent),
    )
