"""Closed-loop results of models built from logs, over HTTP, on evaluation seeds. docs/results.md quotes them.

    python -m benchmarks.bench_logged drone models/drone
    python -m benchmarks.bench_logged rover models/rover      # Or heater. The true plant is run beside it.
    python -m benchmarks.bench_logged pendulum models/pendulum --seeds 50

Each figure is given for every seed. It exits with an error if any breaks its bar.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from examples import drone_tasks, heater, rover
from examples.plant import Plant, attempt

from benchmarks import harness
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.server.child import child_server
from rhoplan_client import Client
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env

PLANTS = {"rover": (rover.Rover, rover.TASKS), "heater": (heater.Heater, heater.TASKS)}
DRONE_BARS = {
    "point": {"final_error": 0.06},
    "far": {"final_error": 0.06},
    "eight": {"rms_error": 0.05},
    "mast": {"final_error": 0.06, "into_mast": 0.05},
    "slow": {"final_error": 0.06, "fastest_vx": 1.1},
}
PENDULUM_BAR = -200

Results = dict[str, dict[str, Any]]


def by_figure(run: Callable[[int], Mapping[str, float]], seeds: range, bars: Mapping[str, float]) -> dict[str, Any]:
    found = [run(seed) for seed in seeds]
    figures = {name: [round(each[name], 5) for each in found] for name in found[0]}
    return {**figures, "bars": dict(bars), "met": all(max(figures[name]) <= most for name, most in bars.items())}


def drone(client: Client, seeds: range, fields: dict[str, Any]) -> Results:
    def flown(task: drone_tasks.Task, seed: int) -> dict[str, float]:
        found = drone_tasks.figures(task, drone_tasks.fly(client, "learned", task, seed, **fields))
        return found | (
            {"into_mast": drone_tasks.MAST_RADIUS - found["nearest_mast"]} if task.fields.get("parameters") else {}
        )

    return {
        name: by_figure(lambda seed, name=name: flown(drone_tasks.TASKS[name], seed), seeds, bars)
        for name, bars in DRONE_BARS.items()
    }


def plant(client: Client, name: str, seeds: range, fields: dict[str, Any]) -> Results:
    """The true plant gets the same search and the same noisy sensors, and also its hidden state, exactly."""
    kind, tasks = PLANTS[name]
    size = len(kind.noise)
    used = client.plan([0.0] * size, model="learned", goal=[0.0] * size, **fields).settings
    same = {"candidates": used.candidates, "iterations": used.iterations}
    results = {}
    for title, task in tasks.items():
        for model, options, bars in (("learned", fields, task.bars), ("true", same, {})):
            run = lambda seed: attempt(client, model, kind, task, seed, **options)  # noqa: B023, E731
            results[f"{title}, {model}"] = by_figure(run, seeds, bars)
    return results


def pendulum(client: Client, seeds: range, fields: dict[str, Any]) -> Results:
    env, results = make_env("gym:Pendulum-v1"), {}
    for title, task in (("by reward", {}), ("by goal", {"goal": [1, 0, 0]})):
        runs = [run_episode(client, env, seed, model="learned", **task, **fields) for seed in seeds]
        returns = [round(float(run.trajectory.rewards.sum()), 1) for run in runs]
        results[title] = {"return": returns, "met": bool(np.mean(returns) >= PENDULUM_BAR)}
    return results


def import_truth(kind: type[Plant], models: Path) -> None:
    """The plant's own equations as the bundle `true`, with the horizon, charges and goal units of `learned`."""

    class Dynamics(torch.nn.Module):
        def forward(self, observations: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
            return torch.stack(kind.advance(observations.unbind(1), actions.unbind(1), torch), dim=1)

    columns, graph = [*kind.noise, *kind.hidden], models / "true.onnx"
    examples, names = (torch.zeros(2, len(columns)), torch.zeros(2, len(kind.actions))), ["observations", "actions"]
    axes = {name: {0: "rows"} for name in names}
    torch.onnx.export(Dynamics(), examples, graph, input_names=names, dynamic_axes=axes, dynamo=False)
    options = {"observation": columns, "action": kind.actions, "angle": kind.angles, "period": [kind.dt]}
    options |= {"action-low": kind.low, "action-high": kind.high, "out": [models / "true"]}
    flags = [f"--{name}={','.join(map(str, values))}" for name, values in options.items() if values]
    subprocess.run([sys.executable, "-m", "rhoplan_training", "import", graph, *flags], check=True, stdout=sys.stderr)
    true, learned, seen = read_bundle(models / "true"), read_bundle(models / "learned").manifest, len(kind.noise)
    units = (*learned.goal_units[:seen], *[1.0] * len(kind.hidden), *learned.goal_units[seen:])
    alike = {"search": learned.search.model_copy(update={"caution": 0}), "goal_units": units}
    write_bundle(models / "true", seal("true", true.manifest.model_copy(update=alike), true.files))


def main() -> None:
    parser = harness.command(__doc__)
    parser.add_argument("robot", choices=["drone", "pendulum", *PLANTS])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0, help="From 4,000,000 when tuning.")
    parser.add_argument("--fields", type=json.loads, default={}, help="Of every request, as JSON.")
    parser.add_argument("--name", help="In the results file's name, in place of the robot's.")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(given.bundle, Path(folder, "learned"))
        if given.robot in PLANTS:
            import_truth(PLANTS[given.robot][0], Path(folder))
        with (
            child_server(Path(folder), ["--no-zoo", "--workers", "1"]) as server,
            Client(server.url, timeout_s=60) as client,
        ):
            if given.robot in PLANTS:
                results = plant(client, given.robot, seeds, given.fields)
            else:
                results = {"drone": drone, "pendulum": pendulum}[given.robot](client, seeds, given.fields)
    for title, found in results.items():
        figures = {name: values for name, values in found.items() if isinstance(values, list)}
        shown = (f"{name} {np.mean(each):.4g} ({min(each):.4g} to {max(each):.4g})" for name, each in figures.items())
        print(f"{title}: {'; '.join(shown)}{'' if found['met'] else ': MISSED'}")
    about = {"version": read_bundle(given.bundle).version, "fields": given.fields, "first_seed": seeds[0]}
    harness.store(given.results, f"logged-{given.name or given.robot}", {**about, "tasks": results})
    sys.exit(None if all(found["met"] for found in results.values()) else "a bar was missed")


if __name__ == "__main__":
    main()
