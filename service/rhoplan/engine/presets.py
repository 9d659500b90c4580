"""From a preset and its overrides to a planner."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.plan_messages import PlanRequest, PresetName
from rhoplan.errors import InvalidRequest, short
from rhoplan.planning.budget import Method

# Steps run one after another, so these bound a plan's time where the count of calls alone would not.
MAX_HORIZON = 200
MAX_ITERATIONS = 100
DEEP_STEPS = 6  # Of a tapered rollout. Errors there decide the action that runs, and later ones are planned again.

OVERRIDES = (
    "depth",
    "candidates",
    "iterations",
    "threshold",
    "cascade_depth",
    "corrected_depth",
    "deep_steps",
    "tapered_depth",
)

_UNCALIBRATED_THRESHOLD = 0.5
_CASCADE_DEPTH = 4

# The fields that leave a task as calibration measured it. A field that is not here, nor in `_as_measured`, changes it.
_NEUTRAL = frozenset(
    (
        *OVERRIDES,
        *("model", "preset", "horizon", "seed", "deadline_ms", "predict", "parameters", "warm_start", "adaptation"),
        *("observation", "history", "past_actions", "previous_action", "pending_actions"),
        *("disturbances", "past_disturbances", "risk"),
    )
)


def full_planner(manifest: WorldModelManifest, _measured: bool = False) -> Planner:
    return Planner(depth=manifest.depths[-1])


def _auto(manifest: WorldModelManifest, measured: bool) -> Planner:
    """A search that was cut down with a prior to lean on is too small for any other task."""
    if manifest.calibration and (measured or "prior" not in manifest.heads):
        return manifest.calibration.auto.planner
    return full_planner(manifest)


def _routed(manifest: WorldModelManifest, _measured: bool) -> Planner:
    return Planner(depth="routed", threshold=_threshold(manifest))


def _papers(manifest: WorldModelManifest, _measured: bool) -> Planner:
    return Planner(depth=manifest.depths[-1], candidates=256, iterations=2)


class Preset(NamedTuple):
    planner: Callable[[WorldModelManifest, bool], Planner]  # Given whether calibration measured the task.
    needs: str | None = None  # A graph that the model must have.
    method: Method | None = None  # By default CEM around a learned prior, and otherwise Gauss-Newton.
    horizon: int | None = None  # By default the model's.
    calibrated: bool = False  # Whether calibration chooses its planner.
    bare: bool = False  # Whether it does without the prior, the value, and all that rhoplan adds to an objective.


PRESETS: dict[PresetName, Preset] = {
    "auto": Preset(_auto, calibrated=True),
    "router": Preset(_routed, needs="router", calibrated=True),
    "full": Preset(full_planner),
    "paper": Preset(_papers, method="paper", horizon=10, bare=True),
    "policy": Preset(full_planner, needs="prior", method="policy", horizon=1),
}


def presets_of(manifest: WorldModelManifest) -> list[PresetName]:
    return [name for name, preset in PRESETS.items() if preset.needs in (None, *manifest.graphs)]


def is_measured(request: PlanRequest, manifest: WorldModelManifest) -> bool:
    """Whether calibration measured this very task: the model's own, within the model's own limits."""
    if request.goal or request.reference or manifest.calibration is None or manifest.calibration.outdated:
        return False
    return all(_as_measured(name, getattr(request, name), manifest) for name in request.model_fields_set - _NEUTRAL)


def _as_measured(name: str, value: Any, manifest: WorldModelManifest) -> bool:
    if value in (None, {}, "auto"):
        return True
    if name in ("action_low", "action_high"):
        own, sign = getattr(manifest.interface, name), 1 if name == "action_low" else -1
        given = value if isinstance(value, list) else [value] * len(own)
        return all(sign * each <= sign * bound for each, bound in zip(given, own, strict=False))
    search = manifest.search
    usual = {"task_weight": 1, "adapt": False, "tol": manifest.tol, "smoothing": search.smoothing}
    return value == {**usual, "caution": search.caution}.get(name)


def overridden(base: Planner, given: dict[str, Any], manifest: WorldModelManifest) -> Planner:
    """`given` are a request's `OVERRIDES`."""
    fields, depths = vars(base) | given, manifest.depths
    mixed = ["routed"] * (not manifest.imported) + ["cascade", "corrected", "tapered"] * (len(depths) > 1)
    depth = fields["depth"]
    if depth not in (*depths, *mixed):
        asked = short(depth) if isinstance(depth, int) else repr(depth)
        lack = "this model has no router, so " * (depth == "routed")
        known = ", ".join(map(repr, (*depths, *mixed)))
        raise InvalidRequest(f"{lack}depth {asked} does not exist; there are {known}", field="depth")
    for name, strategy, default in (
        ("threshold", "routed", _threshold(manifest)),
        ("cascade_depth", "cascade", depths[0] if manifest.imported else _CASCADE_DEPTH),
        ("corrected_depth", "corrected", depths[0]),
        ("tapered_depth", "tapered", depths[0]),
        ("deep_steps", "tapered", DEEP_STEPS),
    ):
        if depth != strategy and name in given:
            raise InvalidRequest(f"{name} needs depth {strategy!r}, and this request's depth is {depth!r}", field=name)
        fields[name] = None if depth != strategy else default if fields[name] is None else fields[name]
        if name.endswith("_depth") and fields[name] not in (None, *depths):
            known = ", ".join(map(str, depths))
            raise InvalidRequest(f"{name} {short(fields[name])} does not exist; there are {known}", field=name)
    return Planner(**fields)


def _threshold(manifest: WorldModelManifest) -> float:
    threshold = manifest.calibration.router.planner.threshold if manifest.calibration else None
    return _UNCALIBRATED_THRESHOLD if threshold is None else threshold
