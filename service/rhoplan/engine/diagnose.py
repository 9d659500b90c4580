"""What `/diagnose` takes and gives, and a bundle's answers to it."""

import threading
from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from rhoplan.bundle.calibration import Calibration
from rhoplan.bundle.check import Check
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.audit import Audit, Space, audit, audit_dynamics, finite, trajectories
from rhoplan.diagnosis.forecasts import column_errors, ratios
from rhoplan.diagnosis.regime import Regime
from rhoplan.diagnosis.verdict import PAPER_SEEDS, advise, judge, remark_on_curve
from rhoplan.engine.inputs import unit_quaternions
from rhoplan.engine.messages import Limits, Matrix, Request, as_matrix
from rhoplan.errors import InvalidRequest, TooLarge
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.graph import RuntimeOptions

MAX_EPISODES = 1000

_MISFIT = 3.0  # Harder manoeuvres alone can double an error.


class Trajectory(Request):
    observations: Matrix = Field(description="Flat, one row a decision.")
    actions: Matrix = Field(description="Action t is taken from observation t.")
    disturbances: Matrix | None = Field(None, description="For a model that has them: a flat row for each action.")


class DiagnoseRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "model": "cartpole-swingup",
                    "horizon": 1,
                    "episodes": [{"observations": [[0, -1, 0, 0, 0], [0.01, -1, 0.01, 0.4, -0.6]], "actions": [[1]]}],
                }
            ]
        }
    )

    model: str | None = None
    horizon: int = Field(10, ge=1, le=50)
    space: Space = "latent"
    episodes: Annotated[list[Trajectory], Field(fail_fast=True, min_length=1, max_length=MAX_EPISODES)] | None = Field(
        None, description="The caller's own trajectories. Without them, the bundle's held-out ones."
    )


class DiagnoseReply(BaseModel):
    """A figure that is not finite is null."""

    model: str
    version: str
    horizon: int
    space: Space
    windows: int
    rho: float | None
    rho_ci: tuple[float, float] | None
    errors: dict[int, float | None]
    curve: dict[int, float | None]
    best_depth: int | None
    persistence_error: float | None
    probe_r2: float | None = Field(description="In observation space: the linear probe's R² on these episodes.")
    healthy: bool | None = Field(description="Null for a model that was imported without data.")
    regime: Regime
    reason: str | None = Field(description="Why the regime is undetermined.")
    rho_k1: float | None
    rho_k4: float | None
    seeds: int
    provisional: bool
    advice: str
    calibration: Calibration | None
    check: Check | None = Field(description="The build's, if it made one.")
    error_ratios: dict[str, float | None] | None = Field(
        None, description="By column: the RMS error on the caller's episodes over that on the held-out ones."
    )
    fits: bool | None = Field(None, description="Whether each of those is under 3.")


def _episode(sent: Trajectory, interface: Interface, field: str) -> Episode:
    observations = as_matrix(sent.observations, interface.observation_size, f"{field}.observations")
    actions, names = as_matrix(sent.actions, interface.action_size, f"{field}.actions"), interface.disturbance_names
    if interface.kinds.quaternion:
        unit_quaternions(observations, interface, lambda row: f"{field}.observations[{row}]")
    if not (names or sent.disturbances):
        return Episode(observations, actions)
    if len(rows := sent.disturbances or []) not in (len(actions), len(observations)) or not names:
        raise InvalidRequest(
            f"{field}.disturbances has {len(rows)} rows; expected one for each action, of this model's: "
            f"{', '.join(names) or 'it has none'}",
            field=f"{field}.disturbances",
        )
    table = as_matrix(rows, len(names), f"{field}.disturbances")
    return Episode(observations, np.hstack([actions[: len(table)], table[: len(actions)]]))


class Diagnoser:
    def __init__(
        self,
        bundle: Bundle[WorldModelManifest],
        heldout: list[Episode],
        dynamics: Callable[[], Dynamics],
        options: RuntimeOptions,
        limits: Limits,
    ) -> None:
        self._heldout, self._dynamics = heldout, dynamics
        self._bundle, self._options, self._limits = bundle, options, limits
        self._cache: dict[tuple[int, Space], Audit] = {}  # At most 50 horizons in two spaces.
        self._computing = threading.Lock()

    def __call__(self, request: DiagnoseRequest) -> DiagnoseReply:
        if request.episodes is not None:
            episodes = self._checked(request.episodes, request.horizon)
            return self._compared(self._reply(request, self._audit(request, episodes)), episodes)
        if not self._heldout:
            return self._without_data(request)
        key = request.horizon, request.space
        if key not in self._cache:
            with self._computing:
                if key not in self._cache:
                    self._cache[key] = self._audit(request, self._heldout)
        return self._reply(request, self._cache[key])

    def _checked(self, sent: list[Trajectory], horizon: int) -> list[Episode]:
        calls = horizon * sum(max(0, len(each.observations) - horizon) for each in sent)
        if calls > self._limits.max_predictor_calls:
            raise TooLarge(
                f"these episodes need {calls:,} predictor calls at each exit, and the limit is "
                f"{self._limits.max_predictor_calls:,}: send fewer, or shorten the horizon"
            )
        interface = self._bundle.manifest.interface
        for index, each in enumerate(sent):
            if not each.observations:
                raise InvalidRequest(f"episodes[{index}].observations is empty")
        return [_episode(each, interface, f"episodes[{index}]") for index, each in enumerate(sent)]

    def _audit(self, request: DiagnoseRequest, episodes: list[Episode]) -> Audit:
        manifest = self._bundle.manifest
        if manifest.dynamics != "latent":
            return audit_dynamics(self._dynamics(), episodes, horizon=request.horizon, sample=request.episodes is None)
        return audit(
            self._bundle.files,
            manifest.depths,
            trajectories(episodes, manifest.interface, manifest.normalisation),
            self._options,
            horizon=request.horizon,
            space=request.space,
            sample=request.episodes is None,
        )

    def _reply(self, request: DiagnoseRequest, found: Audit) -> DiagnoseReply:
        manifest, result = self._bundle.manifest, found.result
        errors = {depth: finite(error) for depth, error in result.errors.items()}
        verdict = judge(manifest.twins, result.fault)
        advice = advise(verdict, result.fault, manifest.calibration)
        if not result.fault:
            advice += remark_on_curve(result.errors)
        if manifest.imported and not result.fault:
            verdict = verdict._replace(reason="a regime compares two ways of training, and this model was imported")
        elif manifest.imported:
            advice = f"These dynamics do not fit the episodes ({result.fault}): check their units, order and period."
        return DiagnoseReply(
            model=self._bundle.name,
            version=self._bundle.version,
            horizon=request.horizon,
            space=request.space,
            windows=found.windows,
            rho=finite(result.rho) if len(errors) > 1 else None,
            rho_ci=result.rho_ci if len(errors) > 1 else None,
            errors=errors,
            curve={depth: finite(ratio) for depth, ratio in result.curve.items()},
            best_depth=min(
                (depth for depth in errors if errors[depth] is not None),
                key=result.errors.__getitem__,
                default=None,
            ),
            persistence_error=finite(result.persistence_error),
            probe_r2=found.probe_r2,
            healthy=result.healthy,
            provisional=verdict.seeds < PAPER_SEEDS,
            advice=advice,
            calibration=manifest.calibration,
            check=manifest.check,
            **verdict._asdict(),
        )

    @np.errstate(all="ignore")
    def _compared(self, reply: DiagnoseReply, episodes: list[Episode]) -> DiagnoseReply:
        """With the caller's errors set against the held-out ones."""
        if not self._heldout:
            return reply
        model, horizon = self._dynamics(), min(reply.horizon, max(map(len, self._heldout)))
        found = ratios(column_errors(model, episodes, horizon), column_errors(model, self._heldout, horizon), model)
        by_column = dict(zip(model.manifest.interface.columns, map(finite, found), strict=True))
        fits, advice = bool((found < _MISFIT).all()), reply.advice
        if not fits:
            worst = np.nan_to_num(found, nan=np.inf).argmax()
            advice = (
                f"The model no longer fits this robot: its error in {list(by_column)[worst]} is {found[worst]:.3g} "
                "times the held-out one. Check the units and the period, send `adapt`, or run `rhoplan-train improve`."
            )
        return reply.model_copy(update={"error_ratios": by_column, "fits": fits, "advice": advice})

    def _without_data(self, request: DiagnoseRequest) -> DiagnoseReply:
        known = {
            "model": self._bundle.name,
            "version": self._bundle.version,
            "horizon": request.horizon,
            "space": request.space,
            "windows": 0,
            "errors": {},
            "curve": {},
            "regime": "undetermined",
            "reason": "the model was imported without data to measure it on",
            "seeds": 0,
            "provisional": True,
            "advice": "Send episodes to POST /diagnose, or import the model again with --data.",
        }
        return DiagnoseReply.model_validate(dict.fromkeys(DiagnoseReply.model_fields) | known)
