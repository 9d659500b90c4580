"""A heated tank, as a Gymnasium environment, with a log of it and tasks for it. Units are seconds and °C.

A command takes a minute to arrive. It sets a voltage, so the power goes as its square; the element then warms slowly,
and the tank more slowly still. One noisy thermometer is all that is seen.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.plant import Plant, Task

_DEAD_DECISIONS = 12
_ROOM, _MOST_RISE = 20.0, 90.0
_ELEMENT_LAG_S, _TANK_LAG_S = 30.0, 200.0


def _loss(rise: Any) -> Any:
    """As the rise that a linear loss would need. A hotter tank also radiates."""
    return rise + 0.005 * rise * rise


def resting(temperature: float) -> tuple[float, ...]:
    """The state that holds a temperature."""
    power = _loss(temperature - _ROOM) / _MOST_RISE
    return (temperature, power, *[math.sqrt(power)] * _DEAD_DECISIONS)


class Heater(Plant):
    dt = 5.0
    noise = {"temperature": 0.3}
    hidden = ("element", *(f"sent_{age}" for age in range(1, _DEAD_DECISIONS + 1)))
    actions, low, high = ("voltage",), (0.0,), (1.0,)
    start = resting(_ROOM)

    @classmethod
    def advance(cls, state: Any, action: Any, maths: Any = math) -> list[Any]:
        temperature, element, *sent = state
        element = element + cls.dt / _ELEMENT_LAG_S * (sent[-1] * sent[-1] - element)
        temperature = temperature + cls.dt / _TANK_LAG_S * (_MOST_RISE * element - _loss(temperature - _ROOM))
        return [temperature, element, action[0], *sent[:-1]]

    @classmethod
    def excite(cls, reading: NDArray[np.float64], rng: np.random.Generator) -> tuple[NDArray[np.float64], int]:
        """Step tests: a new level every half a minute to five minutes."""
        return np.sqrt(rng.uniform(-0.15, 1.15, 1).clip(0, 1)), int(rng.integers(6, 60))


def _profile(times: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    return {"temperature": np.interp(times, [0, 200, 600, 1000, 1400], [40, 40, 65, 65, 45])}


LOG = {"episodes": 1, "decisions": 5760}  # Eight hours.

# `bars` are what a model built from the log must meet on every seed.
TASKS = {
    "step": Task(resting(30), 180, {"temperature": 55.0}, settle=120, bars={"rms_error": 0.5}),
    "profile": Task(resting(40), 320, _profile, settle=20, bars={"rms_error": 1.0}),
    "ceiling": Task(
        resting(30),
        180,
        {"temperature": 60.0},
        constraint="temperature <= 55",
        excess=lambda states: states[:, 0] - 55,
        bars={"final_error": 6.0, "excess": 0.6},
    ),
}
