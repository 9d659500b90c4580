"""One trial of one planner: a closed-loop episode, in a simulator or inside the model."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.record import Record
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.forecasts import column_errors, misses_along, sample_windows
from rhoplan.engine.local import Local
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.planning.fidelity import make_fidelity
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.step_control import finish
from rhoplan_client.drive import Run, run_episode
from rhoplan_client.envs import Environment, make_env
from rhoplan_client.episode import Policy, play
from rhoplan_client.errors import RequestError
from rhoplan_training.checks.calibration.stand_in import Faults, StandIn
from rhoplan_training.checks.calibration.tasks import NEGLIGIBLE, StatedTask, Tasks, follows
from rhoplan_training.checks.responses import doubts

Arm = Planner | Literal["random", "idle", "prior"]

# The largest plan that calibration tries is `full` at the longest horizon, whatever a server's limits are.
LIMITS = Limits(max_predictor_calls=10**7)

_LABELS = {"random": "random policy", "idle": "doing nothing", "prior": "prior alone"}
_DECISIONS = 24, 80  # A trial inside the model lasts two horizons, within these,
_MOST_STEPS = 1200  # and while `full` rolls out no more decisions than this in it, for each candidate.
_ARRIVED = 0.15  # Of the way to the goal, or else
_NOISE = 3.0  # this many of the model's errors over a few decisions.
_PRECISE = 0.003  # In goal units: a smaller error earns little.
# Twice the jitter of the actions at rest counts as 15% more error, once it is over this, where the bounds are ±1.
_WEAR, _CALM = 0.2, 0.004
_MOST_MISSED = 0.15  # Of a gain. Forecasts that miss by more do so for a disturbance, which the replayed errors hold.
_PINNED = 0.98  # Where the bounds are ±1.
_FEW, _MOST_FORECAST = 10, 50  # Decisions.
_LOST = 2.0  # In goal units.


class Course(NamedTuple):
    """What a trial asks. `stated` is a drawn goal or reference, whose score is minus its error, and not the reward."""

    stated: bool = False
    anchor: float | None = None  # In place of the bundle's.


OWN_TASK = Course()


class Arrival(NamedTuple):
    # The mean logarithm of the distance from the goal, which weighs precision as much as haste; and a charge for wear.
    log_error: float
    arrived: bool
    stayed: bool  # Within the data.


class Outcome(Record):
    score: float
    plans: int = 0
    exits: dict[int, int] = {}  # Predictor calls by depth, over all the plans.


@dataclass(frozen=True)
class Venue:
    """Where trials are run. It is sent to each worker."""

    bundle: Bundle[WorldModelManifest]
    env: str | None  # None: inside the model.
    max_decisions: int | None = None

    def decisions(self, settles: bool = False) -> int:
        """Of a trial inside the model. One that `settles` before it is judged is not cut short to save time."""
        horizon = self.bundle.manifest.search.horizon
        usual = int(np.clip(2 * horizon if settles else min(2 * horizon, _MOST_STEPS // horizon), *_DECISIONS))
        return min(usual, self.max_decisions or usual)


def label(arm: Arm) -> str:
    return _LABELS[arm] if isinstance(arm, str) else arm.label


def fields_of(arm: Arm) -> dict[str, Any]:
    """What to send to /plan."""
    return {"preset": "policy"} if isinstance(arm, str) else {"preset": "full", **arm.model_dump(exclude_none=True)}


def anchored(bundle: Bundle[WorldModelManifest], anchor: float) -> Bundle[WorldModelManifest]:
    search = bundle.manifest.search.model_copy(update={"anchor": anchor})
    return seal(bundle.name, bundle.manifest.model_copy(update={"search": search}), bundle.files)


class Trials:
    def __init__(self, venue: Venue, engine: WorldModelEngine | None = None) -> None:
        self.engine = engine or WorldModelEngine(venue.bundle, RuntimeOptions(), LIMITS)
        self._venue, self._manifest = venue, venue.bundle.manifest
        self._engines = {None: self.engine, self._manifest.search.anchor: self.engine}
        self._tasks = Tasks(self._manifest, self.engine.heldout)

    def run(self, arm: Arm, seed: int, course: Course = OWN_TASK) -> Outcome:
        if course.anchor not in self._engines:
            bundle = anchored(self._venue.bundle, course.anchor or 0.0)
            self._engines[course.anchor] = WorldModelEngine(bundle, RuntimeOptions(), LIMITS)
        planner = Local(self._engines[course.anchor])
        with _without_warnings():
            if self._venue.env and not course.stated:
                return self._simulate(planner, arm, seed)
            return self._rehearse(planner, arm, seed, course.stated)

    def arrive(self, planner: Planner, seed: int, decisions: int) -> Arrival:
        task = self._tasks.journey(seed, decisions)
        robot, extent = StandIn(self.engine.dynamics(), self._faults, task.start), self._manifest.extent
        with _without_warnings(), suppress(RequestError):  # A model that has gone wild may have no finite plan.
            policy = self._controlled(Local(self.engine), planner, robot, task, Run(seed))
            play(robot, policy, seed, max_decisions=decisions)
        if len(robot.predicted) < decisions:
            return Arrival(math.log(_LOST), False, False)
        assert extent is not None
        seen, goal, start = np.array(robot.predicted), task.targets[0], task.start.observation
        errors, way = self._tasks.distances(seen, goal), self._tasks.distances(start, goal)
        noise = self._tasks.distances(np.nan_to_num(goal) + self._forecast_errors, goal)
        arrived = np.median(errors[-max(1, decisions // 5) :]) < max(_ARRIVED * way, _NOISE * noise)
        stayed = not any(extent.unfamiliar(each, self._manifest.interface) for each in seen[::4])
        resting = self._manifest.interface.unit_actions(np.array(robot.actions[-max(2, decisions // 5) :]))
        if not arrived and robot.disturbances and (np.abs(np.median(resting, axis=0)) > _PINNED).all():
            # A heater cannot cool a sunny room. It has done what it can, if easing off would have ended further away.
            eased = np.mean([robot.actions[-1], self._manifest.interface.action_scaling[0]], axis=0)
            play(robot, lambda _: eased, seed, max_decisions=decisions)
            arrived = errors[-1] < self._tasks.distances(robot.predicted[-1], goal)
        wear = _WEAR * math.log1p(np.abs(np.diff(resting, axis=0)).mean() / _CALM)
        return Arrival(float(np.log(np.minimum(errors, _LOST) + _PRECISE).mean()) + wear, bool(arrived), stayed)

    def heldout_request(self, arm: Arm, seed: int) -> PlanRequest:
        """In mid-run, at a held-out state. A model with no objective of its own aims at the end of that episode."""
        episode, now = self._tasks.moment(np.random.default_rng(seed))
        past = slice(max(0, now - self.engine.dynamics().history - 1), now)
        interface = self._manifest.interface
        actions, outside = np.hsplit(episode.actions, [interface.action_size])
        fields: dict[str, Any] = {
            "observation": episode.observations[now].tolist(),
            "history": episode.observations[past].tolist(),
            "past_actions": actions[past].tolist(),
            "warm_start": actions.take(now + np.arange(self._manifest.search.horizon), 0, mode="clip").tolist(),
            "seed": seed,
        }
        if interface.disturbances:
            fields["disturbances"] = dict(zip(interface.disturbance_names, outside[now].tolist(), strict=True))
        if self._manifest.goal is None and "reward" not in self._manifest.heads:
            fields["goal"] = episode.observations[-1].tolist()
        return PlanRequest.parse({**fields, **fields_of(arm)})

    @np.errstate(all="ignore")
    def forecast_ratios(self, planners: Sequence[Planner]) -> list[float]:
        """The error of each one's depth on held-out episodes, over the deepest exit's, in the column where that is
        greatest.
        """
        model, episodes = self.engine.dynamics(), self.engine.heldout
        horizon = min(self._manifest.search.horizon, max(map(len, episodes)), _MOST_FORECAST)
        least = NEGLIGIBLE * np.array(self._manifest.goal_units[: self._manifest.interface.observation_size])
        z, _, actions, truth = sample_windows(model, episodes, horizon, model.history)
        errors = []
        for planner in [Planner(depth=model.depths[-1]), *planners]:
            level = make_fidelity(model, planner, 1).level
            misses = misses_along(model, lambda *given: finish(level.step(*given)), z, actions, truth)  # noqa: B023
            errors.append(np.sqrt(np.square(misses).mean(axis=0)) + least)
        return [float((each / errors[0]).max()) for each in errors[1:]]

    def allowing_refusals(self) -> AbstractContextManager[None]:
        """A derivative may be impossible to integrate from some states. No other model has cause to refuse a trial."""
        return suppress(RequestError) if self._manifest.tol else nullcontext()

    def _simulate(self, planner: Local, arm: Arm, seed: int) -> Outcome:
        limit, repeat = self._venue.max_decisions, self._manifest.interface.action_repeat
        if blind := self._blind(arm, seed):
            return Outcome(score=play(self._env, blind, seed, action_repeat=repeat, max_decisions=limit).rewards.sum())
        run = run_episode(planner, self._env, seed, max_decisions=limit, **fields_of(arm))
        return Outcome(score=run.total_return, plans=len(run.compute_ms), exits=run.exits)

    def _rehearse(self, planner: Local, arm: Arm, seed: int, stated: bool) -> Outcome:
        decisions, run = self._venue.decisions(stated and follows(seed)), Run(seed)
        task = self._tasks.draw(seed, decisions) if stated else None
        start = task.start if task else self._tasks.moment(np.random.default_rng(seed))
        robot = StandIn(self.engine.dynamics(), self._faults, start)
        policy = self._blind(arm, seed) or self._controlled(planner, arm, robot, task, run)
        score = 0.0
        with self.allowing_refusals():  # The rest of the episode is then lost.
            score = play(robot, policy, seed, max_decisions=decisions).rewards.sum()
        if task:
            observed = np.reshape(robot.predicted, (-1, self._manifest.interface.observation_size))
            score = -self._tasks.error(task, observed, decisions)
        return Outcome(score=score, plans=len(run.compute_ms), exits=run.exits)

    def _controlled(self, planner: Local, arm: Arm, robot: StandIn, task: StatedTask | None, run: Run) -> Policy:
        """The real controller, which is told the past from before the trial as if it had been running then."""
        controller = planner.controller(seed=run.seed * 2**20, **fields_of(arm), **(task.fields if task else {}))
        if task and len(task.targets) > 1:
            controller.follow(task.rows)
        rows = self.engine.dynamics().history + 1

        def policy(observation: Reals) -> Reals:
            past = {"history": robot.observations[-rows - 1 : -1], "past_actions": robot.actions[-rows:]}
            if robot.disturbances:
                past["past_disturbances"] = robot.past_disturbances[-rows:]
            outside = {"disturbances": robot.disturbances} if robot.disturbances else {}
            # Later it has all that the model uses by itself.
            action = controller.act(
                observation, None, **outside, **(past if robot.actions and len(robot.predicted) < rows else {})
            )
            assert controller.last_plan is not None
            run.count(controller.last_plan)
            return action

        return policy

    def _blind(self, arm: Arm, seed: int) -> Policy | None:
        """Doing nothing is holding the mean recorded action: a throttle of 0 would be far too easy to beat."""
        low, high = self._manifest.interface.action_low, self._manifest.interface.action_high
        if arm == "idle":
            usual = np.clip(
                np.concatenate([each.actions for each in self.engine.heldout]).mean(axis=0)[: len(low)], low, high
            )
            return lambda _: usual
        rng = np.random.default_rng(seed)
        return (lambda _: rng.uniform(low, high)) if arm == "random" else None

    @cached_property
    def _env(self) -> Environment:
        assert self._venue.env is not None
        return make_env(self._venue.env)

    @cached_property
    @np.errstate(all="ignore")
    def _forecast_errors(self) -> Reals:
        episodes = self.engine.heldout
        return np.nan_to_num(column_errors(self.engine.dynamics(), episodes, min(_FEW, *map(len, episodes))), posinf=0)

    @cached_property
    def _faults(self) -> Faults:
        """An action's gain is as doubtful as the log leaves it, or as the model's forecasts of the slow columns are."""
        manifest, episodes, ahead = self._manifest, self.engine.heldout, _FEW // 2
        moves = [
            manifest.interface.kinds.difference(each.observations[ahead:], each.observations[:-ahead])
            for each in episodes
        ]
        moved = np.sqrt(np.square(np.vstack(moves)).sum(axis=0) / max(1, sum(map(len, moves))))
        missed = (self._forecast_errors / (moved + 1e-30))[self._tasks.goal_columns].max()
        known = doubts(manifest.check.responses, manifest) if manifest.check else {}
        each_action = [max(min(missed, _MOST_MISSED), known.get(name, 0)) for name in manifest.interface.action_labels]
        return Faults.of(self.engine.dynamics(), episodes, each_action)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """A controller warns of infeasible plans and unfamiliar states. Planners are tried here that are sure to fail."""
    logger = logging.getLogger("rhoplan_client")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
