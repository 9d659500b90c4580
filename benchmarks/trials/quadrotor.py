"""rotorpy's Hummingbird at 50 Hz, from flights under its own SE(3) controller. Its quaternion's w is never negative."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.trials.bench import LOG_SEED, Bench, Figures, Tally, deviation, rms
from rhoplan.engine.local import Local

_PERIOD_S, _HEIGHT = 0.02, 2.0
_OBSERVED = ["x", "y", "z", "vx", "vy", "vz", "qx", "qy", "qz", "qw", "wx", "wy", "wz"]
_ACTIONS, _LOW, _HIGH = ["thrust", "roll_rate", "pitch_rate", "yaw_rate"], [0.5, -6, -6, -3], [10, 6, 6, 3]
_NOISE = np.repeat([0.005, 0.02, 0.005, 0.02], 3)  # In m, m/s, radians and radians a second.
_SLOW = {"speed": "hypot(vx, vy, vz) <= 1.5"}
_POST = {"post": "hypot(x - 2.5, y - 0.1) >= 0.6"}


class Flight(NamedTuple):
    seconds: float
    metres: float = 0  # To go along x.
    circles: bool = False  # With a radius of 2 m, at 2 m/s, nose first.
    constraints: dict[str, str] | None = None
    change: tuple[float, list[float]] | None = None  # After 2 s: the mass, as a multiple, and the wind.


TASKS = {
    "hold": Flight(3),
    "go": Flight(5, 5),
    "circle": Flight(7, circles=True),
    "limit": Flight(8, 5, constraints=_SLOW | _POST),
    "far": Flight(8, 1000, constraints=_SLOW),
}
CHANGES = {
    "wind": Flight(8, change=(1, [3, 0, 0])),
    "mass": Flight(8, change=(1.4, [0, 0, 0])),
    "far, then a tailwind": Flight(8, 1000, constraints=_SLOW, change=(1, [3, 0, 0])),
}


def quadrotor(bench: Bench) -> Figures:
    model, built = model_of(bench)
    tally = Tally()
    flown = {name: _flown(bench, model, task, 20, tally) for name, task in TASKS.items()}
    flown |= {name: _flown(bench, model, task, 5, Tally()) for name, task in CHANGES.items()}
    others = {name: TASKS[name] for name in ("hold", "go", "circle")}
    return {
        "build": built,
        "tasks": flown,
        "deviation": deviation(model, "vx", 6),
        "own": {name: _flown(bench, None, task, 5, tally) for name, task in others.items()},
        "without_adapting": {"circle": _flown(bench, model, TASKS["circle"], 20, Tally(), adapt=False)},
        **tally.figures,
    }


def facing_one_way(bench: Bench) -> Figures:
    """From four minutes in which it never turned. Each seed has a heading of its own."""
    (model, built), tally = model_of(bench, "quadrotor-one-way", 8, turning=False), Tally()
    return {
        "build": built,
        "tasks": {name: _flown(bench, model, TASKS[name], 10, tally) for name in ("hold", "circle")},
    }


def model_of(bench: Bench, name: str = "quadrotor", flights: int = 20, turning: bool = True) -> tuple[Any, Figures]:
    log = bench.log(name, ["episode", "time_s", *_OBSERVED, *_ACTIONS], lambda: _rows(bench, flights, turning))
    kinds = {"position": _OBSERVED[:3], "velocity": _OBSERVED[3:6], "quaternion": _OBSERVED[6:10]}
    return bench.build(log, observation=_OBSERVED, action=_ACTIONS, action_low=_LOW, action_high=_HIGH, **kinds)


def _sensed(state: list[float], rng: np.random.Generator) -> np.ndarray:
    noise, (moving, attitude, rates) = rng.normal(0, _NOISE), np.split(np.array(state), [6, 10])
    attitude = (Rotation.from_quat(attitude) * Rotation.from_rotvec(noise[6:9])).as_quat(canonical=True)
    return np.concatenate([moving + noise[:6], attitude, rates + noise[9:]])


def _with_derivatives(path: np.ndarray) -> np.ndarray:
    speeds = np.gradient(path, _PERIOD_S, axis=0)
    return np.stack([path, speeds, np.gradient(speeds, _PERIOD_S, axis=0)], axis=1)


def _rows(bench: Bench, flights: int, turning: bool) -> Iterator[list[float]]:
    """Half a minute each, along three waves in every axis, with a shake in the commands."""
    rng, times = np.random.default_rng(LOG_SEED), np.arange(1500) * _PERIOD_S
    for flight in range(flights):
        rates, speeds = rng.uniform(0.3, 2, (3, 4)), rng.uniform(0.3, 1.3, (3, 4)) * rng.uniform(0.3, 1.4)
        waves = speeds / rates * np.sin(times[:, None, None] * rates + rng.uniform(0, 2 * np.pi, (3, 4)))
        path = waves.sum(axis=1) * [1, 1, 0.6, 0.5] + [0, 0, 5, rng.uniform(-np.pi, np.pi)]
        path[:, 3] = (path[:, 3] + rng.uniform(-0.6, 0.6) * times) * turning
        bench.simulate("Hummingbird", path[0, :3], path[0, 3], _PERIOD_S)
        state, shake = bench.simulate("step"), np.zeros(4)
        for time, wanted in zip(times, _with_derivatives(path), strict=True):
            seen, shake = _sensed(state, rng), 0.8 * shake + rng.normal(0, [0.3, 0.36, 0.36, 0.24])
            action = np.clip(bench.simulate("own_action", seen, wanted) + shake, _LOW, _HIGH)
            yield [flight, time, *seen, *action]
            state = bench.simulate("step", action)


def _flown(bench: Bench, model: Local | None, task: Flight, seeds: int, tally: Tally, **options: Any) -> Figures:
    """With no model, by the vehicle's own controller."""
    flights = [fly(bench, model, task, seed, tally, options) for seed in bench.seeds(seeds)]
    whole = [each for each in flights if each]
    return {
        "crashes": len(flights) - len(whole),
        **{name: [each[name] for each in whole] for name in (whole or [{}])[0]},
    }


def fly(bench: Bench, model: Local | None, task: Flight, seed: int, tally: Tally, options: Figures) -> Figures | None:
    """None if it falls to the ground. A goal's error is over the last second, and a path's after the first."""
    rng, count, second = np.random.default_rng(seed), round(task.seconds / _PERIOD_S), round(1 / _PERIOD_S)
    yaw = rng.uniform(-np.pi, np.pi)
    turned = np.cumsum(np.minimum(np.arange(count + 200) + 0.5, second) / second * _PERIOD_S) * task.circles
    path = np.column_stack(
        [task.metres + 2 * (np.cos(turned) - 1), 2 * np.sin(turned), _HEIGHT + 0 * turned, yaw + turned]
    )
    bench.simulate("Hummingbird", [0, 0, _HEIGHT], yaw, _PERIOD_S)
    if model:
        controller = model.controller(seed=seed << 20, constraints=task.constraints, **options)
        controller.follow([dict(zip(("x", "y", "z", "yaw"), row, strict=True)) for row in path.tolist()])
    states, wanted = [bench.simulate("step")], _with_derivatives(np.vstack([path[:1], path]))
    for step in range(count):
        if task.change and step == 2 * second:
            bench.simulate("change", *task.change)
        seen = _sensed(states[-1], rng)
        action = tally.act(controller, seen) if model else bench.simulate("own_action", seen, wanted[step])
        states.append(bench.simulate("step", np.clip(action, _LOW, _HIGH)))
        if states[-1][2] < 0:
            return None
    places, speeds = np.array(states)[1:, :3], np.linalg.norm(np.array(states)[1:, 3:6], axis=1)
    gaps = (places - path[:count, :3])[-second if task.metres or task.change else second :]
    found = {"error": rms(np.linalg.norm(gaps, axis=1)), "offset": float(np.linalg.norm(gaps.mean(axis=0)))}
    if task.constraints:
        broken = (speeds > 1.5) | (np.hypot(places[:, 0] - 2.5, places[:, 1] - 0.1) < 0.6) & (
            "post" in task.constraints
        )
        found |= {"broken": broken.mean(), "broken_late": broken[4 * second :].mean()}
        found |= {"cruise": speeds[-2 * second :].mean(), "sag": np.abs(places[:, 2] - _HEIGHT).max()}
    return found
