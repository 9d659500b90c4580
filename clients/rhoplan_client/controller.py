"""The state that a control loop carries between plans, since the server keeps none."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan_client.asking import Asker, Planner
from rhoplan_client.doubts import DOUBTS, describe, why_infeasible
from rhoplan_client.errors import BadSetting, Doubtful, Infeasible, PlanExhausted, RequestError, Unavailable
from rhoplan_client.following import LONGEST_HORIZON, Course
from rhoplan_client.forecasts import Forecast, standing
from rhoplan_client.levels import Levels
from rhoplan_client.limits import Limits, as_action
from rhoplan_client.past import LONGEST_HISTORY, Decision, Observation, Past
from rhoplan_client.plain import Rows, has_gap, is_finite, plain
from rhoplan_client.recording import Arrival, Recorder
from rhoplan_client.results import Plan

Status = Literal["planned", "doubtful", "infeasible", "replayed", "fallback", "late"]
Response = Literal["play", "fallback", "raise"]

_TARGETS = ("goal", "reference")
# Given to the constructor, these are true of one moment only.
_START = ("history", "past_actions", "past_disturbances", "adaptation")

_log = logging.getLogger("rhoplan_client")


class Controller:
    """Call `act` once a decision. It sends the warm start, adaptation and past, disturbances included, for you.

    In an outage it plays the rest of its last plan. When that runs out it returns `fallback`. With none, it plays a
    reply that came, or else raises PlanExhausted. An outage is a reply that fails, takes more than `timeout_s` or
    holds no searched plan; a reading or a present disturbance that is not finite; a reading that has frozen; or a
    model that has gone away or can score no plan. Any other refusal raises.

    `idle` is what the robot runs until the first planned action starts, so `max_action_change` counts from it.
    `delay` is how many decisions pass between an `act` and the start of the action that it returned. The actions
    in between are sent as `pending_actions`. `on_infeasible` is what to do with a plan that breaks a constraint, or
    that nothing checked, and `on_doubt` with one whose model cannot be trusted. `record` is a folder for episodes.
    Other keywords, such as `preset` and `max_action_change`, go into every request. With a `seed`, the n-th
    decision since `reset` has `seed + n`. A forecast in `disturbances` starts at `reset`, and moves on by itself.
    A model with data and no prior is corrected by its recent errors, unless `adapt` is False.

    After each `act`, `status` says where the action came from; `last_plan` is the latest reply, and `last_error`
    is why this decision had none.
    """

    def __init__(
        self,
        planner: Planner,
        model: str | None = None,
        *,
        fallback: ArrayLike | None = None,
        timeout_s: float | None = None,
        delay: int = 0,
        idle: ArrayLike | None = None,
        seed: int | None = None,
        on_infeasible: Response = "play",
        on_doubt: Response = "play",
        record: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> None:
        if delay < 0:
            raise BadSetting(f"delay is a number of decisions, 0 or more, not {delay}")
        if delay and idle is None:
            raise BadSetting("delay needs idle: the action that the robot runs until the first planned one arrives")
        for name, response in (("on_infeasible", on_infeasible), ("on_doubt", on_doubt)):
            if response not in get_args(Response):
                raise BadSetting(f"{name} is one of {', '.join(get_args(Response))}, not {response!r}")
            if response == "fallback" and fallback is None:
                raise BadSetting(f'{name}="fallback" needs a fallback')
        self._asker, self._delay, self._seed = Asker(planner, model), delay, seed
        self._fallback = None if fallback is None else as_action(fallback, "fallback")
        self._idle = None if idle is None else as_action(idle, "idle")
        self._on_infeasible, self._on_doubt = on_infeasible, on_doubt
        self._fields = {"adapt": "auto", **_given({**fields, "timeout_s": timeout_s})}
        if "disturbances" in self._fields:
            self._fields["disturbances"] = plain(self._fields["disturbances"])
        # What replies have shown of the server and its model. It outlasts an episode.
        self._history_rows, self._answered = LONGEST_HISTORY, False
        self._horizons: dict[tuple[str, str, bool], int] = {}
        self._recorder: Recorder | None = None
        self.reset()
        if record is not None:
            if not hasattr(planner, "models"):
                raise BadSetting("record needs a planner that can describe its models, as Client and rhoplan.load can")
            self._recorder = Recorder(Path(record).expanduser(), planner.models, model)

    def reset(self) -> None:
        """Forget the episode, with its trajectory and adaptation, and write out what is recorded of it."""
        self.status: Status | None = None
        self.last_plan: Plan | None = None
        self.last_error: Unavailable | None = None
        self._rest: list[list[float]] = []
        self._past = Past(self._delay, self._idle if self._delay or "previous_action" not in self._fields else None)
        self._course: Course | None = None
        self._adaptation: Any = None
        self._reward = math.nan
        self._warned: Iterable[str] = ()  # The codes of the latest reply.
        self._bridged: list[str] = []  # The disturbances whose latest forecasts had gaps.
        if self._recorder:
            self._recorder.flush()

    def close(self) -> None:
        """Write out and stop the recording. The client stays open."""
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close()

    def __enter__(self) -> Controller:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def follow(self, rows: Iterable[Observation] | None) -> None:
        """Track a trajectory from the next `act` on, in place of any standing goal. None stops.

        Each row is shaped like a goal. Row k is the target for k + 1 decisions after that `act`; the last one holds.
        """
        self._course = None if rows is None else Course(rows, self._past.decisions)

    def act(self, observation: Observation, goal: Observation | None = None, **fields: Any) -> NDArray[np.float64]:
        """The action to hold for the model's `action_repeat` steps. `goal` and `fields` are for this decision only."""
        started, reading = time.perf_counter(), plain(observation)
        once = _given(fields) if fields else fields
        if goal is not None:
            once["goal"] = goal
        present = self._forecast(once) if "disturbances" in once or "disturbances" in self._fields else None
        gap = "the observation" if has_gap(reading) else "a disturbance" if present and has_gap(present) else None
        decided, self.last_error = None, None
        try:
            if "previous_action" in once:
                self._past.correct(as_action(once["previous_action"], "previous_action"))
            self._record(reading, present)
            request, plan = self._request(once), None
            if gap:
                self.last_error = Unavailable(f"{gap} holds a value that is missing or not finite")
            else:
                plan = self._ask(reading, request, once, started)
            decided = self._decide(plan, request)
            return np.array(decided.action)
        finally:
            if decided is None:
                # The robot has left the plan, so the rest of it must never be replayed.
                self._rest, self.status = [], None
            self._past.add(None if gap else reading, decided, present)

    def earned(self, reward: float) -> None:
        """For the recording: the reward since the last `act`."""
        self._reward = float(reward) if is_finite(reward) else math.nan

    def finish(self, observation: Observation, *, terminated: bool = False) -> None:
        """Record an episode's last observation, and `reset`. `terminated` means that nothing can follow it."""
        self._record(plain(observation), None, bool(terminated))
        self.reset()

    def _forecast(self, once: dict[str, Any]) -> dict[str, Any] | None:
        """Puts this decision's forecast in `once`, and gives the disturbances' present values."""
        given = once.get("disturbances")
        if given is None:
            given = standing(self._fields["disturbances"], self._past.decisions, self._delay + LONGEST_HORIZON)
        once["disturbances"], present, bridged = Forecast.of(given)
        if bridged and bridged != self._bridged:  # Once for each spell.
            _log.warning("the forecast of %s has gaps, in which the value before holds", ", ".join(map(str, bridged)))
        self._bridged = bridged
        return present

    def _record(self, reading: Observation, disturbances: dict[str, Any] | None, terminated: bool = False) -> None:
        if self._recorder:
            cause = self._past.running
            self._recorder.add(Arrival(time.perf_counter(), reading, cause, self._reward, terminated, disturbances))
        self._reward = math.nan

    def _request(self, once: dict[str, Any]) -> dict[str, Any]:
        """This call's fields, over what the controller carries, over the constructor's."""
        past, request = self._past, self._fields.copy()
        retargeted = "goal" in once or "reference" in once
        for name in (_TARGETS if retargeted or self._course else ()) + (_START if past.decisions else ()):
            request.pop(name, None)
        if self._rest:
            request["warm_start"] = Rows(self._rest)
        if past.running and "history" not in once:
            request["history"], request["past_actions"] = past.latest(self._history_rows)
            if "disturbances" in once and (felt := past.disturbances(len(request["history"]))):
                request["past_disturbances"] = felt
        if past.decisions and ("min_hold" in once or "min_hold" in request) and "history" not in once:
            request["past_actions"] = past.started(self._history_rows)  # A run is counted through a lost reading.
        if past.newest and (past.decisions or not past.pending):
            request["previous_action"] = Rows(past.newest.action)
        if past.pending:
            request["pending_actions"] = Rows([each.action for each in past.pending])
        if self._seed is not None:
            request["seed"] = self._seed + past.decisions
        if self._adaptation is not None:
            request["adaptation"] = self._adaptation
        request.update(once)
        if self._course and not retargeted:
            # A window that is too long costs only bytes. One that is too short would stop the plan at its end.
            horizon = self._horizons.get(_search(request), LONGEST_HORIZON)
            request["reference"] = self._course.window(
                past.decisions + len(request.get("pending_actions", ())), horizon
            )
        return request

    def _ask(self, reading: Any, request: Mapping[str, Any], once: Mapping[str, Any], started: float) -> Plan | None:
        """None in an outage, whose cause is then `last_error`."""
        try:
            return self._accept(self._asker.ask(reading, request, once, self._past, started), request)
        except Unavailable as error:
            self.last_error = error
        except RequestError as error:
            # A name that never answered is misspelt. One that did is being replaced, or its server is starting.
            away = error.status == 404 and self._answered
            if not (away or (error.no_finite_score and (self._rest or self._fallback))):
                raise
            self.last_error = Unavailable(error.detail)
            self.last_error.__cause__ = error
        return None

    def _accept(self, plan: Plan, request: Mapping[str, Any]) -> Plan:
        """Check a reply against the controller's own actions, and learn from it."""
        size, fault = len(plan.action), Unavailable if self._answered else BadSetting
        for name, action in (("fallback", self._fallback), ("idle", self._idle)):
            if action is not None and len(action) != size:
                raise fault(f"{name} has {len(action)} numbers, but the actions of {plan.model} have {size}")
            if action and plan.action_levels and (at := Levels(plan.action_levels).missed(action)) is not None:
                raise fault(f"{name}[{at}] is {action[at]:g}, and that action's levels are {plan.action_levels[at]}")
        if self._past.newest and len(self._past.newest.action) != size:
            raise Unavailable(f"the reply's actions have {size} numbers, unlike those before")
        self.last_plan, self._answered, self._adaptation = plan, True, plan.adaptation
        self._history_rows = plan.history_wanted or 1
        if "reference" in request:
            search, seen = _search(request), plan.settings.lookahead or plan.settings.horizon
            self._horizons[search] = max(seen, self._horizons.get(search, 1))
        if self._recorder:
            self._recorder.model = plan.model
        if plan.warnings and (new := plan.warnings.keys() - self._warned):  # Once for each spell.
            _log.warning("the plan has a warning: %s", describe(plan, new))
        self._warned = plan.warnings
        return plan

    def _decide(self, plan: Plan | None, request: Mapping[str, Any]) -> Decision:
        if plan is not None and self._fallback and "stale" in plan.warnings:
            self.last_error, plan = Unavailable(describe(plan, ["stale"])), None
        if plan is not None and not plan.late:
            return self._judge(plan, request, "planned", plan.actions.tolist())
        reason = f"no new plan: {self.last_error or 'the deadline passed before the search had one'}"
        if self._rest and self._past.newest:
            # This decision's limits may be tighter than those under which the plan was made.
            before, levels = self._past.newest.action, self._asker.levels
            limits = Limits.of(request, len(before))
            if levels and len(levels.levels) == len(before):
                action = levels.enforce(self._rest[0], self._past.actions(), limits, request.get("min_hold"))
            else:
                action = limits.enforce(self._rest[0], before)
            return self._play("replayed", [action, *self._rest[1:]], reason)
        if self._fallback:
            return self._play("fallback", [self._fallback], reason)
        if plan is not None:
            return self._judge(plan, request, "late", plan.actions[:1].tolist(), reason)  # The rest is no plan.
        raise PlanExhausted(f"no plan is left to play: {self.last_error}") from self.last_error

    def _judge(
        self, plan: Plan, request: Mapping[str, Any], status: Status, actions: list[list[float]], reason: str = ""
    ) -> Decision:
        """Play a reply's actions, unless `on_infeasible` or `on_doubt` says otherwise. The stricter one wins."""
        constraints = request.get("constraints") or ()
        infeasible = plan.feasible is False or (plan.feasible is None and bool(constraints))
        doubts = DOUBTS.intersection(plan.warnings)
        if infeasible:
            status, reason = "infeasible", why_infeasible(plan, constraints)
            if self._on_infeasible == "raise":
                raise Infeasible(reason, plan)
        if doubts and self._on_doubt != "play":
            reason = f"the plan is doubtful: {describe(plan, doubts)}"
            if self._on_doubt == "raise":
                raise Doubtful(reason, plan)
        if self._fallback and (
            (infeasible and self._on_infeasible == "fallback") or (doubts and self._on_doubt == "fallback")
        ):
            return self._play("fallback", [self._fallback], reason)
        return self._play("doubtful" if doubts and status == "planned" else status, actions, reason)

    def _play(self, status: Status, actions: list[list[float]], reason: str = "") -> Decision:
        if reason and status != self.status:  # Once for each spell: logging takes the control loop's time.
            _log.warning("%s. The status is now %s", reason, status)
        self.status, self._rest = status, actions[1:]
        return Decision(actions[0], status)


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _search(request: Mapping[str, Any]) -> tuple[str, str, bool]:
    """The fields that decide how far a plan looks."""
    return str(request.get("preset", "auto")), str(request.get("horizon")), "smoothing" in request
