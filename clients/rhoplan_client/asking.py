"""Getting a plan, even where the server refuses something that the controller itself added to the request."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Any, Protocol

from rhoplan_client.errors import RequestError
from rhoplan_client.levels import Levels
from rhoplan_client.limits import LIMIT_FIELDS, Limits
from rhoplan_client.past import Observation, Past
from rhoplan_client.results import Plan

# What the controller remembers for the server's sake, and can do without.
_MEMORY = frozenset({"history", "past_actions", "past_disturbances", "adaptation", "warm_start"})
_OUTSIDE_PLANS = ("fallback", "idle")  # Actions that no plan has kept within the bounds.

_log = logging.getLogger("rhoplan_client")


class Planner(Protocol):
    def plan(self, observation: Observation, model: str | None = None, **fields: Any) -> Plan: ...


class Asker:
    """The same request would be refused again at every decision, so it is put right and sent once more.

    That happens when a wrong observation was remembered during an outage, when another model takes over, and when
    a fallback lies further outside the bounds than `max_action_change` allows, or outside them while `min_hold` lasts.
    """

    def __init__(self, planner: Planner, model: str | None) -> None:
        self._planner, self._model = planner, model
        self._version: str | None = None
        self._bounds: tuple[list[float], list[float]] | None = None  # The model's own, which no plan holds.
        self.levels: Levels | None = None  # Of the model that last answered, if it has discrete actions.

    def ask(
        self, observation: Observation, request: Mapping[str, Any], once: Mapping[str, Any], past: Past, started: float
    ) -> Plan:
        """`once` is the part of `request` that this call of `act` gave, which is never changed.

        What the server refuses of `past` is forgotten. All tries share the request's `timeout_s`, counted from
        `started`, a `time.perf_counter()` reading.
        """
        looked_up, released, timeout_s = False, False, request.get("timeout_s")
        if past.newest and past.newest.status in _OUTSIDE_PLANS:
            request = self._in_reach(request, once, past)
        while True:
            try:
                plan = self._planner.plan(observation, self._model, **request)
            except RequestError as error:
                blamed = error.fields & request.keys()
                if "min_hold" in blamed and not blamed.isdisjoint(LIMIT_FIELDS) and not released:
                    if (eased := self._released(request, once, past)) is None:
                        raise
                    request, released = eased, True
                elif "max_action_change" in blamed:
                    if looked_up or not _may_jump(once, past):
                        raise
                    if hasattr(self._planner, "_bounds"):
                        self._bounds = self._planner._bounds(self._model, **_time_left(timeout_s, started))
                    request, looked_up = self._in_reach(request, once, past), True
                elif ours := (blamed - once.keys()) & _remembered(past):
                    _log.warning("planning without what was remembered, which the server refused: %s", error)
                    dropped = (ours | _MEMORY) - once.keys()
                    request = {name: value for name, value in request.items() if name not in dropped}
                    past.disown(newest_too="previous_action" in dropped)
                else:
                    raise
                request = {**request, **_time_left(timeout_s, started)}
            else:
                if plan.version != self._version:
                    self._version, self._bounds = plan.version, self._bounds if looked_up else None
                    self.levels = Levels(plan.action_levels, plan.action_names or ()) if plan.action_levels else None
                return plan

    def _in_reach(self, request: Mapping[str, Any], once: Mapping[str, Any], past: Past) -> Mapping[str, Any]:
        """The bounds win over the change limit: it is counted from just close enough to the nearest of them."""
        if "max_action_change" not in request or past.newest is None or not _may_jump(once, past):
            return request
        before = past.newest.action
        limits = Limits.of(request, len(before))
        if self._bounds and len(self._bounds[0]) == len(before):
            limits = limits.within(*self._bounds)
        moved = limits.in_reach(before)
        if len(pending := request.get("pending_actions", ())):
            return {**request, "pending_actions": [*pending[:-1], moved]}
        return {**request, "previous_action": moved}

    def _released(self, request: Mapping[str, Any], once: Mapping[str, Any], past: Past) -> Mapping[str, Any] | None:
        """The bounds win over `min_hold`: an action that lies outside them is not held. None if this call is at fault.

        It is not where the level has lasted long enough, and the server was sent too few actions to see that.
        """
        if past.newest is None:
            return None
        before, levels, min_hold = past.newest.action, self.levels, request["min_hold"]
        if not (levels and len(levels.names) == len(before)):
            kept = {name: value for name, value in request.items() if name != "min_hold"}
            return kept if _may_jump(once, past) else None
        limits = Limits.of(request, len(before))
        outside = (before < limits.low) | (before > limits.high)
        if not _may_jump(once, past) and (outside & levels.held(min_hold, past.actions())).any():
            return None
        holds = zip(levels.names, levels.levels, levels.holds(min_hold), outside, strict=True)
        return {**request, "min_hold": {name: 1 if free else hold for name, own, hold, free in holds if own}}


def _remembered(past: Past) -> frozenset[str]:
    """The fields that the controller filled in. Before the first decision, the rest are the constructor's."""
    return (_MEMORY if past.decisions else frozenset()).union(["previous_action"] if past.newest else [])


def _may_jump(once: Mapping[str, Any], past: Past) -> bool:
    """Whether the last action may lie out of reach of the bounds through no contradiction in this call."""
    if past.newest is None or ("previous_action" in once and not past.pending) or len(once.get("pending_actions", ())):
        return False
    return past.newest.status in _OUTSIDE_PLANS or once.keys().isdisjoint(LIMIT_FIELDS)


def _time_left(timeout_s: float | None, started: float) -> dict[str, float]:
    return {} if timeout_s is None else {"timeout_s": max(0.0, timeout_s - (time.perf_counter() - started))}
