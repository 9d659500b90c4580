"""Training episodes as flat tensors in the model's units, and batches of short windows from them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation


class Batch(NamedTuple):
    """Time first: K + 1 rows of features, K of the rest. `valid` is 0 past the end of an episode."""

    features: Tensor
    actions: Tensor
    rewards: Tensor
    valid: Tensor


def draw(seed: int, step: int, size: int, starts: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, step]).integers(starts, size=size)


class BaseWindows(ABC):
    """One row an observation. The last row of each episode has no action, and is never in `starts`."""

    feature_size: int

    def __init__(self, episodes: Sequence[Episode], interface: Interface, device: torch.device) -> None:
        joined = partial(_joined, device=device)
        self.has_rewards = all(each.rewards is not None for each in episodes)
        self.actions = joined([np.pad(interface.unit_actions(each.actions), ((0, 1), (0, 0))) for each in episodes])
        self.rewards = joined(
            [np.zeros(len(each) + 1) if each.rewards is None else np.append(each.rewards, 0) for each in episodes]
        )
        self.terminal = joined([np.append(np.zeros(len(each)), each.terminated) for each in episodes])
        self._remaining = joined([np.arange(len(each), -1.0, -1) for each in episodes]).long()
        self._age = joined([np.arange(len(each) + 1.0) for each in episodes]).long()
        # An episode's first rows lack their history, so their features would say that nothing moves.
        self.starts = ((self._remaining > 0) & (self._age >= interface.frames - 1)).nonzero()[:, 0]
        earned = self.rewards[self.starts]
        self._standard_rewards = (self.rewards - earned.mean()) / earned.std(correction=0).clamp(min=1e-6)

    @abstractmethod
    def features_at(self, rows: Tensor) -> Tensor:
        """What the encoder sees, with one more axis than `rows`."""

    def batch(self, seed: int, step: int, size: int, k: int) -> Batch:
        """The windows' starts depend on the seed and step alone, so twins see the same data in the same order."""
        return self.batch_at(draw(seed, step, size, len(self.starts)), k)

    def batch_at(self, picks: NDArray[np.int64], k: int) -> Batch:
        """`picks` are places in `starts`."""
        starts = self.starts[torch.from_numpy(picks)]
        ahead = torch.arange(k + 1, device=starts.device)[:, None]
        remaining = self._remaining[starts]
        rows = starts + torch.minimum(ahead, remaining)
        valid = (ahead[:-1] < remaining).float()
        return Batch(self.features_at(rows), self.actions[rows[:-1]], self._standard_rewards[rows[:-1]], valid)

    def samples(self) -> tuple[Tensor, Tensor]:
        """The features and actions of a few rows, spread over the data."""
        rows = self.starts[torch.linspace(0, len(self.starts) - 1, 64).long()]
        return self.features_at(rows), self.actions[rows]


class Windows(BaseWindows):
    """Observations that are vectors."""

    def __init__(
        self, episodes: Sequence[Episode], interface: Interface, normalisation: Normalisation, device: torch.device
    ) -> None:
        super().__init__(episodes, interface, device)
        self.observations = _joined([each.observations for each in episodes], device)
        features = [normalisation.apply(interface.features(each.observations)) for each in episodes]
        self.features = _joined(features, device)
        self.frame_size, self.feature_size = interface.frame_size, self.features.shape[1]

    def features_at(self, rows: Tensor) -> Tensor:
        return self.features[rows]


def _joined(parts: Sequence[NDArray[np.floating]], device: torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate(parts, dtype=np.float32)).to(device)
