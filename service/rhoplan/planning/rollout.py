"""Candidates and what the model predicts for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Dynamics, Reals


@dataclass
class Rollout:
    """Each view is worked out when a term first asks for it, and only once.

    The views are (size, horizon, candidates), so that each column is one run of memory: numpy is several times
    slower along a short last axis.
    """

    model: Dynamics
    states: Floats  # (horizon + 1, candidates, size of z), from the present on.
    actions: Floats  # (horizon, candidates, size), with the bounds at ±1.
    previous: Reals | None  # The action before the first, in the robot's units.

    @property
    def horizon(self) -> int:
        return len(self.actions)

    @cached_property
    def observations(self) -> Reals:
        """The one that follows each decision, in the robot's units."""
        return _by_column(self.model.observe(rows(self.states[1:])).reshape(*self.actions.shape[:2], -1))

    @cached_property
    def frames(self) -> Reals:
        """The observations with each angle as its sine, and the cosines appended."""
        angles = list(self.model.manifest.interface.angles)
        if not angles:
            return self.observations
        turned = self.observations[angles].astype(np.float32)  # As precise as the model, and many times quicker.
        frames = np.concatenate([self.observations, np.cos(turned)])
        frames[angles] = np.sin(turned)
        return frames

    @cached_property
    def robot_actions(self) -> Reals:
        interface = self.model.manifest.interface
        low, high = np.array([interface.action_low, interface.action_high])[..., None, None]
        return (low + high) / 2 + _by_column(self.actions) * ((high - low) / 2)

    @cached_property
    def changes(self) -> Reals:
        """From the action before, in the robot's units. The first is 0 if none came before."""
        actions = self.robot_actions
        changes = np.empty_like(actions)
        changes[:, 0] = 0 if self.previous is None else actions[:, 0] - self.previous[:, None]
        np.subtract(actions[:, 1:], actions[:, :-1], out=changes[:, 1:])
        return changes

    @cached_property
    def alive(self) -> Floats | None:
        """(horizon, candidates): the chance that the episode still runs after each decision. None if it always does."""
        if "termination" not in self.model.heads:
            return None
        return np.cumprod(1 - self.model.termination(rows(self.states[1:])).reshape(self.horizon, -1), axis=0)

    def predicted(self, candidate: int) -> Reals:
        """One candidate's observations, (horizon, size). The others are not decoded for its sake."""
        if "observations" in vars(self):
            return self.observations[..., candidate].T
        return self.model.observe(np.ascontiguousarray(self.states[1:, candidate])).astype(np.float64)


def rows(values: Floats) -> Floats:
    """All steps as one batch: a head then runs once for a rollout rather than once a step."""
    return values.reshape(-1, values.shape[-1])


def _by_column(values: Floats) -> Reals:
    return np.ascontiguousarray(values.transpose(2, 0, 1), dtype=np.float64)
