"""Simulators, as `make_env` opens and steps them."""

import gymnasium
import numpy as np
import pytest

from rhoplan_client import RhoplanError
from rhoplan_client.envs import hold, make_env
from rhoplan_client.episode import play


@pytest.mark.parametrize("task", ["acrobot-swingup", "finger-spin", "hopper-hop", "point_mass-easy"])
def test_a_held_action_gives_what_the_suites_own_steps_give(task):
    env = make_env(f"dmc:{task}")
    from dm_control import suite  # Only now: make_env chooses the renderer first.

    theirs, rng = suite.load(*task.split("-"), task_kwargs={"random": 5}), np.random.default_rng(0)
    env.reset(5)
    step = theirs.reset()
    while not step.last():
        action, reward = rng.uniform(-1, 1, len(env.spec.action_low)), 0.0
        ours = hold(env, action, 7)  # Which does not divide the episode.
        for _ in range(7):
            if not step.last():
                step = theirs.step(action)
                reward += step.reward
        assert ours.observation.tolist() == np.hstack(list(step.observation.values())).tolist()
        assert (ours.reward, ours.terminated, ours.truncated) == (reward, False, step.last())


def test_the_quadruped_escapes_without_a_renderer_over_terrain_that_the_seed_fixes():
    env = make_env("dmc:quadruped-escape")
    first, other, again = (play(env, lambda _: np.zeros(12), seed, max_decisions=3).observations for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("task", ["lqr-lqr_2_1", "lqr-lqr_6_2"])
def test_the_regulators_are_refused_with_the_reason(task):
    with pytest.raises(RhoplanError, match="unbounded actions"):
        make_env(f"dmc:{task}")


class Stepper(gymnasium.Env):
    """It observes the action that it was given."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, dtype):
        self.action_space = gymnasium.spaces.Box(0 if dtype == "uint8" else -3, 3, (1,), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action.astype(np.float64), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("dtype", "ran"), [("int64", [1, -1, 0, 3]), ("uint8", [1, 0, 0, 3]), ("float64", [0.99, -0.99, 0.4, 2.6])]
)
def test_an_integer_action_is_the_nearest_one(dtype, ran):
    gymnasium.register(f"Stepper_{dtype}-v0", Stepper, kwargs={"dtype": dtype})
    env = make_env(f"gym:Stepper_{dtype}-v0")
    env.reset(0)
    assert [env.step([action]).observation[0] for action in (0.99, -0.99, 0.4, 2.6)] == ran


class Chooser(Stepper):
    def __init__(self, space):
        self.action_space = space

    def step(self, action):
        assert self.action_space.contains(action)
        return np.array([np.sum(action)], np.float64), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("space", "levels", "ran"),
    [
        (gymnasium.spaces.Discrete(3, start=-1), ((-1, 0, 1),), [1]),
        (gymnasium.spaces.MultiDiscrete([2, 3], start=[0, 2]), ((0, 1), (2, 3, 4)), [1, 2]),
        (gymnasium.spaces.MultiBinary(2), ((0, 1), (0, 1)), [1, 1]),
    ],
)
def test_an_episode_holds_the_level_that_ran(space, levels, ran):
    gymnasium.register(name := f"{type(space).__name__}-v0", Chooser, kwargs={"space": space})
    env = make_env(f"gym:{name}")
    episode = play(env, lambda _: [0.7] * len(ran), seed=0, max_decisions=1)
    assert (env.spec.action_levels, episode.actions.tolist(), episode.observations[1, 0]) == (levels, [ran], sum(ran))
