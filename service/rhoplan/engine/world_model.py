"""Answers requests to one world model."""

import io
from functools import cached_property

import numpy as np

from rhoplan.bundle.episodes import Episode, load_episodes
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.engine.adaptation import Watcher
from rhoplan.engine.diagnose import Diagnoser
from rhoplan.engine.inputs import Reader
from rhoplan.engine.messages import Limits
from rhoplan.engine.monitor import Monitor
from rhoplan.engine.plan_job import PlanJob, Served
from rhoplan.engine.plan_messages import PlanReply, PlanRequest, WorldModelInfo
from rhoplan.engine.presets import presets_of
from rhoplan.engine.setups import Setups
from rhoplan.engine.tasks import Tasks
from rhoplan.engine.usual import Usual
from rhoplan.errors import BadBundle
from rhoplan.planning.deadline import Pace
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions


class WorldModelEngine:
    """Warm once constructed, and safe to call from several threads: a request keeps its state to itself."""

    def __init__(self, bundle: Bundle[WorldModelManifest], options: RuntimeOptions, limits: Limits) -> None:
        self.name, self.version, self.bundle = bundle.name, bundle.version, bundle
        self._limits = limits
        self.sessions = Sessions(bundle, options)
        try:
            self.dynamics().warm()
            heldout = bundle.files.get(HELDOUT_FILE)
            self.heldout: list[Episode] = load_episodes(io.BytesIO(heldout)) if heldout else []
            usual = Usual(self.dynamics, self.heldout) if self.heldout else None
            monitor = Monitor(self.dynamics, self.heldout, usual.columns if usual else None, self.version)
            reader = Reader(bundle.manifest.interface)
            tasks = Tasks(bundle.manifest, reader, self.heldout)
            setups = Setups(self.dynamics(), tasks, limits)
            self._served = Served(
                self.name, self.version, self._limited, reader, tasks, setups, usual, Watcher(usual), monitor, Pace()
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BadBundle(f"its files do not fit its manifest: {error}") from error
        self.diagnose = Diagnoser(bundle, self.heldout, self._limited, options, limits)

    def dynamics(self) -> Dynamics:
        """A new view of the model, with its own meter."""
        return open_dynamics(self.sessions)

    def start(self, request: PlanRequest, arrived: float | None = None) -> PlanJob:
        """Checks the request, and does no searching yet. `arrived` is a `time.perf_counter()` reading."""
        return PlanJob(self._served, request, arrived)

    def plan(self, request: PlanRequest, arrived: float | None = None) -> PlanReply:
        return PlanReply.model_validate(self.start(request, arrived).finish())

    def info(self) -> WorldModelInfo:
        manifest, interface = self.bundle.manifest, self.bundle.manifest.interface
        kinds, names = interface.kinds, interface.columns
        return WorldModelInfo(
            name=self.name,
            version=self.version,
            dynamics=manifest.dynamics,
            env=manifest.env,
            observation_size=interface.observation_size,
            observation={entry.name: list(entry.shape) for entry in interface.observation},
            angles=[names[at] for at in kinds.angles],
            degrees=[names[at] for at in kinds.degrees],
            heading=None if kinds.heading is None else names[kinds.heading],
            quaternion=[names[at] for at in kinds.quaternion] or None,
            position=[names[at] for at in kinds.position],
            velocity=[names[at] for at in kinds.velocity],
            disturbance_names=interface.disturbance_names,
            action_levels=[list(levels) or None for levels in interface.action_levels] or None,
            example_observation=self._example[: interface.observation_size],
            example_disturbances=self._example[interface.observation_size + interface.action_size :],
            history=self.dynamics().history,
            action_names=list(interface.action_names) or None,
            action_low=list(interface.action_low),
            action_high=list(interface.action_high),
            action_repeat=interface.action_repeat,
            period_s=interface.period_s,
            depths=list(manifest.depths),
            horizon=manifest.search.horizon,
            presets=presets_of(manifest),
            has_reward="reward" in manifest.heads,
            goal=None if manifest.goal is None else list(manifest.goal),
            calibrated=manifest.calibration is not None,
            controls=manifest.calibration.controls if manifest.calibration else None,
            checked=manifest.check.passed if manifest.check else None,
            rho=manifest.twins[0].rho if manifest.twins else None,
        )

    def _limited(self) -> Dynamics:
        """A view for a request, which the server's limits bind."""
        model = self.dynamics()
        model.meter.most_evaluations = self._limits.max_field_evaluations
        return model

    @cached_property
    def _example(self) -> list[float]:
        """The real observation nearest to the median, which itself may not exist, and its inputs."""
        interface = self.bundle.manifest.interface
        if not self.heldout:
            rest = np.zeros(interface.observation_size + interface.input_size)
            rest[list(interface.kinds.quaternion[3:])] = 1
            return rest.tolist()
        rows = np.concatenate(
            [np.c_[each.observations[: len(each)], each.actions] for each in self.heldout], dtype=float
        )
        observations = rows[:, : interface.observation_size]
        gaps = np.abs(observations - np.median(observations, axis=0)) / (observations.std(axis=0) + 1e-12)
        return rows[gaps.sum(axis=1).argmin()].tolist()
