"""An environment that is quick to learn: a point that moves as it is told, and is paid for staying near zero."""

import gymnasium
import numpy as np


class Slider(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0.8, 1, 1) * self.np_random.choice([-1, 1])
        return self.x, {}

    def step(self, action):
        self.x = self.x + action / 4
        return self.x, -abs(float(self.x[0])), False, False, {}


gymnasium.register("Slider-v0", Slider, max_episode_steps=10)
