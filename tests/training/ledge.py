"""A user's own environment: a point that falls off a ledge at x > 1, and is paid for each step until then."""

import gymnasium
import numpy as np


class Ledge(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict({"x": gymnasium.spaces.Box(-9, 9, (1,), np.float64)})
    action_space = gymnasium.spaces.Box(-5, 15, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return {"x": self.x}, {}

    def step(self, action):
        self.x = np.maximum(self.x + action / 50, -1)
        return {"x": self.x}, 1.0, bool(self.x[0] > 1), False, {}


gymnasium.register("Ledge-v0", Ledge, max_episode_steps=8)
gymnasium.register(
    "Unpaid-v0", lambda: gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: 0.0)
)
