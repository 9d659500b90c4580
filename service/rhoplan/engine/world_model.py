"""Answers requests to one world model."""

import math
import secrets
import time
from collections.abc import Callable

import numpy as np

from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine import inputs
from rhoplan.engine.diagnose import Diagnoser
from rhoplan.engine.messages import Compute, Limits, Timing, as_matrix
from rhoplan.engine.plan_messages import PlanReply, PlanRequest, Preset, WorldModelInfo
from rhoplan.engine.presets import resolve
from rhoplan.errors import BadBundle
from rhoplan.planning.deadline import Deadline
from rhoplan.planning.objectives import Goal, Return
from rhoplan.planning.planner import Problem, act_on_prior, plan
from rhoplan.planning.strategies import make_strategy
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.world_model import Sessions, WorldModel


class WorldModelEngine:
    """Warm once constructed, and safe to call from several threads: a request keeps its state to itself."""

    def __init__(self, bundle: Bundle[WorldModelManifest], options: RuntimeOptions, limits: Limits) -> None:
        self.name, self.version, self.bundle = bundle.name, bundle.version, bundle
        self.sessions = Sessions(bundle, options)
        self.diagnose = Diagnoser(bundle, options, limits)
        self.view: Callable[[Sessions], WorldModel] = WorldModel  # An experiment may swap a learned function here.
        self._limits = limits
        try:
            WorldModel(self.sessions).warm()
            self.goal_units = inputs.goal_units(bundle)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BadBundle(f"its files do not fit its manifest: {error}") from error

    @np.errstate(all="ignore")  # A candidate that overflows ranks last.
    def plan(self, request: PlanRequest, arrived: float | None = None) -> PlanReply:
        """`arrived` is a `time.perf_counter()` reading."""
        started = time.perf_counter()
        arrived = started if arrived is None else arrived
        manifest, interface = self.bundle.manifest, self.bundle.manifest.interface
        features = inputs.features_of(request, manifest)
        chosen = resolve(request, manifest, self._limits)
        goal = inputs.goal_of(request, manifest, self.goal_units)
        pending = as_matrix(request.pending_actions or [], interface.action_size, "pending_actions")
        warm_start = as_matrix(request.warm_start or [], interface.action_size, "warm_start")
        constraints = inputs.constraints_of(request, interface, pending)
        seed = secrets.randbits(31) if request.seed is None else request.seed

        model = self.view(self.sessions)
        horizon = chosen.settings.horizon
        problem = Problem(
            z=model.encode(features),
            horizon=horizon,
            objective=Goal(model, *goal) if goal else Return(model, manifest.search.discount, chosen.use_value),
            constraints=inputs.unit_constraints(constraints, interface),
            prior=model.prior if chosen.use_prior else None,
            pending=inputs.unit_actions(pending, interface),
            warm_start=(
                inputs.unit_actions(warm_start.take(range(horizon), axis=0, mode="clip"), interface)
                if len(warm_start)
                else None
            ),
            anchor=manifest.search.anchor,
        )
        strategy = make_strategy(model, chosen.planner)
        deadline = Deadline(math.inf if request.deadline_ms is None else arrived + request.deadline_ms / 1000)
        if request.preset == "policy":
            result = act_on_prior(model.prior, problem, strategy)
        else:
            result = plan(problem, strategy, chosen.search, np.random.default_rng(seed), deadline)

        actions = constraints.enforce(interface.robot_actions(result.actions)).tolist()
        meter = model.meter
        return PlanReply(
            model=self.name,
            version=self.version,
            action=actions[0],
            actions=actions,
            action_repeat=interface.action_repeat,
            history=interface.frames - 1,
            predicted_return=result.score,
            stopped="done" if result.iterations == chosen.settings.iterations else "deadline",
            iterations_done=result.iterations,
            seed=seed,
            settings=chosen.settings,
            compute=Compute(
                blocks=meter.blocks,
                baseline_blocks=chosen.baseline_blocks,
                predictor_calls=meter.predictor_calls,
                exits=dict(sorted(meter.exits.items())),
                macs=meter.macs,
            ),
            timing=Timing.since(arrived, started),
        )

    def info(self) -> WorldModelInfo:
        manifest, interface = self.bundle.manifest, self.bundle.manifest.interface
        presets: list[Preset] = ["auto", "router", "full", "paper"]
        return WorldModelInfo(
            name=self.name,
            version=self.version,
            env=manifest.env,
            observation_size=interface.observation_size,
            observation={entry.name: list(entry.shape) for entry in interface.observation},
            history=interface.frames - 1,
            action_low=list(interface.action_low),
            action_high=list(interface.action_high),
            action_repeat=interface.action_repeat,
            period_s=interface.period_s,
            depths=list(manifest.depths),
            horizon=manifest.search.horizon,
            presets=[*presets, "policy"] if "prior" in manifest.heads else presets,
            has_reward="reward" in manifest.heads,
            goal=None if manifest.goal is None else list(manifest.goal),
            calibrated=manifest.calibration is not None,
            controls=manifest.calibration.controls if manifest.calibration else None,
            rho=manifest.twins[0].rho if manifest.twins else None,
        )
