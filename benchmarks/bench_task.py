"""What stating a task costs, and how well deadlines and adaptation hold.

    python -m benchmarks.bench_task [terms linear deadlines changes]

The first three need a quiet core. The last is a closed loop on evaluation seeds, and does not.
"""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from examples.drone_tasks import TASKS, figures, fly

import rhoplan
from benchmarks import harness
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine

GOAL = {"goal": {"x": 2.0, "z": 2.0}}
STATED = {
    "costs": {"effort": "0.1 * change[0]**2", "tilt": "0.2 * pitch**2", "stop": "final * (vx**2 + vz**2)"},
    "constraints": {"speed": "abs(vx) <= 1", "mast": "hypot(x - mx, z - mz) >= 0.6"},
    "parameters": {"mx": 0.5, "mz": 2.1},
}
LONG = "+".join(["abs(x)**z"] * 49)


def engine_of(model: str) -> WorldModelEngine:
    return rhoplan.load(model)._catalog.world_model(None)


def times(
    engine: WorldModelEngine, requests: Mapping[Any, dict[str, Any]], rounds: int, pick: Any = np.median
) -> dict[Any, float]:
    """Milliseconds, parsing included. The requests take turns."""
    taken: dict[Any, list[float]] = {name: [] for name in requests}
    for seed in range(rounds):
        for name, fields in requests.items():
            body = json.dumps({"observation": engine.info().example_observation, "seed": seed, **fields})
            started = time.perf_counter()
            engine.plan(PlanRequest.parse(body), started)
            taken[name].append(1000 * (time.perf_counter() - started))
    return {name: float(pick(values)) for name, values in taken.items()}


def terms(drone: str) -> dict[str, Any]:
    presets = ("full", "auto")
    requests = {
        (preset, more): {"preset": preset, **GOAL, **(STATED if more else {})} for preset in presets for more in (0, 1)
    }
    ms = times(engine_of(drone), requests, 100)
    return {preset: {"goal_ms": ms[preset, 0], "ratio": ms[preset, 1] / ms[preset, 0]} for preset in presets}


def linear(_: str) -> dict[str, Any]:
    """Microseconds a candidate."""
    shape = {"preset": "full", "depth": 2, "horizon": 1, "iterations": 1}
    ms = times(
        engine_of("cartpole-swingup"), {count: {**shape, "candidates": count} for count in (2500, 25_000, 250_000)}, 3
    )
    return {count: 1000 * each / count for count, each in ms.items()}


def deadlines(drone: str) -> dict[str, Any]:
    """The most milliseconds by which each of the largest allowed requests overran, in five tries at each deadline."""
    wide, long = (
        {"candidates": 250_000, "horizon": 1, "iterations": 1},
        {"candidates": 1249, "horizon": 200, "iterations": 1},
    )
    wordy = {"costs": {str(index): f"{index}+{LONG}" for index in range(32)}}
    cases = {
        "walker-walk": {
            "wide": wide,
            "long": long,
            "many iterations": {"candidates": 12, "horizon": 200, "iterations": 100, "depth": "routed"},
            "pending": {"pending_actions": [[0] * 6] * 200, "horizon": 200},
        },
        "humanoid-walk": {"long, to a goal": {**long, "goal": [0] * 67, "predict": True, "depth": "corrected"}},
        drone: {
            "wide, no prior": wide | GOAL | {"smoothing": 0.05},  # Or it would look further than its horizon.
            "long reference": {**long, "reference": [{"x": 1, "z": 2}] * 200, "predict": True},
            "32 long costs": wordy,
            "32 long costs, long": wordy | long,
        },
    }
    found = {}
    for model, requests in cases.items():
        timed = {
            (name, ms): {"preset": "full", **fields, "deadline_ms": ms}
            for name, fields in requests.items()
            for ms in (5, 50)
        }
        taken = times(engine_of(model), timed, 5, max)
        found |= {name: max(taken[name, ms] - ms for ms in (5, 50)) for name in requests}
    return found


def changes(drone: str) -> dict[str, Any]:
    """The Point task with `auto`, on 10 seeds."""
    model, found = rhoplan.load(drone), {}
    for name, change in {"unchanged": {}, "payload": {"mass": 1.4}, "wind": {"wind": 3.0}}.items():
        task = replace(TASKS["point"], **change)
        for adapt in (False, True):
            flights = [fly(model, model.name, task, seed, adapt=adapt) for seed in range(10)]
            errors = [100 * figures(task, flight)["final_error"] for flight in flights]
            surprise = np.median([plan.surprise for flight in flights for plan in flight.plans[1:]])
            found[name + ", adapt" * adapt] = {
                "mean_cm": np.mean(errors),
                "worst_cm": max(errors),
                "surprise": surprise,
            }
    return found


if __name__ == "__main__":
    parts = {each.__name__: each for each in (terms, linear, deadlines, changes)}
    parser = harness.command(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--drone", default="drone", help="A zoo name or a bundle's folder.")
    arguments = parser.parse_args()
    harness.one_core()
    for part in arguments.parts:
        result = parts[part](arguments.drone)
        print(part, json.dumps(result, indent=1), flush=True)
        harness.store(arguments.results, "task", {part: result}, beside=True)
