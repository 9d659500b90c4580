"""How a rollout is scored. Higher is better.

`latents` is (horizon + 1, candidates, latent), from the present on; `actions` is (horizon, candidates, size).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.world_model import WorldModel

Objective = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Return:
    """Discounted learned reward, plus the value of the last state. Nothing is earned after a termination."""

    model: WorldModel
    discount: float
    use_value: bool

    def __call__(self, latents: Floats, actions: Floats) -> Floats:
        horizon, candidates, _ = actions.shape
        earned = np.zeros((horizon + 1, candidates), np.float32)
        rewards = self.model.reward(_rows(latents[:-1]), _rows(actions), _rows(latents[1:]))
        earned[:-1] = rewards.reshape(horizon, candidates)
        if self.use_value:
            earned[-1] = self.model.value(latents[-1])
        if "termination" in self.model.heads:
            ended = self.model.termination(_rows(latents[1:])).reshape(horizon, candidates)
            earned[1:] *= np.cumprod(1 - ended, axis=0)
        return np.power(self.discount, np.arange(horizon + 1), dtype=np.float32) @ earned


@dataclass(frozen=True)
class Goal:
    """Minus the weighted squared distance of each decoded state from `target`, in standardised units."""

    model: WorldModel
    target: Floats
    weights: Floats

    def __call__(self, latents: Floats, actions: Floats) -> Floats:
        distance = np.square(self.model.decode(_rows(latents[1:])) - self.target) @ self.weights
        return -distance.reshape(actions.shape[:2]).sum(axis=0)


@dataclass(frozen=True)
class Anchored:
    """An objective, less a charge for straying from `plan`, (horizon, size).

    Where the value is flat, its errors pick the best candidate, and each warm start carries the drift further. The
    charge makes the prior's plan stand unless another is predicted to be better by a real amount.
    """

    objective: Objective
    plan: Floats
    weight: float

    def __call__(self, latents: Floats, actions: Floats) -> Floats:
        strayed = np.square(actions - self.plan[:, None]).mean(axis=2).sum(axis=0)
        return self.objective(latents, actions) - self.weight * strayed


def _rows(values: Floats) -> Floats:
    """All steps as one batch: a head then runs once an iteration rather than once a step."""
    return values.reshape(-1, values.shape[-1])
