"""An explorer's memory, as multi-step transitions."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation


class ReplayBatch(NamedTuple):
    """Observations are in the robot's units, and actions in [-1, 1]."""

    observations: Tensor
    actions: Tensor
    returns: Tensor  # The discounted rewards on the way to `later`.
    later: Tensor
    bootstrap: Tensor  # The weight of the value at `later`: 0 after a termination.
    following: Tensor  # The very next observation.


class _Table:
    """Rows that only grow."""

    def __init__(self, width: int, dtype: torch.dtype = torch.float32) -> None:
        self._store = self.rows = torch.empty(0, width, dtype=dtype)

    def extend(self, rows: NDArray[np.generic]) -> None:
        start, end = len(self.rows), len(self.rows) + len(rows)
        if end > len(self._store):
            self._store = self._store.new_empty(2 * end, self._store.shape[1])
            self._store[:start] = self.rows
        self._store[start:end] = torch.from_numpy(rows)
        self.rows = self._store[:end]


class Replay:
    """Kept on the CPU. `size` counts its decisions."""

    def __init__(self, interface: Interface, return_steps: int, discount: float) -> None:
        self._interface, self._steps, self._discount = interface, return_steps, discount
        self._observations = _Table(interface.observation_size)
        self._places = _Table(2, torch.int64)  # Where each decision's observation is, and its later one.
        self._outcomes = _Table(interface.action_size + 2)  # Its action, return and bootstrap.
        # How far from each discrete action's level the explorer's own choice may lie. A simulator's are evenly spaced.
        self._rounding = torch.tensor([1 / (len(own) - 1) if own[1:] else 0.0 for own in interface.action_levels])

    @property
    def size(self) -> int:
        return len(self._places.rows)

    def add(self, episode: Episode) -> None:
        assert episode.rewards is not None  # A simulator always gives them.
        length, steps, discount = len(episode), self._steps, self._discount
        now = np.arange(length)
        later = np.minimum(now + steps, length)
        returns = np.correlate(np.pad(episode.rewards, (0, steps - 1)), discount ** np.arange(steps))
        bootstrap = np.where(episode.terminated & (later == length), 0.0, discount ** (later - now))
        self._places.extend(len(self._observations.rows) + np.column_stack([now, later]))
        self._observations.extend(episode.observations)
        self._outcomes.extend(np.column_stack([self._interface.unit_actions(episode.actions), returns, bootstrap]))

    def sample(self, *shape: int) -> ReplayBatch:
        """Uniformly, with `shape` as the leading dimensions."""
        chosen = torch.randint(self.size, shape)
        (now, later), outcomes = self._places.rows[chosen].unbind(-1), self._outcomes.rows[chosen]
        seen = self._observations.rows
        actions, returns, bootstrap = outcomes[..., :-2], outcomes[..., -2], outcomes[..., -1]
        if len(self._rounding):
            # Any choice that rounds to the level that ran. Else the actor would climb where no critic has been taught.
            low, high = ((actions + sign * self._rounding).clamp(-1, 1) for sign in (-1, 1))
            actions = torch.lerp(low, high, torch.rand_like(actions))
        return ReplayBatch(seen[now], actions, returns, seen[later], bootstrap, seen[now + 1])

    def normalisation(self) -> Normalisation:
        return Normalisation.of(self._observations.rows[self._spread_out()].numpy())

    def change_scale(self) -> tuple[float, ...]:
        """The spread of each observed number's change in one decision."""
        now, seen = self._spread_out(), self._observations.rows
        return Normalisation.of((seen[now + 1] - seen[now]).numpy()).scale

    def _spread_out(self) -> Tensor:
        return self._places.rows[:: max(1, self.size // 20_000), 0]
