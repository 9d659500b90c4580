"""What depth saves on a true plant: `auto` beside the same search at each exit, tapered and corrected, and `full`.

    python -m benchmarks.bench_auto drone drone             # The plant, and a zoo name or a bundle's folder.
    python -m benchmarks.bench_auto rover models/rover

The planners run each seed in turn. For a plant of your own, call `main` with a `Plant` for it.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from examples import drone_tasks, heater, rover
from examples.plant import attempt

import rhoplan
from benchmarks import harness
from benchmarks.timing import Timed, error_ratio, time_ratio
from rhoplan.bundle.calibration import Planner, Row
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.local import Local
from rhoplan.engine.presets import PRESETS, full_planner, overridden
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.research.frontier.draw import plot
from rhoplan_training.research.frontier.measure import Frontier, Point
from rhoplan_training.support.markdown import table

EQUAL_TIME = 1.05  # A plain exit may take this much longer than tapering.

Arm = dict[str, Any]  # A planner's `label` and `family`, and for each seed its `error`, `ms` and `blocks`.


class Plant(NamedTuple):
    error: str
    run: Callable[[Timed, int], float]  # From a planner and a seed to the error.


def _eight(planner: Timed, seed: int) -> float:
    task = drone_tasks.TASKS["eight"]
    return 100 * drone_tasks.figures(task, drone_tasks.fly(planner, planner.name, task, seed))["rms_error"]


def _circle(planner: Timed, seed: int) -> float:
    """Half a lap."""
    task = replace(rover.TASKS["circle"], decisions=65)
    return 100 * attempt(planner, planner.name, rover.Rover, task, seed)["rms_error"]


def _ramp(planner: Timed, seed: int) -> float:
    """The start of the profile: a hold, and half of the climb."""
    task = replace(heater.TASKS["profile"], decisions=80)
    return attempt(planner, planner.name, heater.Heater, task, seed)["rms_error"]


PLANTS = {
    "drone": Plant("RMS error on the figure of eight, cm", _eight),
    "rover": Plant("RMS error on the circle, cm", _circle),
    "heater": Plant("RMS error on the ramp, °C", _ramp),
}


def planners(manifest: WorldModelManifest, auto_fields: dict[str, Any]) -> list[tuple[str, Planner]]:
    """With their families. `auto` is first, its search at the deepest exit second, and `full` last."""
    auto, depths = overridden(PRESETS["auto"].planner(manifest, True), auto_fields, manifest), manifest.depths
    plain = {depths[-1]: "deepest exit", **dict.fromkeys(depths[-2:0:-1], "middle exits"), depths[0]: "shallowest exit"}
    families = {**plain, "tapered": "tapered", "corrected": "corrected"}
    alike = [(family, overridden(auto, {"depth": depth}, manifest)) for depth, family in families.items()]
    return [("auto", auto), *alike, ("full", full_planner(manifest))]


def in_turns(
    local: Local, arms: list[tuple[str, Planner]], run: Callable[[Timed, int], float], seeds: range
) -> list[Arm]:
    """A time is the median `act` of an episode, and `blocks` are its last plan's."""
    runs: dict[Planner, dict[str, list[float]]] = {each: {"error": [], "ms": [], "blocks": []} for _, each in arms}
    for seed in seeds:
        for planner, own in runs.items():
            timed = Timed(local, **planner.model_dump(exclude_none=True))
            own["error"].append(float(run(timed, seed)))
            own["ms"].append(np.median(timed.ms))
            own["blocks"].append(timed.latest.last_plan.compute.blocks)
    return [{"family": family, "label": each.label, **runs[each]} for family, each in arms]


def measure(plant: Plant, model: str, seeds: range, auto_fields: dict[str, Any]) -> dict[str, Any]:
    bundle = read_world_model(model)
    about = {"processor": harness.processor(), "version": bundle.version, "first_seed": seeds[0], "error": plant.error}
    return {**about, "arms": in_turns(rhoplan.load(model), planners(bundle.manifest, auto_fields), plant.run, seeds)}


def against_plain(tapered: Arm, arms: list[Arm]) -> list[str]:
    """The rival is the best on these very seeds, which favours it; or, if none is as quick, the quickest."""
    plain = [arm for arm in arms if "exit" in arm["family"]]
    times = [time_ratio(arm["ms"], tapered["ms"]) for arm in plain]
    quick = [arm for arm, time in zip(plain, times, strict=True) if time <= max(EQUAL_TIME, min(times))]
    rival = min(quick, key=lambda arm: np.mean(arm["error"]))
    ratio = error_ratio(tapered["error"], rival["error"])
    winner = "tapering" if ratio.high < 1 else "the plain exit" if ratio.low > 1 else "neither"
    return [rival["label"], f"{time_ratio(tapered['ms'], rival['ms']):.2f}", str(ratio), winner]


def summary(plants: Mapping[str, Any]) -> str:
    rows, duels = [], []
    for name, found in plants.items():
        arms, deepest = found["arms"], found["arms"][1]
        for arm in arms:
            preset = f"`{arm['family']}`: " * (arm["family"] in PRESETS)
            title = f"{name}: {found['error']}" * (arm is arms[0])
            figures = f"{np.mean(arm['error']):.3g}", f"{np.median(arm['ms']):.2f}"
            ratios = str(error_ratio(arm["error"], deepest["error"])), f"{time_ratio(arm['ms'], deepest['ms']):.2f}"
            rows.append([title, preset + arm["label"], *figures, *(("1", "1") if arm is deepest else ratios)])
        duels += [[name, *against_plain(arm, arms)] for arm in arms if arm["family"] == "tapered"]
    header = ["Plant", "Planner", "Error", "ms", "Error over the deepest exit's", "Time over it"]
    duel = ["Plant", "Best plain exit of equal time", "Tapering's time over it", "Its error over it", "Wins"]
    return f"{table(header, rows, words=2)}\n\n{table(duel, duels, words=2)}"


def draw(name: str, found: dict[str, Any], path: Path) -> None:
    points = []
    for arm in found["arms"]:
        returns = [-error for error in arm["error"]]
        spent = {"plan_ms": np.median(arm["ms"]), "blocks": np.median(arm["blocks"]), "exit_shares": {}}
        earned = {"trials": len(returns), "mean_return": np.mean(returns), "kept": None, "kept_at_least": None}
        row = Row(label=arm["label"], planner=None, **spent, **earned)
        points.append(Point(family=arm["family"].replace("full", "deepest exit"), row=row, returns=returns))
    plot(Frontier(model=name, version=found["version"], points=tuple(points), error=found["error"]), path)


def main(plants: Mapping[str, Plant] = PLANTS) -> None:
    parser = harness.command(__doc__)
    parser.add_argument("plant", choices=plants)
    parser.add_argument("model")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0, help="From 4,000,000 when tuning.")
    parser.add_argument("--auto", type=json.loads, default={}, help="Overrides of `auto`'s planner, as JSON.")
    options = parser.parse_args()
    harness.one_core()
    name, seeds = options.plant, range(options.first_seed, options.first_seed + options.seeds)
    found = measure(plants[name], options.model, seeds, options.auto)
    every = harness.stored(options.results, "auto").get("plants", {}) | {name: found}
    harness.publish(
        options.results, "auto", summary(harness.store(options.results, "auto", {"plants": every})["plants"])
    )
    figures = harness.ROOT / "docs/figures" if options.results.resolve() == harness.RESULTS else options.results
    draw(name, found, figures / f"auto-{name}.png")


if __name__ == "__main__":
    main()
