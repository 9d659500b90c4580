"""The state-keeping model: z holds the observation itself, and a memory of the last few changes and actions."""

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.early_exit import EarlyExit
from rhoplan.runtime.sessions import Sessions


class StateModel(EarlyExit):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        assert self.manifest.state is not None
        self._layout, self._angles = self.manifest.state, self.manifest.interface.angles
        self._centre, self._radius = np.array([self._layout.centre, self._layout.radius], np.float32)

    @property
    def history(self) -> int:
        return self._layout.history

    def encode(self, observations: Reals, actions: Floats, first: int = 0) -> Floats:
        """The encoder only fills in a past that is not known, so it does not run when all is."""
        behind = self.history
        frames, taken = (
            np.concatenate([np.full((behind, rows.shape[1]), np.nan), rows])
            for rows in (self.manifest.interface.frame(observations), actions)
        )
        windows = np.arange(first, len(observations))[:, None] + np.arange(behind + 1)
        known = self._layout.states(frames[windows], taken[windows[:, :-1]])
        return self._run("encoder", known) if behind and np.isnan(known).any() else known

    def observe(self, z: Floats) -> Floats:
        frames = z[:, : len(self._centre)] * self._radius + self._centre
        return self.manifest.interface.unframe(frames).astype(np.float32) if self._angles else frames
