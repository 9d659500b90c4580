"""`auto` on a true plant, beside `full` and beside searches at the deepest exit. Run it from the top of a checkout.

python -m benchmarks.bench_auto drone drone             # The plant, and a zoo name or a bundle's folder.
python -m benchmarks.bench_auto rover models/rover --retime   # Keep the stored errors, and time the plans again.

It writes docs/results/auto-PLANT.json and its figure. Errors do not depend on the machine; times want a quiet core.
"""

import argparse
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from examples import drone_tasks, heater, rover
from examples.plant import attempt

from rhoplan.bundle.calibration import Planner, Row
from rhoplan.engine.local import Local
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.presets import full_planner
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan_training.checks.calibration.choose import margin
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.checks.calibration.trials import Trials, Venue, fields_of
from rhoplan_training.research.frontier.draw import plot, table
from rhoplan_training.research.frontier.measure import Frontier, Point

TIMED_PLANS = 40
EQUAL_TIME = 1.05  # A rival may take this much longer than `auto`.
DEEP_SEARCHES = ((16, 1), (32, 1))  # And `auto`'s, and `full`'s.


class Plant(NamedTuple):
    error: str
    run: Callable[..., float]  # From a planner, a seed and the controller's options to the error.


def _eight(planner: Local, seed: int, **options: Any) -> float:
    task = drone_tasks.TASKS["eight"]
    return 100 * drone_tasks.figures(task, drone_tasks.fly(planner, planner.name, task, seed, **options))["rms_error"]


def _circle(planner: Local, seed: int, **options: Any) -> float:
    """Half a lap."""
    task = replace(rover.TASKS["circle"], decisions=65)
    return 100 * attempt(planner, planner.name, rover.Rover, task, seed, **options)["rms_error"]


def _ramp(planner: Local, seed: int, **options: Any) -> float:
    """The start of the profile: a hold, and half of the climb."""
    task = replace(heater.TASKS["profile"], decisions=80)
    return attempt(planner, planner.name, heater.Heater, task, seed, **options)["rms_error"]


PLANTS = {
    "drone": Plant("RMS error on the figure of eight, cm", _eight),
    "rover": Plant("RMS error on the circle, cm", _circle),
    "heater": Plant("RMS error on the ramp, °C", _ramp),
}


class Listening(Local):
    """Keeps the requests of a closed loop."""

    def __init__(self, engine: WorldModelEngine) -> None:
        super().__init__(engine)
        self.bodies: list[dict[str, Any]] = []

    def _plan(self, body: dict[str, Any], timeout_s: float | None) -> dict[str, Any]:
        self.bodies.append(body)
        return super()._plan(body, timeout_s)


def arms(engine: WorldModelEngine) -> list[tuple[str, Planner]]:
    manifest = engine.bundle.manifest
    assert manifest.calibration is not None, "calibrate the model first"
    auto, shallowest, deepest = manifest.calibration.auto.planner, manifest.depths[0], manifest.depths[-1]
    size = {"candidates": auto.candidates, "iterations": auto.iterations}
    deep = [Planner(depth=deepest, candidates=count, iterations=rounds) for count, rounds in DEEP_SEARCHES]
    deep += [Planner(depth=deepest, **size), full_planner(manifest)]
    return [
        *(("deepest exit", planner) for planner in dict.fromkeys(deep)),
        ("shallowest exit", Planner(depth=shallowest, **size)),
        ("corrected", Planner(depth="corrected", corrected_depth=shallowest, **size)),
        ("auto", auto),
    ]


def costs(engine: WorldModelEngine, plant: Plant, planners: list[Planner]) -> dict[Planner, dict[str, Any]]:
    """Every planner answers the same requests of one closed loop, in turns. Times are medians of processor time."""
    plant.run(listener := Listening(engine), 0)
    times: dict[Planner, list[float]] = {planner: [] for planner in planners}
    found = {}
    for body in listener.bodies[-TIMED_PLANS:]:
        for planner, so_far in times.items():
            request, started = PlanRequest.parse({**body, **fields_of(planner)}), time.process_time()
            compute = engine.plan(request).compute
            so_far.append(1000 * (time.process_time() - started))
            shares = {depth: calls / compute.predictor_calls for depth, calls in compute.exits.items()}
            found[planner] = {"blocks": compute.blocks, "exit_shares": shares}
    return {planner: {**found[planner], "plan_ms": float(np.median(times[planner]))} for planner in times}


def verdict(frontier: Frontier, full: Planner) -> str:
    """The rival is the best on these very seeds, which favours it; or, if none is as quick as `auto`, the quickest."""
    auto, deep = frontier.points[-1], [each for each in frontier.points if each.family == "deepest exit"]
    allowed = max(EQUAL_TIME * auto.row.plan_ms, min(each.row.plan_ms for each in deep))
    rival = max((each for each in deep if each.row.plan_ms <= allowed), key=lambda each: each.row.mean_return)
    lines = []
    for name, other in (("full", next(each for each in deep if each.row.planner == full)), ("the rival", rival)):
        gap = np.subtract(other.returns, auto.returns)
        lines.append(
            f"auto against {name} ({other.row.label}): {auto.row.mean_return / other.row.mean_return:.3f}× the error, "
            f"a paired difference of {gap.mean():+.4f} ± {margin(gap, 0.975):.4f}, "
            f"in {auto.row.plan_ms / other.row.plan_ms:.2f}× the time"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plant", choices=PLANTS)
    parser.add_argument("model")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--retime", action="store_true")
    parser.add_argument("--docs", type=Path, default=Path("docs"))
    options = parser.parse_args()
    logging.getLogger("rhoplan_client").setLevel(logging.ERROR)
    plant, engine = PLANTS[options.plant], Trials(Venue(read_world_model(options.model), None)).engine
    results, full = options.docs / f"results/auto-{options.plant}.json", full_planner(engine.bundle.manifest)

    errors: dict[Planner | None, Any] = {}
    if options.retime:
        stored = Frontier.model_validate_json(results.read_bytes())
        if stored.version != engine.version:
            parser.error(f"the stored errors are of version {stored.version}, and the model is {engine.version}")
        errors = {each.row.planner: -np.array(each.returns) for each in stored.points}
    planners = list(dict.fromkeys(planner for _, planner in arms(engine)))
    for planner in planners:
        if planner not in errors:
            errors[planner] = np.array(
                [plant.run(Local(engine), n, **fields_of(planner)) for n in range(options.seeds)]
            )
            print(f"{planner.label}: {errors[planner].mean():.4f}", flush=True)
    spent = costs(engine, plant, planners)

    def point(family: str, planner: Planner) -> Point:
        own = errors[planner]
        figures = {"trials": len(own), "mean_return": -own.mean(), "error_ratio": own.mean() / errors[full].mean()}
        row = Row(label=planner.label, planner=planner, kept=None, kept_at_least=None, **figures, **spent[planner])
        return Point(family=family, row=row, returns=(-own).round(6).tolist())

    points = tuple(point(*arm) for arm in arms(engine))
    frontier = Frontier(model=options.plant, version=engine.version, points=points, error=plant.error)
    results.write_text(frontier.model_dump_json() + "\n")
    plot(frontier, options.docs / f"figures/auto-{options.plant}.png")
    print(table(frontier), verdict(frontier, full), sep="\n")


if __name__ == "__main__":
    main()
