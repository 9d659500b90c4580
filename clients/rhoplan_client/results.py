"""Replies as typed values. Fields that a newer server adds are kept in `raw`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound="Reply")


@dataclass(frozen=True, eq=False)
class Reply:
    raw: dict[str, Any] = field(repr=False)  # The JSON as it came.

    @classmethod
    def from_json(cls: type[T], raw: dict[str, Any]) -> T:
        values = {each.name: raw.get(each.name) for each in fields(cls)}
        return cls(**{**values, **cls._typed(raw), "raw": raw})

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


@dataclass(frozen=True, eq=False)
class Plan(Reply):
    """A field that the server did not send is None: one from before `source` sends none of those after `history`."""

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
    history: int | None = None
    source: str | None = None
    costs: dict[str, float | None] | None = None
    margins: dict[str, float | None] | None = None
    feasible: bool | None = None
    predicted_observations: NDArray[np.float64] | None = None  # (decisions, observation size)
    unfamiliar: list[str] | None = None
    surprise: float | None = None
    adaptation: Any = None  # Opaque.

    @property
    def late(self) -> bool:
        """Whether the deadline left only a filler in `actions`: the warm start, or the middle of the bounds."""
        if self.source is None:  # Such a server does not say which filler it used.
            return self.stopped == "deadline" and not self.iterations_done
        return self.source not in ("search", "prior")

    @staticmethod
    def _typed(raw: dict[str, Any]) -> dict[str, Any]:
        """Raises if a field that a controller acts on is not what a plan's would be."""
        action, actions = (np.array(raw[name], dtype=np.float64) for name in ("action", "actions"))
        if actions.ndim != 2 or not actions.size or action.shape != actions.shape[1:]:
            raise ValueError("actions is not a table with rows like action")
        if not (np.abs([action, *actions]) <= np.finfo(np.float32).max).all():
            raise ValueError("an action is not finite")
        settings, predicted = Settings.from_json(raw["settings"]), raw.get("predicted_observations")
        counts = (settings.horizon, raw["action_repeat"], raw.get("history", 0))
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError("horizon, action_repeat or history is not a count")
        if not isinstance(raw.get("feasible"), (bool, type(None))):
            raise ValueError("feasible is not true, false or null")
        return {
            **_account(raw),
            "action": action,
            "actions": actions,
            "settings": settings,
            "costs": _by_name(raw.get("costs")),
            "margins": _by_name(raw.get("margins")),
            "predicted_observations": None if predicted is None else np.array(predicted, dtype=np.float64),
            "unfamiliar": None if raw.get("unfamiliar") is None else [str(name) for name in raw["unfamiliar"]],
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


def _account(raw: dict[str, Any]) -> dict[str, Any]:
    return {"compute": Compute.from_json(raw["compute"]), "timing": Timing.from_json(raw["timing"])}


def _by_name(values: dict[str, Any] | None) -> dict[str, float | None] | None:
    return None if values is None else {name: None if each is None else float(each) for name, each in values.items()}


def _by_depth(values: dict[str, Any]) -> dict[int, Any]:
    return {int(depth): value for depth, value in values.items()}
