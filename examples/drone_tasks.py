"""Tasks for the drone, each stated as a request would state it, and the figures that judge a flight."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from examples.drone import ACTION_HIGH, ACTION_LOW, PERIOD_S, Drone
from rhoplan_client import Plan
from rhoplan_client.calls import Calls

MAST, MAST_RADIUS = (0.0, 2.02), 0.6


def eight(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """(x, z) on a figure of eight that takes 8 s."""
    return np.column_stack([2 * np.sin(2 * np.pi * times / 8), 2.5 + np.sin(4 * np.pi * times / 8)])


@dataclass(frozen=True)
class Task:
    """`goal` is (x, z). Without one, the drone follows the eight."""

    start: tuple[float, float]
    goal: tuple[float, float] | None
    fields: dict[str, Any] = field(default_factory=dict)
    seconds: float = 8.0
    mass: float = 1.0
    wind: float = 0.0


TASKS = {
    "point": Task((0, 2), (-2, 1), seconds=6),
    "far": Task((15, 2), (0, 2), seconds=10),
    "eight": Task((0, 2.5), None),
    "mast": Task(
        (-2, 2),
        (2, 2),
        {
            "constraints": {"mast": "hypot(x - mx, z - mz) >= radius"},
            "parameters": {"mx": MAST[0], "mz": MAST[1], "radius": MAST_RADIUS},
        },
    ),
    "slow": Task((-2, 2), (2, 2), {"constraints": {"speed": "abs(vx) <= 1"}}),
    "hover": Task((0, 2), (0, 2), seconds=4),
}


class Flight(NamedTuple):
    """A row for each decision. `states` are the true ones that followed, in the order of `drone.NOISE`."""

    states: NDArray[np.float64]
    actions: NDArray[np.float64]
    plans: list[Plan]


def fly(planner: Calls, model: str, task: Task, seed: int, **options: Any) -> Flight:
    """`planner` is a `Client`, or what `rhoplan.load` gives. `options` go to its controller."""
    info = next(each for each in planner.models() if each.name == model)
    drone = Drone(task.start, task.mass, task.wind, observe_thrust="thrust" in info.raw["observation"])
    decisions = round(task.seconds / PERIOD_S)
    controller = planner.controller(model, seed=seed * 2**20, **{**task.fields, **options})
    if task.goal is None:  # It runs on past the flight's end, so that the last plans do not brake.
        controller.follow([{"x": x, "z": z} for x, z in eight(PERIOD_S * np.arange(1, decisions + 200))])
    goal = None if task.goal is None else dict(zip("xz", task.goal, strict=True))
    observation, states, actions, plans = drone.reset(seed=seed)[0], [], [], []
    for _ in range(decisions):
        actions.append(controller.act(observation, goal))
        observation = drone.step(actions[-1])[0]
        states.append(drone.state)
        plans += [controller.last_plan] if controller.last_plan else []
    controller.close()
    return Flight(np.array(states), np.array(actions), plans)


def figures(task: Task, flight: Flight) -> dict[str, float]:
    """In metres and seconds. `jitter` is the mean change of action in the second half, as a share of its range."""
    places, half = flight.states[:, :2], len(flight.states) // 2
    jitter = np.abs(np.diff(flight.actions[half:], axis=0)).mean(axis=0) / np.subtract(ACTION_HIGH, ACTION_LOW)
    found = {"fastest_vx": np.abs(flight.states[:, 3]).max(), "jitter": jitter.max()}
    if task.goal is None:
        times = PERIOD_S * np.arange(1, len(places) + 1)
        found["rms_error"] = np.sqrt(np.square(places - eight(times))[times >= 2].sum(axis=1).mean())
    else:
        found["final_error"] = np.linalg.norm(places[-1] - task.goal)
    if "mast" in task.fields.get("constraints", ()):
        found["nearest_mast"] = np.linalg.norm(places - MAST, axis=1).min()
    return {name: float(value) for name, value in found.items()}
