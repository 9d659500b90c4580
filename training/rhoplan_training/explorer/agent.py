"""What collection and the heads need of an explorer of either kind."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from rhoplan.bundle.episodes import Episode
from rhoplan_training.support.checkpoint import Parts

# Observations (environments, size) in the robot's units, to actions (environments, size) in [-1, 1].
Policy = Callable[[NDArray[np.float64]], NDArray[np.floating]]


class Teacher(nn.Module):
    """An explorer's networks."""

    def teach(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """For observations (N, size) in the robot's units: the best action in [-1, 1], and its value (N,).

        The value is the discounted sum of the task's own rewards, so a planner may add it to them.
        """
        raise NotImplementedError


class Learner(Protocol):
    """Collection goes in waves: some episodes side by side under a fixed policy, then learning.

    All chance comes from torch's generator, and all state is in `parts` and the episodes. So a run can be resumed.
    """

    @property
    def explorer(self) -> Teacher: ...

    @property
    def parts(self) -> Parts: ...

    def remember(self, episodes: Sequence[Episode]) -> None:
        """Take in episodes without learning: those from which `parts` have already learned."""

    def next_wave(self) -> tuple[int, Policy]:
        """How many episodes to run, and how."""

    def learn(self, episodes: Sequence[Episode]) -> None:
        """Take in the last wave's episodes, and make the updates that they earn."""
