"""The arm of Gymnasium's Pusher-v5, with no contacts: seven torques at 50 Hz, from ten minutes under a joint PD."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import mujoco
import numpy as np

from benchmarks.trials.bench import LOG_SEED, Bench, Figures, Tally, rms
from rhoplan.engine.local import Local

_JOINTS, _PERIOD_S, _TORQUE, _SPEED = 7, 0.02, 2.0, 0.5
_OBSERVED = [*(f"{kind}{at}" for kind in ("angle", "rate") for at in range(_JOINTS)), "x", "y", "z"]
_STIFFNESS, _DAMPING = np.array([[6, 6, 2, 3, 1, 1, 1], [3, 3, 0.6, 1, 0.25, 0.25, 0.25]])
_SHAKE = np.array([0.3, 0.3, 0.18, 0.18, 0.12, 0.12, 0.12])


class Arm:
    def __init__(self, seed: int) -> None:
        self.rng, self._model = np.random.default_rng(seed), gymnasium.make("Pusher-v5").unwrapped.model
        self._model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        self._data, self._posed, self.stops = (
            mujoco.MjData(self._model),
            mujoco.MjData(self._model),
            self._model.jnt_range[:_JOINTS].T,
        )
        self.angles, self.rates = self._data.qpos[:_JOINTS], self._data.qvel[:_JOINTS]

    def pose(self, share: float) -> np.ndarray:
        """At random, within this share of the way to each stop."""
        return self.stops.mean(axis=0) + share * np.ptp(self.stops, axis=0) * self.rng.uniform(-0.5, 0.5, _JOINTS)

    def tip(self, angles: np.ndarray) -> np.ndarray:
        self._posed.qpos[:_JOINTS] = angles
        mujoco.mj_kinematics(self._model, self._posed)
        return self._posed.body("tips_arm").xpos.copy()

    def sense(self) -> np.ndarray:
        angles = self.rng.normal(self.angles, 5e-4)
        return np.concatenate([angles, self.rng.normal(self.rates, 0.01), self.tip(angles)])

    def step(self, torques: np.ndarray) -> None:
        self._data.ctrl[:] = torques
        mujoco.mj_step(self._model, self._data, round(_PERIOD_S / self._model.opt.timestep))


def model_of(bench: Bench) -> tuple[Any, Figures]:
    torques = [f"torque{at}" for at in range(_JOINTS)]
    log = bench.log("arm", ["episode", "time_s", *_OBSERVED, *torques], _rows)
    return bench.build(log, observation=_OBSERVED, action=torques, action_low=-_TORQUE, action_high=_TORQUE)


def arm(bench: Bench) -> Figures:
    (model, built), tally = model_of(bench), Tally()
    slow = {f"joint {at}": f"abs(rate{at}) <= {_SPEED}" for at in range(_JOINTS)}
    tasks = {}
    for name, options in {
        "reach": {},
        "under speed limits": {"constraints": slow},
        "without adapting": {"adapt": False},
    }.items():
        reaches = [reach(model, seed, tally, options) for seed in bench.seeds(20)]
        tasks[name] = {figure: [each[figure] for each in reaches] for figure in reaches[0]}
    return {"build": built, "tasks": tasks, **tally.figures}


def _rows() -> Iterator[list[float]]:
    """From pose to pose, each in 1.2 to 2.5 s."""
    for episode in range(30):
        robot, shake = Arm(LOG_SEED + episode), np.zeros(_JOINTS)
        robot.angles[:] = last = robot.pose(0.8)
        for leg in range(8):
            first, last, steps = last, robot.pose(0.8), robot.rng.uniform(60, 125)
            for step in range(125):
                wanted = first + (last - first) * np.sin(np.pi / 2 * min(1, step / steps)) ** 2
                seen, shake = robot.sense(), 0.8 * shake + robot.rng.normal(0, _SHAKE)
                torques = _STIFFNESS * (wanted - seen[:_JOINTS]) - _DAMPING * seen[_JOINTS:-3] + shake
                yield [episode, (125 * leg + step) * _PERIOD_S, *seen, *torques.clip(-_TORQUE, _TORQUE)]
                robot.step(torques.clip(-_TORQUE, _TORQUE))


def reach(model: Local, seed: int, tally: Tally, options: dict[str, Any]) -> Figures:
    """The tip has 4 s to go about half a metre. Its error is over the last half second."""
    robot = Arm(seed)
    robot.angles[:] = robot.pose(0.4)
    goals = (robot.tip(robot.pose(0.5)) for _ in range(10_000))
    goal = next(each for each in goals if abs(np.linalg.norm(each - robot.tip(robot.angles)) - 0.5) < 0.1)
    controller = model.controller(seed=seed << 20, goal=dict(zip("xyz", goal, strict=True)), **options)
    errors, stopped, fast = [], [], []
    for _ in range(200):
        robot.step(tally.act(controller, robot.sense()))
        errors.append(np.linalg.norm(robot.tip(robot.angles) - goal))
        stopped.append((robot.angles != robot.angles.clip(*robot.stops)).any())
        fast.append(np.abs(robot.rates).max() > _SPEED)
    return {"error": rms(errors[-25:]), "on_a_stop": np.mean(stopped), "too_fast": np.mean(fast)}
