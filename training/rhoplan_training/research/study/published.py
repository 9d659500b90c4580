"""The paper's tasks, labels and values of ρ, and how far a study is from them."""

import math
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

from rhoplan.diagnosis.regime import HELPS, NEUTRAL, Regime
from rhoplan_training.research.study.config import Arm
from rhoplan_training.research.study.gates import Findings, Measure, rho

CARTPOLE, ACROBOT, REACHER, FINGER = "cartpole-swingup", "acrobot-swingup", "reacher-easy", "finger-spin"
HOPPER, WALKER, CHEETAH = "hopper-hop", "walker-walk", "cheetah-run"
QUADRUPED, HUMANOID = "quadruped-walk", "humanoid-walk"
NINE = CARTPOLE, ACROBOT, REACHER, FINGER, HOPPER, WALKER, CHEETAH, QUADRUPED, HUMANOID
SCREENED = CARTPOLE, CHEETAH  # A reading is chosen on these alone,
SEVEN = tuple(task for task in NINE if task not in SCREENED)  # and tested on these.

REGIMES: dict[str, Regime] = dict.fromkeys(NINE, "intrinsic")
REGIMES |= {CHEETAH: "inversion", QUADRUPED: "inversion", HUMANOID: "flat"}


class Cell(NamedTuple):
    task: str
    k: int
    arm: Arm = "standard"

    def mean(self, found: Findings, measure: Measure = rho) -> float | None:
        return found.mean(self.task, measure, self.k, self.arm)


# The least and the most that the paper's prose allows. Where it gives only a label, that is a bound.
RHO: dict[Cell, tuple[float, float]] = {
    Cell(CARTPOLE, 1): (2.15, 2.15),
    Cell(CHEETAH, 1): (0, NEUTRAL),
    Cell(CHEETAH, 4): (0.85, 0.85),
    Cell(CHEETAH, 4, "first_step_only"): (1.18, 1.18),
    Cell(ACROBOT, 1): (3.34, 3.34),
    Cell(ACROBOT, 4): (7.46, 7.46),
    Cell(REACHER, 1): (HELPS, math.inf),
    Cell(FINGER, 1): (4.74, 4.74),
    Cell(FINGER, 4): (1.49, 1.49),
    Cell(HOPPER, 1): (1.48, 1.48),
    Cell(HOPPER, 4): (1.27, 1.27),
    Cell(WALKER, 1): (1.67, 1.67),
    Cell(QUADRUPED, 1): (0, NEUTRAL),
    Cell(QUADRUPED, 4): (0.89, 0.89),  # Its ablation gives 0.84, which is 0.05 lower.
    Cell(HUMANOID, 1): (0, NEUTRAL),
    Cell(HUMANOID, 4): (0.96, 0.96),
}


def distance(found: Findings, tasks: Collection[str]) -> float | None:
    """The root mean square of log(our mean ρ / the paper's), over all its figures for those tasks.

    It is None unless each of them has a healthy model of ours.
    """
    misses = []
    for cell, (least, most) in RHO.items():
        if cell.task in tasks:
            if not (ours := cell.mean(found)):
                return None
            misses.append(math.log(ours / min(max(ours, least), most)))
    return math.sqrt(fmean(miss**2 for miss in misses))


def agreeing(found: Findings, tasks: Collection[str]) -> list[str]:
    """Those that get the paper's label."""
    return [task for task in tasks if found.label(task) == REGIMES[task]]
