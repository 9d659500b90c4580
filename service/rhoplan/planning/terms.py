"""The parts of an objective that a model's heads work out. Each gives every decision's charge, (horizon, plans)."""

from dataclasses import dataclass

import numpy as np

from rhoplan.planning.rollout import Rollout, rows
from rhoplan.runtime.dynamics import Reals


@dataclass(frozen=True)
class Return:
    """Minus the discounted learned reward and the value of the last state. Nothing is earned after a termination."""

    weight: float
    discount: float
    use_value: bool

    def __call__(self, rollout: Rollout) -> Reals:
        model, states, horizon = rollout.model, rollout.states, len(rollout.actions)
        earned = np.zeros(states.shape[:2])
        earned[:-1] = model.reward(rows(states[:-1]), rows(rollout.inputs), rows(states[1:])).reshape(horizon, -1)
        if self.use_value:
            earned[-1] = model.value(states[-1])
        if (alive := rollout.alive()) is not None:
            earned[1:] *= alive
        earned[-2] += self.discount * earned[-1]
        return (-self.weight * self.discount ** np.arange(horizon))[:, None] * earned[:-1]


@dataclass(frozen=True)
class Forfeit:
    """`charges`, (horizon,), for each decision after a termination. Ending the episode must be no way to a goal."""

    charges: Reals

    def __call__(self, rollout: Rollout) -> Reals:
        alive = rollout.alive()
        assert alive is not None
        return self.charges[:, None] * (1 - alive)
