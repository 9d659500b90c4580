"""The explorer's memory, as multi-step transitions."""

import numpy as np
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan_training.explorer.config import ExplorerConfig
from rhoplan_training.explorer.network import Transitions


class Replay:
    def __init__(self, interface: Interface, config: ExplorerConfig) -> None:
        self._interface, self._config = interface, config
        size = interface.observation_size
        self._widths = [size, interface.action_size, 1, size, 1]
        # One table, so that a batch is one gather.
        self._rows = torch.empty(0, sum(self._widths))
        self.size = 0

    def add(self, episode: Episode) -> None:
        assert episode.rewards is not None  # A simulator always gives them.
        length, steps, discount = len(episode), self._config.return_steps, self._config.discount
        now = np.arange(length)
        later = np.minimum(now + steps, length)
        returns = np.correlate(np.pad(episode.rewards, (0, steps - 1)), discount ** np.arange(steps))
        bootstrap = np.where(episode.terminated & (later == length), 0.0, discount ** (later - now))
        actions = self._interface.unit_actions(episode.actions)
        rows = np.column_stack([episode.observations[:-1], actions, returns, episode.observations[later], bootstrap])
        if self.size + length > len(self._rows):
            self._rows = torch.cat([self._rows, torch.empty(self.size + length, self._rows.shape[1])])
        self._rows[self.size : self.size + length] = torch.from_numpy(rows)
        self.size += length

    def sample(self) -> Transitions:
        rows = self._rows[torch.randint(self.size, (self._config.batch,))]
        observations, actions, returns, later, bootstrap = rows.split(self._widths, dim=1)
        return Transitions(observations, actions, returns[:, 0], later, bootstrap[:, 0])

    def return_scale(self) -> float:
        """The root mean square of the multi-step returns."""
        return float(self._rows[: self.size, sum(self._widths[:2])].square().mean().sqrt())

    def normalisation(self) -> Normalisation:
        stride = max(1, self.size // 20_000)
        return Normalisation.of(self._rows[: self.size : stride, : self._widths[0]].numpy())
