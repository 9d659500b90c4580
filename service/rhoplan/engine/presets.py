"""From a preset and its overrides to a planner."""

from dataclasses import dataclass
from functools import cache
from typing import get_args

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest, Preset, Settings
from rhoplan.engine.tasks import tracks
from rhoplan.errors import InvalidRequest, TooLarge
from rhoplan.planning.fidelity import rescored

# Steps run one after another, so these bound a plan's time where the count of calls alone would not.
MAX_HORIZON = 200
MAX_ITERATIONS = 100

_UNCALIBRATED_THRESHOLD = 0.5
_CASCADE_DEPTH = 4
_PAPER_HORIZON = 10
_OVERRIDES = ("depth", "candidates", "iterations", "threshold", "cascade_depth", "corrected_depth")
_TASK = ("goal", "reference", "goal_weights", "costs", "constraints")


@dataclass(frozen=True)
class Resolved:
    planner: Planner
    settings: Settings
    guided: bool  # Whether the task has a use for the model's prior, which the `paper` preset then does without.


def presets_of(manifest: WorldModelManifest) -> list[Preset]:
    lacking = {"router": manifest.imported, "policy": "prior" not in manifest.heads}
    return [preset for preset in get_args(Preset) if not lacking.get(preset)]


def full_planner(manifest: WorldModelManifest) -> Planner:
    return _fixed(manifest.depths[-1])


@cache
def _fixed(depth: int) -> Planner:
    return Planner(depth=depth)


def resolve(request: PlanRequest, manifest: WorldModelManifest, limits: Limits, familiar: bool) -> Resolved:
    """`familiar` is whether the observation lies within the model's data."""
    if request.preset == "policy":
        _check_policy(request, manifest)
    if request.tol and not manifest.tol:
        raise InvalidRequest("tol is for a model that was imported with --derivative, and this one was not")
    # A learned prior serves the learned reward alone. An imported one was given to start any search from.
    guided = "prior" in manifest.heads and (
        manifest.imported or (request.task_weight > 0 and not tracks(request, manifest))
    )
    measured = _measured(request, manifest)
    base = _preset(request, manifest, measured)
    planner = _overridden(base, request, manifest)
    horizon = request.horizon or (_PAPER_HORIZON if request.preset == "paper" else manifest.search.horizon)
    _check_size(planner, horizon, len(request.pending_actions or ()), guided and request.preset != "paper", limits)
    if request.preset == "policy":
        settings = Settings(preset="policy", calibrated=False, depth=None, horizon=1, candidates=0, iterations=0)
        return Resolved(planner, settings, guided=True)
    calibrated = measured and familiar and planner == base and horizon == manifest.search.horizon
    calibrated &= request.preset in ("auto", "router")
    tol = request.tol or manifest.tol
    settings = Settings(preset=request.preset, calibrated=calibrated, horizon=horizon, tol=tol, **vars(planner))
    return Resolved(planner, settings, guided)


def _measured(request: PlanRequest, manifest: WorldModelManifest) -> bool:
    """Whether calibration measured this very task: the model's own, within the model's own limits."""
    interface, search = manifest.interface, manifest.search

    def tighter(given: float | list[float] | None, own: tuple[float, ...], sign: int) -> bool:
        values = given if isinstance(given, list) else [] if given is None else [given] * len(own)
        return any(sign * value > sign * bound for value, bound in zip(values, own, strict=False))

    return (
        manifest.calibration is not None
        and not manifest.calibration.outdated
        and request.goal is None
        and request.goal_weights is None
        and not (request.reference or request.costs or request.constraints)
        and request.task_weight == 1
        and not request.adapt
        and request.tol in (None, manifest.tol)
        and request.smoothing in (None, search.smoothing)
        and request.caution in (None, search.caution)
        and request.max_action_change is None
        and not tighter(request.action_low, interface.action_low, 1)
        and not tighter(request.action_high, interface.action_high, -1)
    )


def _preset(request: PlanRequest, manifest: WorldModelManifest, measured: bool) -> Planner:
    if request.preset == "paper":
        return Planner(depth=manifest.depths[-1], candidates=256, iterations=2)
    # A search that was cut down with a prior to lean on is too small for any other task.
    if request.preset == "auto" and manifest.calibration and (measured or "prior" not in manifest.heads):
        return manifest.calibration.auto.planner
    if request.preset == "router":
        return Planner(depth="routed", threshold=_threshold(manifest))
    return full_planner(manifest)


def _threshold(manifest: WorldModelManifest) -> float:
    threshold = manifest.calibration.router.planner.threshold if manifest.calibration else None
    return _UNCALIBRATED_THRESHOLD if threshold is None else threshold


def _overridden(base: Planner, request: PlanRequest, manifest: WorldModelManifest) -> Planner:
    given = {name: value for name in _OVERRIDES if (value := getattr(request, name)) is not None}
    if not given and request.preset != "router":
        return base
    fields, depths = vars(base) | given, manifest.depths
    mixed = ["routed"] * (not manifest.imported) + ["cascade", "corrected"] * (len(depths) > 1)
    depth = fields["depth"]
    if depth not in (*depths, *mixed):
        asked = _short(depth) if isinstance(depth, int) else repr(depth)
        lack = "this model has no router, so " * (depth == "routed")
        raise InvalidRequest(f"{lack}depth {asked} does not exist; there are {', '.join(map(repr, (*depths, *mixed)))}")
    for name, strategy, default in (
        ("threshold", "routed", _threshold(manifest)),
        ("cascade_depth", "cascade", depths[0] if manifest.imported else _CASCADE_DEPTH),
        ("corrected_depth", "corrected", depths[0]),
    ):
        if depth != strategy and name in given:
            raise InvalidRequest(f"{name} needs depth {strategy!r}, and this request's depth is {depth!r}")
        fields[name] = None if depth != strategy else default if fields[name] is None else fields[name]
        if name != "threshold" and fields[name] not in (None, *depths):
            raise InvalidRequest(
                f"{name} {_short(fields[name])} does not exist; there are {', '.join(map(str, depths))}"
            )
    return Planner(**fields)


def _check_policy(request: PlanRequest, manifest: WorldModelManifest) -> None:
    if "prior" not in manifest.heads:
        raise InvalidRequest(
            f"this model has no policy prior, so no preset 'policy'; use {', '.join(presets_of(manifest))}"
        )
    for name in (*_OVERRIDES, "horizon", *_TASK):
        if getattr(request, name) is not None:
            raise InvalidRequest(f"preset 'policy' does not search, so it cannot use {name}")


def _check_size(planner: Planner, horizon: int, pending: int, prior: bool, limits: Limits) -> None:
    for name, found, most in (
        ("horizon", horizon, MAX_HORIZON),
        ("the length of pending_actions", pending, MAX_HORIZON),
        ("iterations", planner.iterations, MAX_ITERATIONS),
    ):
        if found > most:
            raise TooLarge(f"{name} is {_short(found)}, and the limit is {most}")
    # The few calls that score the answer, or correct a depth, are not held against the limit.
    rows = planner.candidates + (rescored(planner.candidates) if planner.depth == "cascade" else 0)
    calls = rows * horizon * planner.iterations + pending + (horizon - 1 if prior else 0)
    if calls > limits.max_predictor_calls:
        raise TooLarge(
            f"this plan needs {_short(calls)} predictor calls, and the limit is {limits.max_predictor_calls:,}: "
            "lower candidates, horizon or iterations"
        )


def _short(number: int) -> str:
    """JSON puts no limit on an integer's digits."""
    return f"{number:,}" if abs(number) < 10**15 else "more than 15 digits' worth"
