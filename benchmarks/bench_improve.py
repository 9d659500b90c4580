"""What `rhoplan-train improve` adds, in closed loop on evaluation seeds. Run it from the top of a checkout.

    python -m benchmarks.bench_improve payload --work FOLDER
    python -m benchmarks.bench_improve pendulum --work FOLDER
    python -m benchmarks.bench_improve rounds --model hopper-hop --work FOLDER

Each part replaces its own entry in docs/results/improve.json.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from examples.drone_tasks import TASKS, figures, fly

import rhoplan
from benchmarks import harness
from rhoplan.bundle.calibration import Planner
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env
from rhoplan_training.checks.calibration.command import read_world_model

MASS, RECORDED_S, RECORDING_SEED = 1.4, 120, 10_000_000

RANDOM_EPISODES = """
dynamics = "{dynamics}"
twin = false
collect = {{ policy = "random", decisions = 4000 }}
fit = {{ steps = 1500 }}
calibrate = {{ enabled = false }}
"""
SMALL = Planner(depth=4, candidates=32, iterations=2)  # For a model with no calibration.


def train(*arguments: object) -> tuple[dict[str, Any], float]:
    """What the command printed, and the processor time of its whole process."""
    before = os.times()
    command = [sys.executable, "-m", "rhoplan_training", *map(str, arguments), "--json"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    return json.loads(printed), round(sum(os.times()[2:4]) - sum(before[2:4]), 1)


def payload(model: str, work: Path, seeds: int) -> dict[str, Any]:
    """Two minutes of hovering, which show the least that a recording can. Then other tasks, without `adapt`."""
    old, recorded = rhoplan.load(model), work / "hovering"
    if not recorded.exists():
        fly(old, old.name, replace(TASKS["hover"], seconds=RECORDED_S, mass=MASS), RECORDING_SEED, record=recorded)
    result, cpu_s = train("improve", model, recorded, "--out", work / "loaded")
    flown: dict[str, Any] = {}
    for arm, planner in {"before": old, "after": rhoplan.load(work / "loaded")}.items():
        for name, figure in (("point", "final_error"), ("eight", "rms_error")):
            task = replace(TASKS[name], mass=MASS)
            flights = [fly(planner, planner.name, task, seed, adapt=False) for seed in range(seeds)]
            surprises = [plan.surprise for flight in flights for plan in flight.plans if plan.surprise is not None]
            errors = [round(figures(task, flight)[figure], 4) for flight in flights]
            flown[f"{name}, {arm}"] = {figure: errors, "median_surprise": round(float(np.median(surprises)), 2)}
    return {"from": old.models()[0].version, "cpu_s": cpu_s, **flown, **_said(result)}


def pendulum(dynamics: str, work: Path, seeds: int, rounds: int) -> dict[str, Any]:
    first, recipe = work / f"pendulum-{dynamics}", work / "random.toml"
    if not first.exists():
        recipe.write_text(RANDOM_EPISODES.format(dynamics=dynamics))
        train("build", "gym:Pendulum-v1", "--recipe", recipe, "--out", first)
    return {"random_decisions": 4000, **in_rounds(str(first), work, seeds, rounds, 1000)}


def in_rounds(model: str, work: Path, seeds: int, rounds: int, decisions: int) -> dict[str, Any]:
    """Both models plan as the first one's `auto` does, so that only the networks differ."""
    old = read_world_model(model)
    assert old.manifest.env
    new, planner = (
        work / f"{old.name}-improved",
        old.manifest.calibration.auto.planner if old.manifest.calibration else SMALL,
    )
    options = ["--rounds", rounds, "--decisions", decisions, "--planner", planner.model_dump_json(), "--out", new]
    result, cpu_s = train("improve", model, old.manifest.env, *options)
    env, fields, earned = make_env(old.manifest.env), planner.model_dump(exclude_none=True), {}
    for arm, folder in {"before": model, **({"after": new} if result["written"] else {})}.items():
        loaded = rhoplan.load(folder)
        runs = [run_episode(loaded, env, seed, preset="full", **fields) for seed in range(seeds)]
        earned[arm] = [round(run.total_return, 1) for run in runs]
    return {"from": old.version, "planner": planner.label, "rounds": rounds, "cpu_s": cpu_s, **earned, **_said(result)}


def _said(result: dict[str, Any]) -> dict[str, Any]:
    return {"said": {key: result[key] for key in ("written", "changed", "new_heldout", "old_heldout", "returns")}}


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("part", choices=["payload", "pendulum", "rounds"])
    parser.add_argument("--work", type=Path, required=True, help="For recordings and bundles, which it reuses.")
    parser.add_argument("--model", default="drone", help="A zoo name or a bundle's folder.")
    parser.add_argument("--dynamics", choices=["state", "latent"], default="state", help="Of the pendulum's model.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--decisions", type=int, default=2500, help="In each round, for `rounds`.")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    if given.part == "payload":
        key, found = "payload", payload(given.model, given.work, given.seeds)
    elif given.part == "pendulum":
        key, found = f"pendulum, {given.dynamics}", pendulum(given.dynamics, given.work, given.seeds, given.rounds)
    else:
        key, found = (
            Path(given.model).name,
            in_rounds(given.model, given.work, given.seeds, given.rounds, given.decisions),
        )
    harness.store(given.results, "improve", {key: found}, beside=True)
