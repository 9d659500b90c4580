"""Every plain alternative, on the same evaluation seeds."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from rhoplan.bundle.calibration import Planner, Row
from rhoplan.bundle.interface import Record
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.presets import full_planner
from rhoplan.errors import RhoplanError
from rhoplan_training.calibration.choose import margin
from rhoplan_training.calibration.runner import Runner, runner
from rhoplan_training.calibration.table import Scoreboard
from rhoplan_training.calibration.trials import Arm, Outcome, Venue
from rhoplan_training.frontier.controls import OracleTrials, RandomTrials


class Point(Record):
    family: str
    row: Row
    returns: tuple[float, ...]

    @property
    def margin(self) -> float:
        """Half the width of the mean's 95% interval."""
        return margin(np.array(self.returns), 0.975)


class Frontier(Record):
    format_version: Literal[1] = 1
    model: str
    version: str
    points: tuple[Point, ...]


def measure(bundle: Bundle[WorldModelManifest], episodes: int, workers: int | None, folder: Path) -> Frontier:
    """On seeds 0 to `episodes` − 1. Nothing is chosen from the result."""
    manifest, calibration = bundle.manifest, bundle.manifest.calibration
    if calibration is None or calibration.env is None:
        raise RhoplanError(f"{bundle.name} has no closed-loop calibration: run `rhoplan-train calibrate` with --env")
    venue, full, routed = Venue(bundle, calibration.env), full_planner(manifest), calibration.router.planner
    families: dict[str, list[Arm]] = {
        "baseline": ["random", "prior"] if "prior" in manifest.heads else ["random"],
        "fixed depth": [Planner(depth=depth) for depth in manifest.depths],
        "smaller search": [full.model_copy(update={"candidates": count}) for count in (16, 32, 64)],
        "cascade": [Planner(depth="cascade", cascade_depth=depth) for depth in manifest.depths[:2]],
        "router": [routed],
        "auto": [calibration.auto.planner],
    }

    def point(family: str, arm: Arm, run: Runner) -> Point:
        board = Scoreboard(run, 0, full, episodes)
        return Point(family=family, row=board.row(arm, episodes), returns=board.returns(arm, episodes).tolist())

    with runner(venue, workers, folder) as plain:
        points = [point(family, arm, plain) for family, arms in families.items() for arm in arms]
        shares = next(each.row.exit_shares for each in points if each.family == "router")
        for family, trials in (("random router", RandomTrials), ("oracle", OracleTrials)):
            with runner(venue, workers, folder / family, partial(trials, shares=shares)) as control:

                def run(arm: Arm, seeds: range, control: Runner = control) -> list[Outcome]:
                    return (control if arm == routed else plain)(arm, seeds)

                points.append(point(family, routed, run))
    return Frontier(model=bundle.name, version=bundle.version, points=tuple(points))
