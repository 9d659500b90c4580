"""Replies as typed values. Fields that a newer server adds are kept in `raw`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound="Reply")

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Reply:
    raw: dict[str, Any] = field(repr=False)  # The JSON as it came.

    @classmethod
    def from_json(cls: type[T], raw: dict[str, Any]) -> T:
        # A frozen dataclass sets its fields one by one, which would take a good part of a decision's time.
        reply = object.__new__(cls)
        object.__setattr__(reply, "__dict__", {**_blank(cls), **raw, **cls._typed(raw), "raw": raw})  # type: ignore[arg-type]
        return reply

    @staticmethod
    def _typed(raw: dict[str, Any]) -> dict[str, Any]:
        """The fields that are more than plain JSON values."""
        return {}


@dataclass(frozen=True, eq=False)
class Compute(Reply):
    blocks: int
    baseline_blocks: int
    predictor_calls: int
    exits: dict[int, int]
    field_evaluations: int
    macs: int
    abandoned: int | None = None

    @staticmethod
    def _typed(raw: dict[str, Any]) -> dict[str, Any]:
        return {"exits": _by_depth(raw["exits"])}


@dataclass(frozen=True, eq=False)
class Timing(Reply):
    queue_ms: float
    compute_ms: float


@dataclass(frozen=True, eq=False)
class Settings(Reply):
    preset: str
    calibrated: bool
    depth: int | str | None
    horizon: int
    candidates: int
    iterations: int
    threshold: float | None
    cascade_depth: int | None
    tol: float | None = None
    corrected_depth: int | None = None
    deep_steps: int | None = None
    tapered_depth: int | None = None
    lookahead: int | None = None


@dataclass(frozen=True, eq=False)
class Plan(Reply):
    model: str
    version: str
    action: NDArray[np.float64]
    actions: NDArray[np.float64]
    action_repeat: int
    predicted_return: float | None
    stopped: str
    iterations_done: int
    seed: int
    settings: Settings
    compute: Compute
    timing: Timing
    history: int
    history_wanted: int
    source: str
    warnings: dict[str, list[str]]
    costs: dict[str, float | None] | None = None
    margins: dict[str, float | None] | None = None
    feasible: bool | None = None
    room: dict[str, float | None] | None = None
    predicted_observations: NDArray[np.float64] | None = None  # (decisions, observation size)
    unfamiliar: list[str] | None = None
    surprise: float | None = None
    adaptation: Any = None  # Opaque.
    action_levels: list[list[float] | None] | None = None  # These two come only from a model with discrete actions.
    action_names: list[str] | None = None

    @property
    def late(self) -> bool:
        """Whether the deadline left only a filler in `actions`: the warm start, or the middle of the bounds."""
        return self.source not in ("search", "prior")

    @staticmethod
    def _typed(raw: dict[str, Any]) -> dict[str, Any]:
        """Raises if a field that a controller acts on is not what a plan's would be."""
        first, rows = raw["action"], raw["actions"]
        if not first or set(map(len, rows)) != {len(first)}:
            raise ValueError("actions is not a table with rows like action")
        numbers = [*first, *chain.from_iterable(rows)]
        if not math.hypot(*numbers) <= _FLOAT32_MAX:
            raise ValueError("an action is not finite")
        table = np.array(numbers, np.float64).reshape(-1, len(first))
        settings, predicted = Settings.from_json(raw["settings"]), raw.get("predicted_observations")
        wanted = raw.get("history_wanted", raw["history"] + 1)
        for count in (settings.horizon, raw["action_repeat"], raw["history"], wanted):
            if not isinstance(count, int) or count < 0:
                raise ValueError("horizon, action_repeat or history is not a count")
        if not isinstance(raw["source"], str) or not isinstance(raw.get("feasible"), (bool, type(None))):
            raise ValueError("source is not text, or feasible is not true, false or null")
        if (levels := raw.get("action_levels")) and (
            not len(levels) == len(raw["action_names"]) == len(first)
            or not math.isfinite(sum(chain.from_iterable(filter(None, levels))))
        ):
            raise ValueError("action_levels is not a list of numbers, or null, for each action")
        warnings = raw.get("warnings")
        return {
            "compute": Compute.from_json(raw["compute"]),
            "timing": Timing.from_json(raw["timing"]),
            "action": table[0],
            "actions": table[1:],
            "settings": settings,
            "history_wanted": wanted,
            "warnings": {code: list(map(str, names)) for code, names in warnings.items()} if warnings else {},
            "costs": _by_name(raw.get("costs")),
            "margins": _by_name(raw.get("margins")),
            "predicted_observations": None if predicted is None else np.array(predicted, dtype=np.float64),
        }


@dataclass(frozen=True, eq=False)
class Diagnosis(Reply):
    model: str
    version: str
    horizon: int
    space: str
    windows: int
    rho: float | None
    rho_ci: list[float] | None
    errors: dict[int, float | None]
    curve: dict[int, float | None]
    best_depth: int | None
    persistence_error: float | None
    probe_r2: float | None
    healthy: bool | None
    regime: str
    reason: str | None
    rho_k1: float | None
    rho_k4: float | None
    seeds: int
    provisional: bool
    advice: str
    calibration: dict[str, Any] | None
    error_ratios: dict[str, float | None] | None = None  # By column, where episodes were given.
    fits: bool | None = None

    @staticmethod
    def _typed(raw: dict[str, Any]) -> dict[str, Any]:
        return {name: _by_depth(raw[name]) for name in ("errors", "curve")}


@dataclass(frozen=True, eq=False)
class Verdict(Reply):
    """A flow network's answer for one input."""

    label: int | str | None
    probabilities: list[float] | None
    accepted_steps: int
    rejected_steps: int
    field_evaluations: int
    leapfrog_calls: int
    status: str
    trace: dict[str, Any] | None


@dataclass(frozen=True, eq=False)
class Inference(Reply):
    model: str
    version: str
    labels: list[int | str]  # The classes, in the order of each result's probabilities.
    results: list[Verdict]
    compute: Compute
    timing: Timing

    @staticmethod
    def _typed(raw: dict[str, Any]) -> dict[str, Any]:
        return {**_account(raw), "results": [Verdict.from_json(each) for each in raw["results"]]}


@dataclass(frozen=True, eq=False)
class ModelInfo(Reply):
    """A flow model has only the first three; the rest of its description is in `raw`."""

    name: str
    kind: str
    version: str
    env: str | None
    observation_size: int | None
    history: int | None
    action_low: list[float] | None
    action_high: list[float] | None
    action_repeat: int | None
    period_s: float | None
    depths: list[int] | None
    presets: list[str] | None
    controls: bool | None
    observation: dict[str, list[int]] | None = None  # Names and shapes, in the flat order.
    action_names: list[str] | None = None
    horizon: int | None = None
    angles: list[str] | None = None
    degrees: list[str] | None = None
    heading: str | None = None
    quaternion: list[str] | None = None  # x, y, z and w.
    position: list[str] | None = None
    velocity: list[str] | None = None
    disturbance_names: list[str] | None = None
    action_levels: list[list[float] | None] | None = None  # None for an action that is continuous, or if all are.


@cache
def _blank(kind: type[Reply]) -> dict[str, None]:
    return {each.name: None for each in fields(kind)}


def _account(raw: dict[str, Any]) -> dict[str, Any]:
    return {"compute": Compute.from_json(raw["compute"]), "timing": Timing.from_json(raw["timing"])}


def _by_name(values: dict[str, Any] | None) -> dict[str, float | None] | None:
    return None if values is None else {name: None if each is None else float(each) for name, each in values.items()}


def _by_depth(values: dict[str, Any]) -> dict[int, Any]:
    return {int(depth): value for depth, value in values.items()}
