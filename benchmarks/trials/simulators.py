"""TargetGym's plants and rotorpy's quadrotor, in an environment of their own: TargetGym pins old libraries.

It imports nothing of rhoplan. Each line of its input calls one method, and each line of its output is the answer.
"""

import json
import os
import sys
from functools import cache
from typing import Any

import numpy as np

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"


@cache
def _gym(plant: str) -> tuple[Any, Any, Any, Any]:
    import jax
    from target_gym.registry import REGISTRY

    spec = REGISTRY[plant]
    env = spec.make_env()
    return spec, env, spec.make_test_params(), jax.jit(env.step_env)


class Process:
    """Observations and actions are TargetGym's own."""

    def __init__(self, plant: str, seed: int) -> None:
        import jax
        from target_gym.runners.runners import baseline_policy

        spec, env, self._params, self._step = _gym(plant)
        self._plant, self._key, self._pid = plant, jax.random.PRNGKey(seed), baseline_policy(spec, "pid", self._params)
        self._seen, self._state = env.reset_env(self._key, self._params)
        self._space = env.action_space(self._params)

    def describe(self) -> dict[str, Any]:
        from target_gym.provenance import load_recorded_baselines

        low, high = (np.broadcast_to(each, self._space.shape or (1,)) for each in (self._space.low, self._space.high))
        recorded = load_recorded_baselines()[self._plant]
        returns = {kind: list(recorded[f"{kind}_returns"]) for kind in ("pid", "mpc")}
        return {"low": low.tolist(), "high": high.tolist(), "steps": int(self._params.max_steps_in_episode), **returns}

    def sense(self) -> list[float]:
        return np.asarray(self._seen, float).tolist()

    def own_action(self) -> list[float]:
        return np.ravel(self._pid(np.asarray(self._seen, float))).astype(float).tolist()

    def step(self, action: list[float]) -> tuple[list[float], float, bool]:
        self._seen, self._state, reward, ended, _ = self._step(self._key, self._state, np.float32(action), self._params)
        return self.sense(), float(reward), bool(ended)

    def scale(self, parameter: str, factor: float) -> None:
        self._params = self._params.replace(**{parameter: factor * getattr(self._params, parameter)})


class Hummingbird:
    """Commanded by thrust and body rates. A state is its position, velocity, quaternion and rates."""

    def __init__(self, place: list[float], yaw: float, period_s: float) -> None:
        from rotorpy.controllers.quadrotor_control import SE3Control
        from rotorpy.vehicles.hummingbird_params import quad_params
        from rotorpy.vehicles.multirotor import Multirotor

        # With this gain, the vehicle's loop on the rates is the last term of the controller's law on the attitude.
        self._params, self._period_s = {**quad_params, "k_w": quad_params["kd_att"]}, period_s
        coarse = {"method": "RK45", "first_step": period_s / 2, "rtol": 0.1, "atol": 1.0}
        self._make = lambda params: Multirotor(params, control_abstraction="cmd_ctbr", integrator_kwargs=coarse)
        self._vehicle, self._law = self._make(self._params), SE3Control(self._params)
        self._state = {name: np.zeros(3) for name in ("v", "w", "wind")} | {
            "x": np.array(place, float),
            "q": np.array([0, 0, np.sin(yaw / 2), np.cos(yaw / 2)]),
            "rotor_speeds": np.full(4, np.sqrt(9.81 * self._params["mass"] / (4 * self._params["k_eta"]))),
        }

    def step(self, action: list[float] | None = None) -> list[float]:
        for _ in range(2 if action else 0):
            command = {"cmd_thrust": action[0], "cmd_w": np.array(action[1:])}
            self._state = self._vehicle.step(self._state, command, self._period_s / 2)
        return np.concatenate([self._state[name] for name in "xvqw"]).tolist()

    def own_action(self, seen: list[float], path: list[list[float]]) -> list[float]:
        """`path` has the wanted x, y, z and yaw, and then their first and second derivatives."""
        state, (place, speed, push) = (
            dict(zip("xvqw", np.split(np.array(seen), [3, 6, 10]), strict=True)),
            np.array(path),
        )
        wanted = {"x": place[:3], "x_dot": speed[:3], "x_ddot": push[:3], "yaw": place[3], "yaw_dot": speed[3]}
        command = self._law.update(0, state, wanted)
        return [float(command["cmd_thrust"]), *(state["w"] + command["cmd_w"] / self._params["k_w"]).tolist()]

    def change(self, mass: float, wind: list[float]) -> None:
        self._vehicle = self._make({**self._params, "mass": mass * self._params["mass"]})
        self._state["wind"] = np.array(wind, float)


if __name__ == "__main__":
    answers, sys.stdout, plant = sys.stdout, sys.stderr, None
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        if kind := {"Process": Process, "Hummingbird": Hummingbird}.get(name):
            plant = kind(*arguments)
        print(json.dumps(None if kind else getattr(plant, name)(*arguments)), file=answers, flush=True)
