"""The state that a control loop carries between plans, since the server keeps none."""

from __future__ import annotations

import copy
import logging
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan_client.errors import PlanExhausted, Unavailable
from rhoplan_client.results import Plan

Observation = ArrayLike | Mapping[str, ArrayLike]

_HISTORY = 8  # Observations remembered: no bundle stacks more.

_log = logging.getLogger("rhoplan_client")


class Planner(Protocol):
    def plan(self, observation: Observation, model: str | None = None, **fields: Any) -> Plan: ...


class Controller:
    """Call `act` once a decision. It sends the warm start, history and previous action for you.

    If a reply fails or takes more than `timeout_s`, it plays the rest of its last plan. When that runs out it
    returns `fallback`, or raises PlanExhausted if there is none. A refused request always raises.

    `delay` is how many decisions pass between an `act` and the start of the action that it returned. The actions
    in between are sent as `pending_actions`; until there are that many, the robot is taken to be running `idle`.
    Other keywords, such as `preset` and `max_action_change`, go into every request. With a `seed`, the n-th
    request since `reset` has `seed + n`.

    After each `act`, `status` is "planned", "replayed" or "fallback"; `last_plan` is the latest reply, and
    `last_error` is why this decision had none.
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
        **fields: Any,
    ) -> None:
        if delay and idle is None:
            raise ValueError("delay needs idle: the action that the robot runs until the first planned one arrives")
        self._planner, self._model, self._fallback = planner, model, fallback
        self._delay, self._idle, self._seed = delay, idle, seed
        self._fields = fields if timeout_s is None else {**fields, "timeout_s": timeout_s}
        self.reset()

    def reset(self) -> None:
        """Forget the episode."""
        self.status: Literal["planned", "replayed", "fallback"] | None = None
        self.last_plan: Plan | None = None
        self.last_error: Unavailable | None = None
        self._rest: list[NDArray[np.float64]] = []
        self._history: deque[Observation] = deque(maxlen=_HISTORY)
        self._pending: deque[ArrayLike | None] = deque([self._idle] * self._delay, maxlen=self._delay)
        self._previous = self._fields.get("previous_action")
        self._decisions = 0

    def act(self, observation: Observation, goal: Observation | None = None) -> NDArray[np.float64]:
        """The action to hold for the model's `action_repeat` steps."""
        carried = {
            "goal": goal,
            "warm_start": self._rest or None,
            "history": self._earlier() or None,
            "previous_action": self._previous,
            "pending_actions": list(self._pending) or None,
            "seed": None if self._seed is None else self._seed + self._decisions,
        }
        fields = {**self._fields, **{name: value for name, value in carried.items() if value is not None}}
        try:
            self.last_plan = self._planner.plan(observation, self._model, **fields)
            self._rest, self.status, self.last_error = list(self.last_plan.actions), "planned", None
        except Unavailable as error:
            self.last_error = error
            if self._rest:
                self.status = "replayed"
            elif self._fallback is not None:
                self._rest, self.status = [np.array(self._fallback, dtype=np.float64, ndmin=1)], "fallback"
            else:
                self._history.clear()  # Its rows would no longer be one decision apart.
                raise PlanExhausted(f"no plan is left to play: {error}") from error
            _log.warning("no new plan, so this action is %s: %s", self.status, error)
        action = self._previous = self._rest.pop(0)
        self._history.append(copy.deepcopy(observation))  # Callers often refill one buffer.
        self._pending.append(action)
        self._decisions += 1
        return action.copy()

    def _earlier(self) -> list[Observation]:
        """As many observations as the last reply said that the model uses."""
        wanted = self.last_plan.raw.get("history", _HISTORY) if self.last_plan else _HISTORY
        return list(self._history)[-wanted:] if wanted else []
