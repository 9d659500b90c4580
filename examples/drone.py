"""A planar drone, as a Gymnasium environment. From the top of a checkout, it is `gym:examples.drone:Drone-v0`.

It is commanded with a throttle and a pitch, and both take time to follow. Units are SI.
"""

import math
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

PERIOD_S, SUBSTEPS = 0.05, 5
GRAVITY, MOST_THRUST, THRUST_LAG_S = 9.81, 22.0, 0.06
ACTIONS = ("throttle", "pitch_cmd")
ACTION_LOW, ACTION_HIGH = (0.0, -0.6), (1.0, 0.6)
# Each state's sensor noise, as a standard deviation. q is the rate of pitch.
NOISE = {"x": 0.005, "z": 0.005, "pitch": 0.003, "vx": 0.02, "vz": 0.02, "q": 0.02, "thrust": 0.0}

Observation = dict[str, NDArray[np.float64]]


def advance(state: Any, action: Any, mass: float = 1.0, wind: float = 0.0, maths: Any = math) -> list[Any]:
    """One decision, by semi-implicit Euler. `state` is in the order of NOISE, and `wind` is along x, in m/s.

    With `maths=torch`, each number may be a tensor of many drones.
    """
    x, z, pitch, vx, vz, q, thrust = state
    throttle, pitch_cmd = action
    dt = PERIOD_S / SUBSTEPS
    for _ in range(SUBSTEPS):
        thrust = thrust + dt / THRUST_LAG_S * (MOST_THRUST * throttle - thrust)
        q = q + dt * (64 * (pitch_cmd - pitch) - 11 * q)
        pitch = pitch + dt * q
        air = vx - wind if wind else vx
        drag = 0.1 + 0.08 * maths.sqrt(air * air + vz * vz)
        vx = vx + dt / mass * (thrust * maths.sin(pitch) - drag * air)
        vz = vz + dt / mass * (thrust * maths.cos(pitch) - drag * vz) - dt * GRAVITY
        x, z = x + dt * vx, z + dt * vz
    return [x, z, pitch, vx, vz, q, thrust]


class Drone(gymnasium.Env[Observation, NDArray[np.float64]]):
    """It starts in a hover at `start`, (x, z). There is no ground. The reward is minus the distance from (0, 2).

    `state` is the truth, without noise. A real drone does not measure its thrust, so by default it is not observed.
    """

    dt = PERIOD_S

    def __init__(
        self, start: tuple[float, float] = (0, 2), mass: float = 1.0, wind: float = 0.0, observe_thrust: bool = False
    ) -> None:
        self.start, self.mass, self.wind = start, mass, wind
        self._observed = [name for name in NOISE if observe_thrust or name != "thrust"]
        anything = gymnasium.spaces.Box(-np.inf, np.inf, (), np.float64)
        # Pairs, because Gymnasium sorts the keys of a dict.
        self.observation_space = gymnasium.spaces.Dict([(name, anything) for name in self._observed])  # type: ignore[assignment]
        self.action_space = gymnasium.spaces.Box(np.array(ACTION_LOW), np.array(ACTION_HIGH), dtype=np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = [*self.start, 0.0, 0.0, 0.0, 0.0, self.mass * GRAVITY]
        return self._sense(), {}

    def step(self, action: NDArray[np.float64]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.state = advance(self.state, np.clip(action, ACTION_LOW, ACTION_HIGH).tolist(), self.mass, self.wind)
        return self._sense(), -math.dist(self.state[:2], (0, 2)), False, False, {}

    def _sense(self) -> Observation:
        readings = dict(zip(NOISE, self.np_random.normal(self.state, list(NOISE.values())), strict=True))
        return {name: np.array(readings[name]) for name in self._observed}


gymnasium.register("Drone-v0", Drone, max_episode_steps=200)
gymnasium.register("DroneWithThrust-v0", Drone, max_episode_steps=200, kwargs={"observe_thrust": True})
