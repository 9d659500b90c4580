"""How often ordinary episodes are warned of, and how soon a frozen sensor is.

    python -m benchmarks.bench_warnings [--rover BUNDLE] [--heater BUNDLE]

The two bundles are built from `python -m examples.record`. The rules were set on seeds below 20 and from 100 up.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from examples import drone, drone_tasks, heater, plant, rover
from numpy.typing import NDArray

import rhoplan
from benchmarks import harness
from rhoplan.engine.local import Local
from rhoplan_client import Controller
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env
from rhoplan_training.research.study.published import NINE

Values = NDArray[np.float64]
Sensor = Callable[[Values], Values]
Episode = Callable[[Any, int], object]  # Runs one, given a planner and a seed.

PLANTS = {"rover": (rover.Rover, rover.TASKS), "heater": (heater.Heater, heater.TASKS)}
ZOO_DECISIONS, FREEZE_AT = 250, 30


class Watched:
    """A planner whose controllers read through `sensor`, and which keeps each reply's warnings."""

    def __init__(self, model: Local, sensor: Sensor = np.copy) -> None:
        self.models, self._model, self._sensor = model.models, model, sensor
        self.warnings: list[dict[str, list[str]]] = []

    def plan(self, *arguments: Any, **fields: Any) -> Any:
        plan = self._model.plan(*arguments, **fields)
        self.warnings.append(plan.warnings)
        return plan

    def controller(self, model: str, **options: Any) -> Controller:
        sensor = self._sensor

        class Sensing(Controller):
            def act(self, observation: Any, goal: Any = None, **fields: Any) -> Values:
                flat = np.hstack(list(observation.values())) if isinstance(observation, Mapping) else observation
                return super().act(sensor(flat), goal, **fields)

        return Sensing(self, model, **options)


def shares(model: Local, episodes: list[Episode], seeds: range, sensor: Sensor = np.copy) -> dict[str, float]:
    watched = Watched(model, sensor)
    for episode in episodes:
        for seed in seeds:
            episode(watched, seed)
    counts = Counter(code for each in watched.warnings for code in each)
    counts["doubtful"] = sum("unfamiliar" in each or "surprised" in each for each in watched.warnings)
    decisions = len(watched.warnings)
    return {"decisions": decisions} | {code: round(counts[code] / decisions, 4) for code in ("doubtful", "stale")}


def delay(model: Local, episode: Episode, seed: int, column: int) -> int | None:
    """The number of repeated readings up to the first that is `stale`, or None if none is."""
    readings: list[Values] = []

    def sensor(reading: Values) -> Values:
        readings.append(reading.copy())
        readings[-1][column] = readings[min(FREEZE_AT, len(readings) - 1)][column]
        return readings[-1]

    watched = Watched(model, sensor)
    episode(watched, seed)
    return next((at - FREEZE_AT for at, each in enumerate(watched.warnings) if "stale" in each), None)


def quantised(steps: Values) -> Sensor:
    return lambda reading: np.round(reading / steps) * steps


def at_rest(start: Any, action: Any, **task: Any) -> Episode:
    """A noiseless simulator in equilibrium, with its action pinned: every column repeats."""

    def episode(planner: Watched, seed: int) -> None:
        controller = Controller(planner, seed=seed, action_low=action, action_high=action, **task)
        for _ in range(100):
            controller.act(start)

    return episode


def ordinary(name: str, model: Local, episodes: list[Episode], noise: Values, seeds: range) -> Iterator[Any]:
    yield name, shares(model, episodes, seeds)
    for times in (1, 4):
        yield f"{name}, in steps of {times} × its noise", shares(model, episodes, seeds, quantised(times * noise))


def measure(bundles: Mapping[str, str], seeds: range) -> Iterator[tuple[str, Any]]:
    model = rhoplan.load("drone")
    flights: list[Episode] = [partial(_flight, task) for task in drone_tasks.TASKS.values()]
    yield from ordinary("drone", model, flights, np.array(list(drone.NOISE.values())[:6]), seeds)
    hover = at_rest([0, 2, 0, 0, 0, 0], [drone.GRAVITY / drone.MOST_THRUST, 0], goal={"x": 0, "z": 2})
    yield "drone, at rest", shares(model, [hover], range(1))
    yield "drone, x or z frozen", _delays(model, flights, seeds, (0, 1))
    for name, folder in bundles.items():
        model, (kind, tasks) = rhoplan.load(folder), PLANTS[name]
        attempts: list[Episode] = [partial(_attempt, model.name, kind, task) for task in tasks.values()]
        yield from ordinary(name, model, attempts, np.array(list(kind.noise.values())), seeds)
        start = kind.start[: len(kind.noise)]
        yield f"{name}, at rest", shares(model, [at_rest(start, [0] * len(kind.low), goal=start)], range(1))
        yield f"{name}, first column frozen", _delays(model, attempts, seeds, (0,))
    for name in sorted(NINE):  # These have no noise. The finger's and the hopper's touch columns mostly rest.
        model = rhoplan.load(name)
        yield name, shares(model, [partial(_episode, make_env(f"dmc:{name}"))], seeds)
    hanging = at_rest([0, -1, 0, 0, 0], [0])
    yield "cartpole-swingup, at rest", shares(rhoplan.load("cartpole-swingup"), [hanging], range(1))


def _delays(model: Local, episodes: list[Episode], seeds: range, columns: tuple[int, ...]) -> dict[str, Any]:
    found = [delay(model, episode, seed, column) for episode in episodes for seed in seeds for column in columns]
    caught = [each for each in found if each is not None]
    return {"runs": len(found), "caught": len(caught), "median": float(np.median(caught)), "worst": max(caught)}


def _flight(task: drone_tasks.Task, planner: Any, seed: int) -> object:
    return drone_tasks.fly(planner, "drone", task, seed)


def _attempt(name: str, kind: type[plant.Plant], task: plant.Task, planner: Any, seed: int) -> object:
    return plant.attempt(planner, name, kind, task, seed)


def _episode(env: Any, planner: Any, seed: int) -> object:
    return run_episode(planner, env, seed, max_decisions=ZOO_DECISIONS)


if __name__ == "__main__":
    parser = harness.command(__doc__)
    for each in PLANTS:
        parser.add_argument(f"--{each}", metavar="BUNDLE")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=20)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    folders = {name: folder for name in PLANTS if (folder := getattr(given, name))}
    for case, figures in measure(folders, range(given.first_seed, given.first_seed + given.seeds)):
        print(case, figures, flush=True)
        harness.store(given.results, "warnings", {case: figures}, beside=True)
