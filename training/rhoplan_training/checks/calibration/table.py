"""From trials to a bundle's calibration table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rhoplan.bundle.calibration import Calibration, Choice, Depth, Planner, Row
from rhoplan.bundle.check import Check
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.engine.presets import full_planner
from rhoplan.errors import RhoplanError
from rhoplan_client.envs import make_env
from rhoplan_training.checks.arrival import can_check, checked
from rhoplan_training.checks.calibration.anchor import choose_anchor
from rhoplan_training.checks.calibration.ladder import THRESHOLDS, is_guided, ladder
from rhoplan_training.checks.calibration.presets import AUTO_TARGET, ERROR_TARGET, ROUTER_TARGET, Chooser
from rhoplan_training.checks.calibration.runner import Runner, runner
from rhoplan_training.checks.calibration.scoreboard import BASELINES, Scoreboard
from rhoplan_training.checks.calibration.tasks import KINDS
from rhoplan_training.checks.calibration.timing import plan_times, predicted_s, quickest_first
from rhoplan_training.checks.calibration.trials import Arm, Course, Trials, Venue, anchored, label
from rhoplan_training.config import CalibrateConfig
from rhoplan_training.support import seeds

# Of dm_control's best return, which is 1 a step. A humanoid that falls a little later than at random does not walk.
_CONTROL_SHARE = 0.05
_WORTH_A_POOL_S = 0.25  # For a trial of `full`. Below it, starting workers takes longer than they save.
_FAULTS = {"random": "full is no better than random", "idle": "full is no better than doing nothing"}


def calibrated(
    bundle: Bundle[WorldModelManifest],
    config: CalibrateConfig,
    folder: Path,
    env: str | None = None,
    budget_ms: float | None = None,
) -> Bundle[WorldModelManifest]:
    """The bundle with a new table, and perhaps a new anchor.

    Its own task is run on `env` or its own simulator. Goals and references, and all with no simulator, are run inside
    the model. `folder` holds the trials so far, for a run that is killed.
    """
    manifest = bundle.manifest
    if HELDOUT_FILE not in bundle.files:
        raise RhoplanError(f"{bundle.name} has no episodes to draw trials from: import it again with --data")
    venue = Venue(bundle, env or manifest.env, config.decisions)
    if venue.env:
        make_env(venue.env).spec.check(venue.env, manifest.interface.observation_size, manifest.interface.action_size)
        if manifest.goal is None and "reward" not in manifest.heads:
            raise RhoplanError(f"{bundle.name} has no reward or default goal to pursue: build it with --goal")
    trials = Trials(venue)
    brief = not venue.env and venue.decisions() * predicted_s(trials, full_planner(manifest)) < _WORTH_A_POOL_S
    with runner(venue, config.workers or (1 if brief else None), folder) as run:
        anchor, notes = manifest.search.anchor, []
        if is_guided(manifest) and venue.env and not _anchor_given(manifest):
            anchor, note = choose_anchor(run, full_planner(manifest), config.episodes)
            notes.append(note)
        boards = _boards(venue, run, config, anchor)
        calibration = _calibrate(venue, trials, boards, budget_ms)
        check = None
        if can_check(manifest, config):
            calibration, check = _checked(calibration, bundle, config)
        checks = _checks(calibration, run, boards[0], config, full_planner(manifest))
    calibration = _finished(calibration, checks, [*notes, *_notes(venue, calibration)], trials)
    bundle = anchored(bundle, anchor)
    return seal(
        bundle.name, bundle.manifest.model_copy(update={"calibration": calibration, "check": check}), bundle.files
    )


def _checked(
    chosen: Calibration, bundle: Bundle[WorldModelManifest], config: CalibrateConfig
) -> tuple[Calibration, Check]:
    """Being as good as `full` for a few decisions is not enough. `auto` must also arrive, and stay."""
    auto, timed = chosen.auto, chosen.budget_ms is not None or not chosen.auto.qualified
    check, planner = checked(bundle, [auto.planner, *[full_planner(bundle.manifest)] * (not timed)], config.states)
    if planner != auto.planner:
        reason = f"{auto.planner.label} met the target, but did not arrive and stay"
        auto = auto.model_copy(update={"planner": planner, "qualified": False, "reason": reason})
    return chosen.model_copy(update={"auto": auto}), check


def _anchor_given(manifest: WorldModelManifest) -> bool:
    recipe = manifest.provenance.config.get("search")
    return isinstance(recipe, dict) and recipe.get("anchor") is not None


def _boards(venue: Venue, run: Runner, config: CalibrateConfig, anchor: float) -> list[Scoreboard]:
    """The model's own task, if it has a return; and drawn ones, unless a prior keeps `auto` from serving those."""
    manifest, courses = venue.bundle.manifest, {}
    if venue.env or ("reward" in manifest.heads and manifest.goal is None):
        courses[Course(anchor=anchor)] = config.episodes if venue.env else config.states
    if not courses or "prior" not in manifest.heads:
        courses[Course(stated=True)] = config.states
    return [Scoreboard(run, course, seeds.CHOOSING, full_planner(manifest), most) for course, most in courses.items()]


def _calibrate(venue: Venue, trials: Trials, boards: Sequence[Scoreboard], budget_ms: float | None) -> Calibration:
    manifest, first = venue.bundle.manifest, boards[0]
    full, guided = full_planner(manifest), is_guided(manifest)
    better = first.race.full_beats_baseline(_least_gain(venue, first))
    chooser = Chooser(boards, trials, None if better else _FAULTS[str(first.baseline)], guided)

    router = Choice(planner=full, target=None, qualified=False, reason="this model has no router")
    if "router" in manifest.graphs:
        routings, deep = (
            [Planner(depth="routed", threshold=each) for each in THRESHOLDS],
            Planner(depth="routed", threshold=0.0),
        )
        router = (
            _by_forecasts(trials, routings, deep)
            if first.course.stated
            else chooser.quickest(routings, ROUTER_TARGET, deep)
        )
    threshold = router.planner.threshold if router.qualified and guided else None
    shares = first.row(router.planner, first.race.looks[0]).exit_shares if threshold else {}
    rungs = ladder(manifest.depths, manifest.interface.action_size, manifest.search.horizon, guided, threshold)
    # Inside the model, the deepest exit is the truth. Only the data show what a shallow one misses of the robot.
    ratios = [] if guided else trials.forecast_ratios([Planner(depth=depth) for depth in manifest.depths])
    crude: dict[Depth, float] = {
        depth: ratio for depth, ratio in zip(manifest.depths, ratios, strict=False) if ratio > ERROR_TARGET
    }
    planners = quickest_first(trials, [*rungs, full], shares)
    period_s, late = manifest.interface.period_s, None
    if budget_ms is not None:
        auto = chooser.within_budget(planners, budget_ms)
    else:
        quicker = [each for each in planners[: planners.index(full)] if each.depth not in crude]
        auto = chooser.quickest(quicker if guided else chooser.of_one_size(quicker, full), AUTO_TARGET, full)
        if period_s:
            auto, late = chooser.within_period(auto, planners, 1000 * period_s)
    prior_suffices = guided and bool(chooser.keeps("prior", AUTO_TARGET))
    shallow = Planner(depth=manifest.depths[0])
    shallow_suffices = None if shallow == full else chooser.keeps(shallow, AUTO_TARGET)

    # The plain way to make the same saving: `auto`'s search at the deepest exit.
    plain = full.model_copy(update=auto.planner.model_dump(include={"candidates", "iterations"}))
    tables = [tuple(board.rows([*board.tried, plain], board.race.looks[:2][-1])) for board in boards]
    return Calibration(
        mode="closed_loop" if venue.env else "offline",
        env=venue.env,
        controls=better if venue.env else None,
        prior_suffices=prior_suffices,
        shallow_suffices=shallow_suffices,
        budget_ms=budget_ms,
        auto=auto,
        router=router,
        rows=tables[0],
        goal_rows=tables[1] if len(tables) > 1 else (),
        fits_period=late is None if period_s and budget_ms is None else None,
        notes=tuple(filter(None, [late, _crude_note(crude)])),
    )


def _by_forecasts(trials: Trials, routings: Sequence[Planner], otherwise: Planner) -> Choice:
    """Inside the model, a router's trials would take longer than all the others, and show less than the data do."""
    for planner, ratio in zip(routings, trials.forecast_ratios(routings), strict=True):
        if ratio <= ERROR_TARGET:
            reason = f"the most saving that forecasts held-out data within {ERROR_TARGET}× of the deepest exit's error"
            return Choice(planner=planner, target=None, error_target=ERROR_TARGET, qualified=True, reason=reason)
    reason = f"no threshold forecasts held-out data within {ERROR_TARGET}× of the deepest exit's error"
    return Choice(planner=otherwise, target=None, error_target=ERROR_TARGET, qualified=False, reason=reason)


def _crude_note(ratios: Mapping[Depth, float]) -> str | None:
    listed = ", ".join(f"depth {depth} has {ratio:.3g}×" for depth, ratio in ratios.items())
    return listed and f"Some exits forecast too poorly to plan with alone. Of the deepest's error, {listed}."


def _least_gain(venue: Venue, board: Scoreboard) -> float:
    """How far above a baseline a planner must be to count as controlling. Only dm_control has a known best return."""
    if not (venue.env or "").startswith("dmc:") or venue.max_decisions:
        return 0.0
    (episode,) = board.outcomes(full_planner(venue.bundle.manifest), 1)
    return _CONTROL_SHARE * episode.plans * venue.bundle.manifest.interface.action_repeat


def _checks(chosen: Calibration, run: Runner, first: Scoreboard, config: CalibrateConfig, full: Planner) -> list[Row]:
    """Once, after the choices are frozen. The result is reported, and never changes them."""
    presets = [choice.planner for choice in (chosen.router, chosen.auto) if choice.planner in first.tried]
    if set(presets) <= {full}:
        return []
    trials = min(len(KINDS), config.states) if first.course.stated else config.check_episodes
    prior: list[Arm] = ["prior"] if "prior" in first.tried else []
    return Scoreboard(run, first.course, seeds.CHECKING, full, trials).rows(
        [*BASELINES, *prior, full, *presets], trials
    )


def _notes(venue: Venue, calibration: Calibration) -> list[str]:
    manifest, notes = venue.bundle.manifest, []
    if calibration.prior_suffices:
        notes.append(f"The prior alone keeps {AUTO_TARGET}× of full with no blocks, so weigh `auto` against `policy`.")
    if venue.env and venue.max_decisions:
        notes.append(f"Episodes were cut to {venue.max_decisions} decisions, which says little of the task.")
    if not venue.env:
        notes.append(
            "Offline: the loops ran inside the model, made wrong by its usual error. No robot or simulator ran."
        )
    if "prior" in manifest.heads and not manifest.has_learned_prior:
        notes.append("With a prior, a stated task gets `full`. Send the chosen settings with a request to use them.")
    return notes


def _finished(calibration: Calibration, checks: Sequence[Row], notes: Sequence[str], trials: Trials) -> Calibration:
    """With the checks, and each row's median plan time. Those are taken apart from the trials, in turns."""
    every = [*calibration.rows, *calibration.goal_rows, *checks]
    arms: dict[str, Arm] = {row.label: row.planner for row in every if row.planner}
    if any(row.label == label("prior") for row in every):
        arms[label("prior")] = "prior"
    times = {label(arm): float(np.median(ms)) for arm, ms in plan_times(trials, arms.values()).items()}

    def timed(rows: Sequence[Row]) -> tuple[Row, ...]:
        found = (row.model_copy(update={"plan_ms": times.get(row.label, 0.0)}) for row in rows)
        return tuple(sorted(found, key=lambda row: row.blocks))

    def with_check(choice: Choice) -> Choice:
        own = (row for row in timed(checks) if row.planner == choice.planner)
        return choice.model_copy(update={"check": next(own, None)})

    tables = {"rows": timed(calibration.rows), "goal_rows": timed(calibration.goal_rows), "checks": timed(checks)}
    choices = {"auto": with_check(calibration.auto), "router": with_check(calibration.router)}
    return calibration.model_copy(update={**tables, **choices, "notes": (*calibration.notes, *notes)})
