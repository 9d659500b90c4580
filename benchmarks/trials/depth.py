"""What depth saves: `auto` beside the same search at the deepest exit, in turns. Run it on a quiet machine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.bench_auto import planners
from benchmarks.timing import Timed
from benchmarks.trials import arm, processes, quadrotor
from benchmarks.trials.bench import Bench, Figures, Tally, rms
from rhoplan.engine.local import Local

_SEEDS, _MOST_STEPS = 30, 300
_HALF_A_LAP = quadrotor.Flight(4, circles=True)


def depth(bench: Bench) -> Figures:
    """On plants that are served a network, and whose `auto` is not at its deepest exit."""
    found = {
        "quadrotor": _paired(
            bench,
            quadrotor.model_of(bench)[0],
            lambda timed, seed: quadrotor.fly(bench, timed, _HALF_A_LAP, seed, Tally(), {})["error"],
        ),
        "arm": _paired(bench, arm.model_of(bench)[0], lambda timed, seed: arm.reach(timed, seed, Tally(), {})["error"]),
    }
    return {"plants": found | {plant: _process(bench, plant) for plant in ("cstr", "four_tank")}}


def _process(bench: Bench, plant: str) -> list[Figures]:
    model, _, about = processes.model_of(bench, plant, plant, {}, {})
    steps = min(_MOST_STEPS, about["steps"])
    return _paired(
        bench, model, lambda timed, seed: rms(processes.episode(bench, plant, timed, seed, steps, Tally())[1])
    )


def _paired(bench: Bench, model: Local, error: Callable[[Any, int], float]) -> list[Figures]:
    pair = [planner for _, planner in planners(model._catalog.world_model(None).dynamics().manifest, {})[:2]]
    found: list[Figures] = [{"label": planner.label, "error": [], "ms": []} for planner in pair]
    for seed in bench.seeds(_SEEDS):
        for planner, own in zip(pair, found, strict=True):
            timed = Timed(model, **planner.model_dump(exclude_none=True))
            own["error"].append(error(timed, seed))
            own["ms"].append(float(np.median(timed.ms)))
    return found
