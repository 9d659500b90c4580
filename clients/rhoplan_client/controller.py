"""The state that a control loop carries between plans, since the server keeps none."""

from __future__ import annotations

import copy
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
from rhoplan_client.errors import BadSetting, Infeasible, PlanExhausted, Unavailable
from rhoplan_client.following import LONGEST_HORIZON, Course
from rhoplan_client.limits import Limits, as_action
from rhoplan_client.past import LONGEST_HISTORY, Decision, Observation, Past, is_finite
from rhoplan_client.recording import Arrival, Recorder
from rhoplan_client.results import Plan

Status = Literal["planned", "infeasible", "replayed", "fallback", "late"]
OnInfeasible = Literal["play", "fallback", "raise"]

_TARGETS = ("goal", "reference")
_START = ("history", "past_actions", "adaptation")  # Given to the constructor, they are true of one moment only.

_log = logging.getLogger("rhoplan_client")


class Controller:
    """Call `act` once a decision. It sends the warm start, history, past actions and adaptation for you.

    If a reply fails, takes more than `timeout_s` or holds no searched plan, it plays the rest of its last plan. When
    that runs out it returns `fallback`. With none, it plays a reply that came, or else raises PlanExhausted. A
    refused request always raises.

    `delay` is how many decisions pass between an `act` and the start of the action that it returned. The actions
    in between are sent as `pending_actions`; until there are that many, the robot is taken to be running `idle`.
    `on_infeasible` is what to do with a plan that breaks a constraint. `record` is a folder to write episodes in.
    Other keywords, such as `preset` and `max_action_change`, go into every request. With a `seed`, the n-th
    decision since `reset` has `seed + n`.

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
        on_infeasible: OnInfeasible = "play",
        record: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> None:
        if delay < 0:
            raise BadSetting(f"delay is a number of decisions, 0 or more, not {delay}")
        if delay and idle is None:
            raise BadSetting("delay needs idle: the action that the robot runs until the first planned one arrives")
        if on_infeasible not in get_args(OnInfeasible):
            raise BadSetting(f"on_infeasible is one of {', '.join(get_args(OnInfeasible))}, not {on_infeasible!r}")
        if on_infeasible == "fallback" and fallback is None:
            raise BadSetting('on_infeasible="fallback" needs a fallback')
        self._asker, self._delay, self._seed = Asker(planner, model), delay, seed
        self._fallback = None if fallback is None else as_action(fallback, "fallback")
        self._idle = as_action(idle, "idle") if delay and idle is not None else None
        self._on_infeasible = on_infeasible
        self._fields = _given({**fields, "timeout_s": timeout_s})
        # What replies have shown of the server and its model. It outlasts an episode.
        self._history_rows = LONGEST_HISTORY
        self._server_takes_past = self._sizes_fit = False
        self._horizons: dict[str, int] = {}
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
        self._rest: list[NDArray[np.float64]] = []
        self._past = Past(self._delay, self._idle)
        self._course: Course | None = None
        self._adaptation: Any = None
        self._reward = math.nan
        self._warned_unfamiliar = False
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
        started, once = time.perf_counter(), _given({"goal": goal, **fields})
        decided, self.last_error = None, None
        try:
            if "previous_action" in once:
                self._past.correct(as_action(once["previous_action"], "previous_action"))
            self._record(observation)
            request = self._request(once)
            try:
                plan = self._accept(self._asker.ask(observation, request, once, self._past, started), request)
            except Unavailable as error:
                plan, self.last_error = None, error
            decided = self._decide(plan, request)
            return decided.action.copy()
        finally:
            if decided is None:
                # The robot has left the plan, so the rest of it must never be replayed.
                self._rest, self.status = [], None
            self._past.add(observation, decided)

    def earned(self, reward: float) -> None:
        """For the recording: the reward since the last `act`."""
        self._reward = float(reward) if is_finite(reward) else math.nan

    def finish(self, observation: Observation, *, terminated: bool = False) -> None:
        """Record an episode's last observation, and `reset`. `terminated` means that nothing can follow it."""
        self._record(observation, bool(terminated))
        self.reset()

    def _record(self, observation: Observation, terminated: bool = False) -> None:
        if self._recorder:
            self._recorder.add(Arrival(copy.deepcopy(observation), self._past.running, self._reward, terminated))
        self._reward = math.nan

    def _request(self, once: dict[str, Any]) -> dict[str, Any]:
        """This call's fields, over what the controller carries, over the constructor's."""
        retargeted = any(name in once for name in _TARGETS)
        outdated = (_TARGETS if retargeted or self._course else ()) + (_START if self._past.decisions else ())
        standing = {name: value for name, value in self._fields.items() if name not in outdated}
        history, ran = self._past.latest(self._history_rows)
        carried = {
            "warm_start": self._rest or None,
            "history": history or None,
            "previous_action": self._past.newest.action if self._past.decisions and self._past.newest else None,
            "pending_actions": [each.action for each in self._past.pending] or None,
            "seed": None if self._seed is None else self._seed + self._past.decisions,
        }
        if self._server_takes_past:
            carried["past_actions"] = None if "history" in once else ran or None
            carried["adaptation"] = self._adaptation if {**standing, **once}.get("adapt") else None
        request = {**standing, **_given(carried), **once}
        if self._course and not retargeted:
            # A window that is too long costs only bytes. One that is too short would stop the plan at its end.
            horizon = request.get("horizon") or self._horizons.get(_preset(request), LONGEST_HORIZON)
            first = self._past.decisions + len(request.get("pending_actions", ()))
            request["reference"] = self._course.window(first, horizon)
        return request

    def _accept(self, plan: Plan, request: Mapping[str, Any]) -> Plan:
        """Check a reply against the controller's own actions, and learn from it."""
        size = plan.actions.shape[1]
        for name, action in (("fallback", self._fallback), ("idle", self._idle)):
            if action is not None and len(action) != size:
                fault = Unavailable if self._sizes_fit else BadSetting
                raise fault(f"{name} has {len(action)} numbers, but the actions of {plan.model} have {size}")
        if self._past.newest and len(self._past.newest.action) != size:
            raise Unavailable(f"the reply's actions have {size} numbers, unlike those before")
        self.last_plan, self._sizes_fit, self._server_takes_past = plan, True, "source" in plan.raw
        # `surprise` needs one row more than the plan does, since it predicts from the decision before.
        self._history_rows = LONGEST_HISTORY if plan.history is None else plan.history + self._server_takes_past
        if "reference" in request and "horizon" not in request:
            self._horizons[_preset(request)] = max(plan.settings.horizon, self._horizons.get(_preset(request), 1))
        if request.get("adapt"):
            self._adaptation = plan.adaptation
        if self._recorder:
            self._recorder.model = plan.model
        if plan.unfamiliar and not self._warned_unfamiliar:
            self._warned_unfamiliar = True
            _log.warning("plans may be wrong: unfamiliar, far from the training data: %s", ", ".join(plan.unfamiliar))
        return plan

    def _decide(self, plan: Plan | None, request: Mapping[str, Any]) -> Decision:
        if plan is not None and not plan.late:
            if plan.feasible is not False:
                return self._play("planned", list(plan.actions))
            broken = [name for name, margin in (plan.margins or {}).items() if margin is None or margin <= 0]
            reason = f"no plan was found that keeps {', '.join(broken) or 'the constraints'}"
            if self._on_infeasible == "raise":
                raise Infeasible(reason, plan)
            if self._on_infeasible == "fallback" and self._fallback is not None:
                return self._play("fallback", [self._fallback], reason)
            return self._play("infeasible", list(plan.actions), reason)
        reason = f"no new plan: {self.last_error or 'the deadline passed before the search had one'}"
        if self._rest and self._past.newest:
            # This decision's limits may be tighter than those under which the plan was made.
            before = self._past.newest.action
            action = Limits.of(request, len(before)).enforce(self._rest[0], before)
            return self._play("replayed", [action, *self._rest[1:]], reason)
        if self._fallback is not None:
            return self._play("fallback", [self._fallback], reason)
        if plan is not None:
            return self._play("late", [plan.actions[0]], reason)  # The rest of it is no plan to replay.
        raise PlanExhausted(f"no plan is left to play: {self.last_error}") from self.last_error

    def _play(self, status: Status, actions: list[NDArray[np.float64]], reason: str = "") -> Decision:
        if reason and status != self.status:  # Once for each spell: logging takes the control loop's time.
            _log.warning("%s. The status is now %s", reason, status)
        self.status, self._rest = status, actions[1:]
        return Decision(actions[0].copy(), status)


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _preset(request: Mapping[str, Any]) -> str:
    return str(request.get("preset", "auto"))
