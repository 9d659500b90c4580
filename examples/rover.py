"""A two-wheeled robot, as a Gymnasium environment, with a log of it and tasks for it. Units are SI.

Each wheel takes time to reach its commanded speed, and neither speed is measured. The heading is never wrapped.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.plant import Plant, Task

_SUBSTEPS, _WHEEL_LAG_S, _TRACK = 5, 0.2, 0.4
_POST, _POST_RADIUS = (0.0, 0.02), 0.6


class Rover(Plant):
    dt = 0.1
    noise = {"x": 0.005, "y": 0.005, "heading": 0.01}
    hidden = ("left_speed", "right_speed")
    actions, low, high = ("left", "right"), (-1.0, -1.0), (1.0, 1.0)
    angles = ("heading",)
    start = (0.0,) * 5

    @classmethod
    def advance(cls, state: Any, action: Any, maths: Any = math) -> list[Any]:
        x, y, heading, left, right = state
        dt = cls.dt / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            left = left + dt / _WHEEL_LAG_S * (action[0] - left)
            right = right + dt / _WHEEL_LAG_S * (action[1] - right)
            heading = heading + dt * (right - left) / _TRACK
            x, y = x + dt * (left + right) / 2 * maths.cos(heading), y + dt * (left + right) / 2 * maths.sin(heading)
        return [x, y, heading, left, right]

    @classmethod
    def excite(cls, reading: NDArray[np.float64], rng: np.random.Generator) -> tuple[NDArray[np.float64], int]:
        """Someone with a joystick, who turns back at 3 m from the middle of the room."""
        x, y, heading = reading
        if math.hypot(x, y) < 3:
            return rng.uniform(-1, 1, 2) * 0.9 + rng.choice([-0.3, 0.4]), int(rng.integers(2, 12))
        turn = math.remainder(math.atan2(-y, -x) - heading, math.tau)
        return 0.6 + 0.4 * np.array([-turn, turn]) + rng.normal(0, 0.2, 2), 2


def _circle(times: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    return {"x": np.sin(0.5 * times), "y": 1 - np.cos(0.5 * times)}


LOG = {"episodes": 3, "decisions": 2000}  # Ten minutes.

# `bars` are what a model built from the log must meet on every seed.
TASKS = {
    "park": Task((0, 0, 0, 0, 0), 80, {"x": 1.5, "y": 1.0}, bars={"final_error": 0.06}),
    "far": Task((12, 0, math.pi / 2, 0, 0), 220, {"x": 0.0, "y": 0.0}, bars={"final_error": 0.06}),
    "circle": Task((0, 0, 0, 0, 0), 130, _circle, settle=20, bars={"rms_error": 0.05}),
    "post": Task(
        (-2, 0, 0, 0, 0),
        100,
        {"x": 2.0, "y": 0.0},
        constraint=f"hypot(x - {_POST[0]}, y - {_POST[1]}) >= {_POST_RADIUS}",
        excess=lambda states: _POST_RADIUS - np.hypot(*(states[:, :2] - _POST).T),
        bars={"final_error": 0.06, "excess": 0.05},
    ),
}
