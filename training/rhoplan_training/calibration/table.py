"""From trials to a bundle's calibration table."""

from collections import Counter
from pathlib import Path

import numpy as np

from rhoplan.bundle.calibration import Calibration, Choice, Planner, Row
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.presets import full_planner
from rhoplan.errors import RhoplanError
from rhoplan_client.envs import make_env
from rhoplan_training.calibration.choose import Race, Returns
from rhoplan_training.calibration.ladder import THRESHOLDS, ladder
from rhoplan_training.calibration.runner import Runner, runner
from rhoplan_training.calibration.timing import plan_times, timed
from rhoplan_training.calibration.trials import Arm, Trials, Venue, label
from rhoplan_training.config import CalibrateConfig
from rhoplan_training.support import seeds

AUTO_TARGET, ROUTER_TARGET = 0.95, 0.9

_BUDGET_FINALISTS = 8
# Of dm_control's best return, which is 1 a step. A humanoid that falls a little later than at random does not walk.
_CONTROL_SHARE = 0.05


class Scoreboard:
    """A race on one range of seeds, which remembers how many trials each arm was given."""

    def __init__(self, run: Runner, first_seed: int, full: Planner, most_trials: int) -> None:
        self._run, self._first_seed = run, first_seed
        self.trials: dict[Arm, int] = {}
        self.race = Race[Arm](self.returns, full, "random", most_trials)

    def returns(self, arm: Arm, trials: int) -> Returns:
        self.trials[arm] = max(trials, self.trials.get(arm, 0))
        return np.array([outcome.score for outcome in self._run(arm, self._seeds(trials))])

    def row(self, arm: Arm, trials: int | None = None) -> Row:
        trials = trials or self.trials[arm]
        outcomes = self._run(arm, self._seeds(trials))
        exits = sum((Counter(outcome.exits) for outcome in outcomes), Counter[int]())
        kept, kept_at_least = self.race.kept(arm, trials)
        return Row(
            label=label(arm),
            planner=arm if isinstance(arm, Planner) else None,
            trials=trials,
            mean_return=float(self.returns(arm, trials).mean()),
            kept=kept,
            kept_at_least=kept_at_least,
            blocks=sum(depth * calls for depth, calls in exits.items()) / max(1, sum(each.plans for each in outcomes)),
            exit_shares={depth: calls / exits.total() for depth, calls in sorted(exits.items())},
        )

    def _seeds(self, trials: int) -> range:
        return range(self._first_seed, self._first_seed + trials)


def calibrated(
    bundle: Bundle[WorldModelManifest],
    config: CalibrateConfig,
    folder: Path,
    env: str | None = None,
    budget_ms: float | None = None,
) -> Bundle[WorldModelManifest]:
    """The bundle with a new table: in closed loop on `env` or the bundle's own simulator, or else offline."""
    manifest = bundle.manifest
    venue = Venue(bundle, env or manifest.env, config.decisions)
    if venue.env:
        make_env(venue.env).spec.check(venue.env, manifest.interface.observation_size, manifest.interface.action_size)
        if manifest.goal is None and "reward" not in manifest.heads:
            raise RhoplanError(f"{bundle.name} has no reward or default goal to pursue: build it with --goal")
    with runner(venue, config.workers, folder) as run:
        calibration = _calibrate(venue, run, config, budget_ms)
    calibration = timed(calibration, Trials(venue))
    return seal(bundle.name, manifest.model_copy(update={"calibration": calibration}), bundle.files)


def _calibrate(venue: Venue, run: Runner, config: CalibrateConfig, budget_ms: float | None) -> Calibration:
    manifest = venue.bundle.manifest
    full, deepest = full_planner(manifest), Planner(depth="routed", threshold=0.0)
    board = Scoreboard(run, seeds.CHOOSING, full, config.episodes if venue.env else config.states)
    race, better = board.race, board.race.full_beats_random(_least_gain(venue, run))

    def cheapest(planners: list[Planner], target: float, otherwise: Planner) -> Choice:
        found = race.cheapest(planners, target) if better else None
        if isinstance(found, Planner):
            reason = f"the cheapest shown to keep {target}× of full, on {board.trials[found]} paired trials"
            return Choice(planner=found, target=target, qualified=True, reason=reason)
        reason = f"nothing cheaper was shown to keep {target}× of full" if better else "full is no better than random"
        return Choice(planner=otherwise, target=target, qualified=False, reason=reason)

    router = cheapest([Planner(depth="routed", threshold=each) for each in THRESHOLDS], ROUTER_TARGET, deepest)
    shares = board.row(router.planner).exit_shares if router.qualified else {manifest.depths[-1]: 1.0}
    planners = ladder(manifest.depths, router.planner, sum(depth * share for depth, share in shares.items()))
    if budget_ms is None:
        auto = cheapest(planners[:-1], AUTO_TARGET, full)
    else:
        auto = _within_budget(venue, race, planners, budget_ms)
    has_prior = bool(venue.env) and "prior" in manifest.heads and manifest.goal is None
    prior_suffices = bool(better and has_prior and race.keeps("prior", AUTO_TARGET))
    shallow_suffices = race.keeps(Planner(depth=manifest.depths[0]), AUTO_TARGET) if better else None

    notes = []
    if prior_suffices:
        notes.append(f"The prior alone keeps {AUTO_TARGET}× of full with no blocks, so weigh `auto` against `policy`.")
    if venue.env and venue.max_decisions:
        notes.append(f"Episodes were cut to {venue.max_decisions} decisions, which says little of the task.")
    if not venue.env:
        notes.append("Offline: a cheaper plan was judged by the full model's score for it. No robot or simulator ran.")

    def checked(choice: Choice) -> Choice:
        """Once, after the choice is frozen. The result is reported, and never changes the choice."""
        trials = config.check_episodes if venue.env else config.states // 2 + 1
        check = Scoreboard(run, seeds.CHECKING, full, trials).row(choice.planner, trials) if choice.qualified else None
        return choice.model_copy(update={"check": check})

    return Calibration(
        mode="closed_loop" if venue.env else "offline",
        env=venue.env,
        controls=better if venue.env else None,
        prior_suffices=prior_suffices,
        shallow_suffices=shallow_suffices,
        budget_ms=budget_ms,
        auto=checked(auto),
        router=checked(router),
        rows=tuple(sorted(map(board.row, list(board.trials)), key=lambda row: row.blocks)),
        notes=tuple(notes),
    )


def _least_gain(venue: Venue, run: Runner) -> float:
    """How far above random a planner must be to count as controlling. Only dm_control has a known best return."""
    if not (venue.env or "").startswith("dmc:") or venue.max_decisions:
        return 0.0
    (episode,) = run(full_planner(venue.bundle.manifest), range(seeds.CHOOSING, seeds.CHOOSING + 1))
    return _CONTROL_SHARE * episode.plans * venue.bundle.manifest.interface.action_repeat


def _within_budget(venue: Venue, race: Race[Arm], planners: list[Planner], budget_ms: float) -> Choice:
    """Timed here, one plan at a time, so calibrate on the machine that will serve."""
    times = {arm: float(np.quantile(ms, 0.9)) for arm, ms in plan_times(Trials(venue), planners, budget_ms).items()}
    fitting = [planner for planner in planners if times[planner] <= budget_ms]
    if not fitting:
        raise RhoplanError(
            f"no planner fits {budget_ms:g} ms on this machine: the quickest takes {min(times.values()):.2f}"
        )
    best = race.best(fitting[-_BUDGET_FINALISTS:])
    assert isinstance(best, Planner)
    reason = f"the best return within {budget_ms:g} ms (nine plans in ten took up to {times[best]:.1f})"
    return Choice(planner=best, target=None, qualified=True, reason=reason)
