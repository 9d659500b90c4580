"""The flight on which every controller is judged."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from examples.drone import PERIOD_S, Drone
from examples.drone_tasks import TASKS, Flight, eight, figures

from benchmarks.timing import timed

TASK, DECISIONS = TASKS["eight"], 160
PATH = eight(PERIOD_S * np.arange(1, DECISIONS + 200))

Pilot = Callable[[np.ndarray], np.ndarray]  # From an observation to an action, both in the drone's units.
Controller = Callable[[int], Pilot]  # From a seed, ready for a new flight.


class Outcome(NamedTuple):
    rms_cm: float
    ms: float  # Of a decision.
    jitter: float  # The mean change of action, as a share of its range.


def ours(model: Any, **fields: Any) -> Controller:
    def start(seed: int) -> Pilot:
        controller = model.controller(seed=seed * 2**20, **fields)
        controller.follow([{"x": x, "z": z} for x, z in PATH.tolist()])
        return controller.act

    return start


def trial(controller: Controller, seed: int, of_times: Callable[..., float] = np.median) -> Outcome:
    """Settings are chosen by the least of the times, since whatever else the machine does can only add to one."""
    drone, states, actions, ms = Drone(TASK.start), [], [], []
    pilot, observation = timed(controller(seed), ms), drone.reset(seed=seed)[0]
    for _ in range(DECISIONS):
        actions.append(pilot(np.array(list(observation.values()))))
        observation = drone.step(actions[-1])[0]
        states.append(drone.state)
    found = figures(TASK, Flight(np.array(states), np.array(actions), []))
    return Outcome(100 * np.nan_to_num(found["rms_error"], nan=np.inf), float(of_times(ms)), found["jitter"])
