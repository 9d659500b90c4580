"""The one episode loop: a policy and an environment in; what was observed, run and earned out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan_client.envs import Environment, Step, hold
from rhoplan_client.errors import RhoplanError

# A flat observation to the action that runs from it, both in the robot's own units.
Policy = Callable[[NDArray[np.float64]], ArrayLike]


class Trajectory(NamedTuple):
    """An episode of T decisions."""

    observations: NDArray[np.float64]  # (T + 1, observation size)
    actions: NDArray[np.float64]  # (T, action size)
    rewards: NDArray[np.float64]  # (T,), each summed over its decision's steps.
    terminated: bool  # False if a time limit ended it.


class Playing:
    """An episode under way, for a caller that steps several side by side. Arguments are as for `play`."""

    def __init__(self, env: Environment, seed: int) -> None:
        self._env, self._seed = env, seed
        self._observations = [env.reset(seed)]
        self._actions: list[NDArray[np.float64]] = []
        self._rewards: list[float] = []
        self._terminated = self.over = False

    @property
    def observation(self) -> NDArray[np.float64]:
        return self._observations[-1]

    def advance(self, action: ArrayLike, action_repeat: int) -> Step:
        """Run one decision. A discrete action runs at its nearest level, and is kept as that."""
        self._actions.append(self._env.spec.on_levels(action))
        step = hold(self._env, self._actions[-1], action_repeat)
        if not (np.isfinite(step.observation).all() and math.isfinite(step.reward)):
            raise RhoplanError(f"the environment gave a non-finite observation or reward with seed {self._seed}")
        self._observations.append(step.observation)
        self._rewards.append(step.reward)
        self._terminated, self.over = step.terminated, step.terminated or step.truncated
        return step

    def trajectory(self) -> Trajectory:
        observations, actions, rewards = map(np.array, (self._observations, self._actions, self._rewards))
        return Trajectory(observations, actions, rewards, self._terminated)


def play(
    env: Environment,
    policy: Policy,
    seed: int,
    *,
    action_repeat: int | Callable[[], int] = 1,
    max_decisions: int | None = None,
    on_step: Callable[[Step], None] | None = None,
) -> Trajectory:
    """Run `policy` from the start that `seed` fixes, until the episode ends or `max_decisions` are made.

    Each action is held for `action_repeat` steps. That may be a function, asked after the policy, for a policy
    that learns it from its first reply. `on_step` gets each decision's outcome, before the next is made.
    """
    episode = Playing(env, seed)
    for _ in itertools.count() if max_decisions is None else range(max_decisions):
        action = policy(episode.observation)
        step = episode.advance(action, action_repeat() if callable(action_repeat) else action_repeat)
        if on_step:
            on_step(step)
        if episode.over:
            break
    return episode.trajectory()
