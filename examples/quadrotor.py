"""A quadrotor in space, with a log of it. Units are metres, seconds and radians, and z is up.

It is commanded by thrust and body rates, which its motors follow with a lag. Like many autopilots, it reports the
quaternion whose w is positive, so all four numbers change sign whenever it turns through south.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from examples.plant import Plant, Values

GRAVITY = 9.81

_THRUST_LAG_S, _RATE_LAG_S = 0.04, 0.06
_DRAG = np.array([0.35, 0.35, 0.1])  # A second, along the body's own axes.
_SUBSTEPS = 2
_FLIGHTS, _FLIGHT_DECISIONS = 12, 750  # Six minutes.


def hovering(place: Values, yaw: float) -> tuple[float, ...]:
    return (*place, 0, 0, 0, 0, 0, math.sin(yaw / 2), math.cos(yaw / 2), 0, 0, 0, 1)


class Quadrotor(Plant):
    dt = 0.04
    noise = {
        **dict.fromkeys(("x", "y", "z"), 0.004),
        **dict.fromkeys(("vx", "vy", "vz"), 0.015),
        **dict.fromkeys(("qx", "qy", "qz", "qw"), 0.002),
        **dict.fromkeys(("wx", "wy", "wz"), 0.02),
    }
    hidden = ("lift",)
    actions = ("thrust", "roll_rate", "pitch_rate", "yaw_rate")  # A thrust of 1 carries the weight.
    low, high = (0.2, -4.0, -4.0, -2.5), (2.0, 4.0, 4.0, 2.5)
    start = hovering(np.zeros(3), 0)

    @classmethod
    def advance(cls, state: Any, action: Any, maths: Any = math) -> list[Any]:
        place, velocity, quaternion, rates, (lift,) = np.split(np.array(state, np.float64), [3, 6, 10, 13])
        attitude, step = Rotation.from_quat(quaternion), cls.dt / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            lift += (action[0] - lift) * (1 - math.exp(-step / _THRUST_LAG_S))
            rates = rates + (action[1:] - rates) * (1 - math.exp(-step / _RATE_LAG_S))
            attitude = attitude * Rotation.from_rotvec(step * rates)
            axes = attitude.as_matrix()
            push = axes @ ([0, 0, GRAVITY * lift] - _DRAG * (velocity @ axes)) - [0, 0, GRAVITY]
            place, velocity = place + step * velocity + step**2 / 2 * push, velocity + step * push
        return [*place, *velocity, *attitude.as_quat(), *rates, lift]

    def _sense(self) -> Values:
        reading = super()._sense()
        reading[6:10] /= math.copysign(np.linalg.norm(reading[6:10]), reading[9])
        return reading


def flights(seed: int) -> Iterator[tuple[float, ...]]:
    """Rows of a log: a pilot flies between waypoints while the nose swings about, with some shake in the sticks."""
    robot, rng = Quadrotor(), np.random.default_rng([seed, 1])
    for flight in range(_FLIGHTS):
        seen, shake = robot.reset(seed=seed + flight)[0], np.zeros(4)
        for decision in range(_FLIGHT_DECISIONS):
            if decision == 0 or rng.random() < 0.025:
                waypoint, turning = rng.uniform(-1, 1, 3) * [3, 3, 1.5], rng.uniform(-1.5, 1.5)
            shake = 0.7 * shake + rng.normal(0, [0.06, 0.4, 0.4, 0.3])
            push = np.clip(2.5 * (waypoint - seen[:3]) - 2.5 * seen[3:6], -5, 5) / GRAVITY + [0, 0, 1]
            forward, left, up = Rotation.from_quat(seen[6:10]).inv().apply(push)
            action = np.clip(np.add(shake, [up, -6 * left, 6 * forward, turning]), robot.low, robot.high)
            yield (flight, decision * robot.dt, *seen, *action)
            seen = robot.step(action)[0]
