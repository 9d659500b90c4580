"""The one episode loop: a policy and an environment in; what was observed, run and earned out."""

from __future__ import annotations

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
    observations, actions, rewards, terminated = [env.reset(seed)], list[NDArray[np.float64]](), [], False
    while max_decisions is None or len(actions) < max_decisions:
        actions.append(np.array(policy(observations[-1]), dtype=np.float64, ndmin=1))
        step = hold(env, actions[-1], action_repeat() if callable(action_repeat) else action_repeat)
        if not (np.isfinite(step.observation).all() and np.isfinite(step.reward)):
            raise RhoplanError(f"the environment gave a non-finite observation or reward with seed {seed}")
        observations.append(step.observation)
        rewards.append(step.reward)
        terminated = step.terminated
        if on_step:
            on_step(step)
        if step.terminated or step.truncated:
            break
    return Trajectory(np.array(observations), np.array(actions), np.array(rewards), terminated)
