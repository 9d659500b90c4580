"""A study with factors: what each one does to ρ, and which reading comes nearest to the paper."""

import math
from statistics import fmean

from rhoplan_training.research.study.gates import Findings
from rhoplan_training.research.study.published import SCREENED, Cell, distance
from rhoplan_training.research.study.records import Results

Reading = tuple[str, ...]  # The factors that are on.


def by_reading(results: Results) -> dict[Reading, Findings]:
    readings = dict.fromkeys(run.reading for run in results.runs if run.reading is not None)
    return {
        each: Findings(Results(name=results.name, runs=tuple(run for run in results.runs if run.reading == each)))
        for each in readings
    }


def cells(results: Results) -> list[Cell]:
    return list(dict.fromkeys(Cell(run.task, run.k, run.arm) for run in results.runs))


def effect(results: Results, cell: Cell, *factors: str) -> float | None:
    """What turning a factor on multiplies ρ by: the geometric mean with it, over that without.

    For two factors it is their interaction: the readings where both or neither are on, over the rest. Unhealthy and
    unfinished runs are left out, and then the other factors no longer cancel exactly.
    """
    logs: dict[bool, list[float]] = {False: [], True: []}
    for reading, found in by_reading(results).items():
        if rho := cell.mean(found):
            logs[sum(factor not in reading for factor in factors) % 2 == 0].append(math.log(rho))
    return math.exp(fmean(logs[True]) - fmean(logs[False])) if all(logs.values()) else None


def ranked(results: Results) -> dict[Reading, float | None]:
    """Each reading's distance from the paper on the screened tasks, nearest first. The first is the one chosen."""
    distances = {reading: distance(found, SCREENED) for reading, found in by_reading(results).items()}
    return dict(sorted(distances.items(), key=lambda each: math.inf if each[1] is None else each[1]))
