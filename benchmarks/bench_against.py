"""A controller's whole `act` on the zoo's drone with `auto`, in this checkout and in another.

    git worktree add ../old 8533748
    python -m benchmarks.bench_against ../old

Each checkout has its own service, client and zoo. They fly each seed in turn. The servers share the one core too.
"""

import json
import logging
import os
from contextlib import ExitStack
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from examples.drone_tasks import MAST_RADIUS, TASKS, Task, figures, fly

import rhoplan
from benchmarks import harness
from benchmarks.timing import Timed, time_ratio
from benchmarks.workers import worker
from rhoplan.server.child import child_server
from rhoplan_client import Client
from rhoplan_training.support.markdown import table

SPEED = 1.5  # m/s
_MAST = TASKS["mast"]
_LIMITS = {"constraints": {**_MAST.fields["constraints"], "speed": f"abs(vx) <= {SPEED}"}}
FLIGHTS = {"eight": TASKS["eight"], "mast and speed limit": Task(_MAST.start, _MAST.goal, _MAST.fields | _LIMITS)}
WAYS = "in process", "over HTTP"

_servers = ExitStack()  # A child server stops with its parent.
logging.disable(logging.WARNING)  # In the workers too, where writing one would be timed.


@cache
def _planner(way: str) -> Any:
    if way == "in process":
        return rhoplan.load("drone")
    return Client(_servers.enter_context(child_server(args=["--workers", "1"], env={"RHOPLAN_API_KEY": ""})).url)


def flight(checkout: str, name: str, way: str, seed: int, fields: dict[str, Any]) -> dict[str, float]:
    assert Path(rhoplan.__file__).is_relative_to(checkout), f"rhoplan came from {rhoplan.__file__}"
    planner, task = Timed(_planner(way), **fields), FLIGHTS[name]
    flown = fly(planner, "drone", task, seed)
    found, times = figures(task, flown), {"median_ms": np.median(planner.ms), "mean_ms": np.mean(planner.ms)}
    if task.goal is None:
        return {**times, "RMS error, cm": 100 * found["rms_error"]}
    return {
        **times,
        "Mean distance, cm": 100 * np.linalg.norm(flown.states[:, :2] - task.goal, axis=1).mean(),
        "Final distance, cm": 100 * found["final_error"],
        "Worst overstep of the mast, cm": 100 * max(0, MAST_RADIUS - found["nearest_mast"]),
        "Worst overstep of the speed, cm/s": 100 * max(0, found["fastest_vx"] - SPEED),
    }


def measure(old: Path, seeds: int, fields: dict[str, Any]) -> dict[str, Any]:
    """By task, way, side and figure, a value for each seed."""
    found: dict[str, Any] = {name: {way: {"old": {}, "new": {}} for way in WAYS} for name in FLIGHTS}
    with ExitStack() as stack:
        sides = {}
        for side, checkout, own in (("old", old, {}), ("new", harness.ROOT, fields)):
            parts = [checkout / "service", checkout / "clients", checkout / "model_zoo", harness.ROOT / "training"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, parts))}
            sides[side] = stack.enter_context(worker(__spec__.name, "flight", environment)), str(checkout), own
        for seed, name, way, side in product(range(seeds), FLIGHTS, WAYS, sides):
            call, checkout, own = sides[side]
            for figure, value in call(checkout, name, way, seed, own).items():
                found[name][way][side].setdefault(figure, []).append(value)
    return found


def summary(tasks: dict[str, Any]) -> str:
    rows = []
    for name, ways in tasks.items():
        for (way, sides), kind in product(ways.items(), ("median", "mean")):
            old, new = (side[f"{kind}_ms"] for side in sides.values())
            cells = f"{np.median(old):.2f}", f"{np.median(new):.2f}", f"{time_ratio(new, old):.3f}"
            rows.append([name, f"A flight's {kind} `act` {way}, ms", *cells])
        sides = ways[WAYS[0]]
        for figure in (each for each in sides["old"] if not each.endswith("_ms")):
            old, new = ((np.max if figure.startswith("Worst") else np.mean)(side[figure]) for side in sides.values())
            rows.append([name, figure, f"{old:.3g}", f"{new:.3g}", f"{new / old:.3f}" if old else ""])
    return table(["Task", "Figure", "Old", "New", "New over old"], rows, words=2)


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--auto", type=json.loads, default={}, help="Fields for this checkout's requests, as JSON.")
    options = parser.parse_args()
    harness.one_core()
    tasks = measure(options.checkout.resolve(), options.seeds, options.auto)
    harness.store(options.results, "against", {"processor": harness.processor(), "auto": options.auto, "tasks": tasks})
    print(summary(tasks))
