"""A user's own next-state graphs. They work in the robot's units, and z is the observation less its offset."""

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Dynamics, Reals
from rhoplan.runtime.sessions import Sessions

_HUGE = np.finfo(np.float32).max


class GraphModel(Dynamics):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        interface = self.manifest.interface
        self._low, self._high = np.array([interface.action_low, interface.action_high], np.float32)
        self._middle, self._half_range = sessions.input_scaling
        if count := len(interface.disturbances):
            self._low, self._high = np.r_[self._low, [-_HUGE] * count], np.r_[self._high, [_HUGE] * count]

    def encode(self, observations: Reals, actions: Floats, first: int = 0) -> Floats:
        return (observations[first:] - self._offset).astype(np.float32)

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        return self._run_exit(z, self._robot_actions(actions), depth)

    def frames(self, z: Floats) -> Floats:
        return z

    def prior(self, z: Floats) -> Floats:
        return self.manifest.interface.unit_actions(super().prior(z)).astype(np.float32)

    def _robot_actions(self, actions: Floats) -> Floats:
        """Neither rounding nor a probe may step past a bound, where a graph may take a square root."""
        return np.minimum(np.maximum(self._middle + actions * self._half_range, self._low), self._high)
