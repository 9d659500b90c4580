"""Closed loops from rest to rest, in models that are wrong by their usual error. Do they arrive, and stay?

They choose a model's horizon and smoothing, and then check the planner that it will serve.
"""

import math
from collections.abc import Sequence

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.check import Check, Response
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.forecasts import misses_along, sample_windows
from rhoplan.engine.presets import DEEP_STEPS, MAX_HORIZON
from rhoplan.errors import quote
from rhoplan.planning.budget import candidates_for, enough_knots
from rhoplan_training.checks.calibration.choose import margin
from rhoplan_training.checks.calibration.trials import Arrival, Trials, Venue
from rhoplan_training.checks.responses import Steps, doubts, responses
from rhoplan_training.config import CalibrateConfig, Config
from rhoplan_training.support import seeds
from rhoplan_training.support.progress import progress

WorldBundle = Bundle[WorldModelManifest]

_TRIALS, _CHECKS = 6, 8
_DECISIONS = 80, 300  # A trial lasts twice what the plant takes to settle, within these.
_FURTHER = 2.5  # Each horizon that is tried, over the one before.
_SMOOTHER = 10.0
_WORTH_LOOKING, _WORTH_SMOOTHING = 0.15, 0.04  # Falls in the logarithm of the error.
_ARRIVING, _STAYING = 0.6, 0.8  # The shares of the trials that must. A drawn goal may be one that cannot be held.
_CONFIDENCE = 0.95
_WILD = 2.0  # Times the error of predicting no change.
_UNTOLD = 1 / 3  # An action's standard error, as a share of its clearest response.


def can_check(manifest: WorldModelManifest, config: CalibrateConfig) -> bool:
    """Drawn goals say nothing of what a reward needs, and trials that are cut short say nothing at all."""
    own_task = manifest.env or "prior" in manifest.heads or ("reward" in manifest.heads and manifest.goal is None)
    return config.enabled and not (own_task or config.decisions)


def tuned(bundle: WorldBundle, logged: Sequence[Episode], config: Config) -> WorldBundle:
    """With its step responses, and the horizon and smoothing that its recipe leaves open.

    `logged` are the episodes that it learned from.
    """
    manifest = bundle.manifest
    if not can_check(manifest, config.calibrate):
        return bundle
    trials = Trials(Venue(bundle, None))
    steps = Steps.of(trials.engine.dynamics(), trials.engine.heldout)
    bundle = _with(bundle, check=_unfinished(responses(steps, manifest, logged)))
    flights = _Flights(bundle, steps.pace, min(_TRIALS, config.calibrate.states))
    search = manifest.search
    with progress("horizon and smoothing", None) as report:

        def error(horizon: int, smoothing: float) -> float:
            report(len(flights.known), f"{horizon} decisions, {smoothing:g}")
            return flights.error(horizon, smoothing)

        horizon, smoothing = search.horizon, search.smoothing
        for longer in _horizons(horizon, steps.pace, trials) if config.search.horizon is None else ():
            if error(longer, smoothing) < error(horizon, smoothing) - _WORTH_LOOKING:
                horizon = longer
            elif flights.passes(horizon, smoothing):
                break
        if config.search.smoothing is None and smoothing:
            more, less = smoothing * _SMOOTHER, smoothing / _SMOOTHER
            if flights.clearly_gains(horizon, smoothing, more):
                smoothing = more
            elif flights.clearly_gains(horizon, smoothing, less):
                smoothing = less
    bundle = _with(bundle, search=search.model_copy(update={"horizon": horizon, "smoothing": smoothing}))
    return _with(bundle, check=_unfinished(responses(steps, bundle.manifest, logged)))


def checked(bundle: WorldBundle, planners: Sequence[Planner], count: int) -> tuple[Check, Planner]:
    """Of the first of `planners` or, if its search is at fault, of the next that passes. `count` limits the trials."""
    manifest, trials = bundle.manifest, Trials(Venue(bundle, None))
    steps = Steps.of(trials.engine.dynamics(), trials.engine.heldout)
    found = manifest.check.responses if manifest.check else responses(steps, manifest, ())
    flights = _Flights(bundle, steps.pace, min(_CHECKS, count), seeds.CHECKING)
    search = manifest.search.horizon, manifest.search.smoothing
    # A larger search is tried only where it can help: where the first does worse than a small one.
    worse = not flights.passes(*search, planners[0]) and flights.passes(*search)
    planner = next((each for each in planners[1:] if worse and flights.passes(*search, each)), planners[0])
    outcomes = flights.outcomes(*search, planner)
    arrived, stayed = sum(each.arrived for each in outcomes), sum(each.stayed for each in outcomes)
    causes = _causes_in_the_data(found, manifest)
    if not (causes or flights.passes(*search, planner)):  # No horizon mends a log.
        horizons = _horizons(search[0], MAX_HORIZON, trials)
        longer = next((each for each in horizons if flights.passes(each, search[1])), None)
        fault = "does not come to rest at its goals" if stayed >= _STAYING * len(outcomes) else "leaves its data"
        remedy = f"It does well with a horizon of {longer}: give --horizon {longer}"
        others = "No longer horizon helps: record more, over the whole range in which it is to work"
        causes.append(f"Looking {search[0]} decisions ahead, the robot {fault}. {remedy if longer else others}.")
    verdict = (
        f"In models that are wrong by their usual error, `auto` arrived in {arrived} of {len(outcomes)} trials, and "
        f"stayed within the data in {stayed}. "
    ) + ("Do not run it on the robot yet." if causes else "Nothing has run on the robot.")
    counts = {"trials": len(outcomes), "arrived": arrived, "stayed": stayed}
    return Check(passed=not causes, verdict=verdict, causes=tuple(causes), responses=found, **counts), planner


def _causes_in_the_data(found: Sequence[Response], manifest: WorldModelManifest) -> list[str]:
    causes = [
        f"The log cannot tell what {quote(action)} does. It is too short, or that action hardly moves but in answer to "
        "the other columns: record more, with steps or a dither added to it."
        for action, doubt in doubts(found, manifest).items()
        if doubt > _UNTOLD
    ]
    if manifest.twins and not manifest.twins[0].healthy:
        causes.append("On held-out data, the model predicts no better than assuming that nothing changes.")
    return causes


class _Flights:
    """The same trials under any horizon and smoothing. By default they have a small search, which is quick."""

    def __init__(self, bundle: WorldBundle, pace: int, count: int, seed: int = seeds.CHOOSING) -> None:
        self._bundle, self._seeds = bundle, range(seed, seed + count)
        self._decisions = int(np.clip(2 * pace, *_DECISIONS))
        self.known: dict[tuple[int, float, Planner | None], list[Arrival]] = {}

    def outcomes(self, horizon: int, smoothing: float, planner: Planner | None = None) -> list[Arrival]:
        if (key := (horizon, smoothing, planner)) not in self.known:
            manifest = self._bundle.manifest
            search = manifest.search.model_copy(update={"horizon": horizon, "smoothing": smoothing})
            trials = Trials(Venue(_with(self._bundle, search=search), None))
            planner = planner or _small(manifest, horizon)
            self.known[key] = [trials.arrive(planner, seed, self._decisions) for seed in self._seeds]
        return self.known[key]

    def error(self, horizon: int, smoothing: float) -> float:
        return math.fsum(each.log_error for each in self.outcomes(horizon, smoothing)) / len(self._seeds)

    def clearly_gains(self, horizon: int, smoothing: float, other: float) -> bool:
        """By the `other` smoothing. One trial's luck can move the mean by more than smoothing does."""
        before, after = (np.array(self.outcomes(horizon, each))[:, 0] for each in (smoothing, other))
        return bool((before - after).mean() > max(_WORTH_SMOOTHING, margin(before - after, _CONFIDENCE)))

    def passes(self, horizon: int, smoothing: float, planner: Planner | None = None) -> bool:
        _, arrived, stayed = np.mean(self.outcomes(horizon, smoothing, planner), axis=0)
        return bool(arrived >= _ARRIVING and stayed >= _STAYING)


def _small(manifest: WorldModelManifest, horizon: int) -> Planner:
    candidates = candidates_for(min(horizon, enough_knots(horizon)) * manifest.interface.action_size)
    shallow = manifest.depths[min(1, len(manifest.depths) - 1)]
    if shallow == manifest.depths[-1]:
        return Planner(depth=shallow, candidates=candidates, iterations=1)
    return Planner(depth="tapered", deep_steps=DEEP_STEPS, tapered_depth=shallow, candidates=candidates, iterations=1)


def _horizons(shortest: int, pace: int, trials: Trials) -> list[int]:
    """Longer ones, until one is twice what the plant takes to settle, or the model's forecasts run away."""
    found = [shortest]
    while found[-1] < min(2 * pace, MAX_HORIZON):
        found.append(min(MAX_HORIZON, math.ceil(_FURTHER * found[-1])))
    tame = _tame_decisions(trials) if found[1:] else shortest
    return [each for each in found[1:] if each <= tame]


@np.errstate(all="ignore")
def _tame_decisions(trials: Trials) -> int:
    """Until a column's held-out forecasts miss by more than its goal unit, and by far more than standing still."""
    model, episodes = trials.engine.dynamics(), trials.engine.heldout
    longest = max(1, min(MAX_HORIZON, max(map(len, episodes)) // 2))
    start, _, actions, truth = sample_windows(model, episodes, longest, model.history)
    missed, moved = (
        misses_along(model, step, start, actions, truth)
        for step in (lambda z, action: model.step(z, action, model.depths[-1]), lambda z, _: z)
    )
    tame = missed <= np.maximum(_WILD * moved.max(axis=0), model.manifest.goal_units[: missed.shape[1]])
    return MAX_HORIZON if tame.all() else int(tame.all(axis=1).argmin())


def _unfinished(found: tuple[Response, ...]) -> Check:
    verdict = "No closed loop has been tried."
    return Check(passed=False, verdict=verdict, causes=(verdict,), trials=0, arrived=0, stayed=0, responses=found)


def _with(bundle: WorldBundle, **fields: object) -> WorldBundle:
    return seal(bundle.name, bundle.manifest.model_copy(update=fields), bundle.files)
