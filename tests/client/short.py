"""dm_control's cartpole for twenty steps: a software renderer needs half a minute for the whole episode."""

import gymnasium
import numpy as np

from rhoplan_client.envs import make_env


class Cartpole(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, render_mode):
        self.render_mode, self.inner = render_mode, make_env("dmc:cartpole-swingup", render=True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.inner.reset(seed), {}

    def step(self, action):
        return *self.inner.step(action), {}

    def render(self):
        return self.inner.render(240)

    def close(self):
        self.inner.close()


gymnasium.register("Cartpole-v0", Cartpole, max_episode_steps=20, disable_env_checker=True)
