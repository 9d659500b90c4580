"""From a preset and its overrides to a planner, and what that planner may cost."""

from dataclasses import dataclass

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest, Settings
from rhoplan.errors import InvalidRequest, TooLarge
from rhoplan.planning.cem import Search
from rhoplan.planning.strategies import rescored

# Steps run one after another, so these bound a plan's time where the count of calls alone would not.
MAX_HORIZON = 200
MAX_ITERATIONS = 100

_UNCALIBRATED_THRESHOLD = 0.5
_CASCADE_DEPTH = 4
_UNGUIDED_SPREAD = 0.6  # With no prior to start from, candidates must cover the range.
_PAPER_HORIZON = 10
_OVERRIDES = ("depth", "candidates", "iterations", "threshold", "cascade_depth")


@dataclass(frozen=True)
class Resolved:
    planner: Planner
    search: Search
    settings: Settings
    use_prior: bool
    use_value: bool
    baseline_blocks: int


def full_planner(manifest: WorldModelManifest) -> Planner:
    return Planner(depth=manifest.depths[-1])


def resolve(request: PlanRequest, manifest: WorldModelManifest, limits: Limits) -> Resolved:
    by_goal = request.goal is not None or manifest.goal is not None
    if request.preset == "policy":
        _check_policy(request, manifest)
    elif not by_goal and "reward" not in manifest.heads:
        raise InvalidRequest("this model learned no reward and has no default goal: send a `goal`")
    paper = request.preset == "paper"
    guided = "prior" in manifest.heads and not by_goal
    base, calibrated = _preset(request, manifest)
    planner = _overridden(base, request, manifest)
    horizon = request.horizon or (_PAPER_HORIZON if paper else manifest.search.horizon)
    pending = len(request.pending_actions or ())
    _check_size(planner, horizon, pending, guided and not paper, limits)

    spread = manifest.search.spread
    if "prior" in manifest.heads and (paper or by_goal):
        spread = max(spread, _UNGUIDED_SPREAD)
    if request.preset == "policy":
        settings = Settings(preset="policy", calibrated=False, depth=None, horizon=1, candidates=0, iterations=0)
    else:
        unchanged = planner == base and horizon == manifest.search.horizon
        settings = Settings(
            preset=request.preset, calibrated=calibrated and unchanged, horizon=horizon, **vars(planner)
        )
    return Resolved(
        planner=planner,
        search=Search(planner.candidates, planner.iterations, spread, 0 if paper else manifest.search.correlation),
        settings=settings,
        use_prior=guided and not paper,
        use_value="value" in manifest.heads and not paper,
        baseline_blocks=manifest.depths[-1] * _calls(full_planner(manifest), horizon, pending, guided),
    )


def _preset(request: PlanRequest, manifest: WorldModelManifest) -> tuple[Planner, bool]:
    """The preset's planner, and whether calibration chose it."""
    if request.preset == "paper":
        return Planner(depth=manifest.depths[-1], candidates=256, iterations=2), False
    other_objective = request.goal is not None and manifest.goal is None and "reward" in manifest.heads
    measured = manifest.calibration is not None and not other_objective
    # A search that was cut down with a prior to lean on is too small for a goal, which has none.
    if request.preset == "auto" and manifest.calibration and (measured or "prior" not in manifest.heads):
        return manifest.calibration.auto.planner, measured
    if request.preset == "router":
        return Planner(depth="routed", threshold=_threshold(manifest)), measured
    return full_planner(manifest), False


def _threshold(manifest: WorldModelManifest) -> float:
    threshold = manifest.calibration.router.planner.threshold if manifest.calibration else None
    return _UNCALIBRATED_THRESHOLD if threshold is None else threshold


def _overridden(base: Planner, request: PlanRequest, manifest: WorldModelManifest) -> Planner:
    given = {name: value for name in _OVERRIDES if (value := getattr(request, name)) is not None}
    fields = vars(base) | given
    depth, exits = fields["depth"], ", ".join(map(str, manifest.depths))
    if isinstance(depth, int) and depth not in manifest.depths:
        raise InvalidRequest(f"depth {_short(depth)} does not exist; there are {exits}, 'routed' and 'cascade'")
    defaults = {"threshold": _threshold(manifest), "cascade_depth": min(_CASCADE_DEPTH, manifest.depths[-2])}
    for name, strategy in (("threshold", "routed"), ("cascade_depth", "cascade")):
        if depth != strategy and name in given:
            raise InvalidRequest(f"{name} needs depth {strategy!r}, and this request's depth is {depth!r}")
        if depth != strategy:
            fields[name] = None
        elif fields[name] is None:
            fields[name] = defaults[name]
    if depth == "cascade" and fields["cascade_depth"] not in manifest.depths:
        raise InvalidRequest(f"cascade_depth {_short(fields['cascade_depth'])} does not exist; there are {exits}")
    return Planner(**fields)


def _check_policy(request: PlanRequest, manifest: WorldModelManifest) -> None:
    if "prior" not in manifest.heads:
        raise InvalidRequest("this model has no policy prior, so no preset 'policy'; use auto, router, full or paper")
    for name in (*_OVERRIDES, "horizon", "goal", "goal_weights"):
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
    calls = _calls(planner, horizon, pending, prior)
    if calls > limits.max_predictor_calls:
        raise TooLarge(
            f"this plan needs {_short(calls)} predictor calls, and the limit is {limits.max_predictor_calls:,}: "
            "lower candidates, horizon or iterations"
        )


def _calls(planner: Planner, horizon: int, pending: int, prior: bool) -> int:
    rows = planner.candidates + (rescored(planner.candidates) if planner.depth == "cascade" else 0)
    return rows * horizon * planner.iterations + pending + (horizon - 1 if prior else 0)


def _short(number: int) -> str:
    """JSON puts no limit on an integer's digits."""
    return f"{number:,}" if abs(number) < 10**15 else "more than 15 digits' worth"
