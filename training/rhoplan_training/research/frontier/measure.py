"""Every plain alternative, on the same evaluation seeds."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from rhoplan.bundle.calibration import Planner, Row
from rhoplan.bundle.record import Record
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.presets import DEEP_STEPS, full_planner
from rhoplan.errors import RhoplanError
from rhoplan_training.checks.calibration.choose import margin
from rhoplan_training.checks.calibration.ladder import LEAST_TO_CASCADE, is_guided
from rhoplan_training.checks.calibration.runner import Runner, runner
from rhoplan_training.checks.calibration.scoreboard import BASELINES, Scoreboard
from rhoplan_training.checks.calibration.timing import plan_times
from rhoplan_training.checks.calibration.trials import Arm, Course, Outcome, Trials, Venue
from rhoplan_training.research.frontier.controls import OracleTrials, RandomTrials

Size = tuple[int, int]  # Candidates and iterations.

_GUIDED, _UNGUIDED = ((8, 1), (32, 3), (128, 3)), ((32, 1), (64, 2), (128, 3))
_CONTROLS = {"random router": RandomTrials, "oracle": OracleTrials}
_TIMED_PLANS = 41


class Point(Record):
    family: str
    row: Row
    returns: tuple[float, ...]

    @property
    def margin(self) -> float:
        """Half the width of the mean's 95% interval."""
        return margin(np.array(self.returns), 0.975)


class Frontier(Record):
    format_version: Literal[1, 2] = 2  # Format 1 has no times.
    model: str
    version: str
    points: tuple[Point, ...]
    error: str | None = None  # If the returns are minus an error: what that is, with its unit.
    decisions: int | None = None  # Where episodes were cut short.


def families(manifest: WorldModelManifest, searches: Sequence[Size], brief: bool) -> dict[str, list[Planner]]:
    """Each strategy at each size of search, and `full` and `auto`."""
    calibration, depths, guided = manifest.calibration, manifest.depths, is_guided(manifest)
    assert calibration is not None
    strategies = {"deepest exit": full_planner(manifest)}
    if len(depths) > 1:
        strategies["shallowest exit"] = Planner(depth=depths[0])
        strategies["corrected"] = Planner(depth="corrected", corrected_depth=depths[0])
    if len(depths) > 1 and manifest.search.horizon > DEEP_STEPS:
        strategies["tapered"] = Planner(depth="tapered", deep_steps=DEEP_STEPS, tapered_depth=depths[0])
    if len(depths) > 1 and guided:
        strategies["cascade"] = Planner(depth="cascade", cascade_depth=depths[0])
    if calibration.router.planner.threshold:
        strategies["router"] = calibration.router.planner
    found = {
        family: [
            strategy.model_copy(update={"candidates": candidates, "iterations": iterations})
            for candidates, iterations in searches or (_GUIDED if guided else _UNGUIDED)
            if family != "cascade" or candidates >= LEAST_TO_CASCADE
        ]
        for family, strategy in strategies.items()
    }
    found["deepest exit"] = list(dict.fromkeys([*found["deepest exit"], full_planner(manifest)]))
    middle = [] if brief else [Planner(depth=depth) for depth in depths[1:-1]]
    return found | {"middle exits": middle, "auto": [calibration.auto.planner]}


def measure(
    bundle: Bundle[WorldModelManifest],
    episodes: int,
    workers: int | None,
    folder: Path,
    searches: Sequence[Size] = (),
    brief: bool = False,
    decisions: int | None = None,
) -> Frontier:
    """On seeds 0 to `episodes` − 1, where calibration's first table was measured. Nothing is chosen from the result."""
    manifest, calibration = bundle.manifest, bundle.manifest.calibration
    if calibration is None:
        raise RhoplanError(f"{bundle.name} is not calibrated: run `rhoplan-train calibrate`")
    venue, full = Venue(bundle, calibration.env, decisions), full_planner(manifest)
    course = Course(stated=not venue.env and ("reward" not in manifest.heads or manifest.goal is not None))
    baselines: list[Arm] = [*BASELINES, "prior"] if is_guided(manifest) else [*BASELINES]
    arms: dict[str, Sequence[Arm]] = {"baseline": baselines, **families(manifest, searches, brief)}

    def point(family: str, arm: Arm, run: Runner) -> Point:
        board = Scoreboard(run, course, 0, full, episodes)
        return Point(family=family, row=board.row(arm, episodes), returns=board.returns(arm, episodes).tolist())

    with runner(venue, workers, folder) as plain:
        points = [point(family, arm, plain) for family, each in arms.items() for arm in each]
        routers = [each.row for each in points if each.family == "router"]
        for family, trials in _CONTROLS.items() if routers and not brief and manifest.dynamics == "latent" else ():
            routed, shares = routers[-1].planner, routers[-1].exit_shares
            assert routed is not None
            with runner(venue, workers, folder / family, partial(trials, shares=shares)) as control:

                def run(arm: Arm, seeds: range, course: Course, control: Runner = control) -> list[Outcome]:
                    return (control if arm == routers[-1].planner else plain)(arm, seeds, course)

                points.append(point(family, routed, run))
    for spent in (*(folder / family for family in _CONTROLS), folder):
        with suppress(OSError):
            spent.rmdir()
    error = "mean error inside the model, in goal units" if course.stated else None
    return Frontier(model=bundle.name, version=bundle.version, points=tuple(points), error=error, decisions=decisions)


def timed(frontier: Frontier, bundle: Bundle[WorldModelManifest]) -> Frontier:
    """With each planner's median time. The control routers get none: they do work that they are not charged for."""
    if frontier.version != bundle.version:
        raise RhoplanError(f"the stored frontier is of version {frontier.version}, and the model is {bundle.version}")
    served = [None if each.family in _CONTROLS else each.row.planner for each in frontier.points]
    times = plan_times(Trials(Venue(bundle, None)), filter(None, served), rounds=_TIMED_PLANS)
    rows = [
        each.row.model_copy(update={"plan_ms": float(np.median(times[planner])) if planner else 0.0})
        for each, planner in zip(frontier.points, served, strict=True)
    ]
    points = [each.model_copy(update={"row": row}) for each, row in zip(frontier.points, rows, strict=True)]
    return frontier.model_copy(update={"format_version": 2, "points": tuple(points)})
