"""Plans, and what the model predicts for them."""

from dataclasses import dataclass

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Dynamics, Reals


@dataclass
class Rollout:
    model: Dynamics
    states: Floats  # (horizon + 1, plans, size of z), from the present on.
    actions: Floats  # (horizon, plans, size), with the bounds at ±1.
    inputs: Floats  # The same, and then the disturbances.
    signals: Reals  # (signals, horizon, plans), in the robot's units. Observations are there if the task reads any.

    def alive(self) -> Floats | None:
        """(horizon, plans): the chance that the episode still runs after each decision. None if it always does."""
        if "termination" not in self.model.heads:
            return None
        return np.cumprod(1 - self.model.termination(rows(self.states[1:])).reshape(len(self.actions), -1), axis=0)


def rows(values: Floats) -> Floats:
    """All steps as one batch: a head then runs once for a rollout rather than once a step."""
    return values.reshape(-1, values.shape[-1])
