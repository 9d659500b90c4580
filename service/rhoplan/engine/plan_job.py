"""One request for a plan, from its checking to its reply."""

import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rhoplan.engine import outcome, precision
from rhoplan.engine.adaptation import Watcher
from rhoplan.engine.forecast import forecast_of
from rhoplan.engine.holds import switches_of
from rhoplan.engine.inputs import Past, Reader
from rhoplan.engine.monitor import Monitor
from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan.engine.presets import MAX_HORIZON
from rhoplan.engine.risk import DEFAULT_RISK, Lessons
from rhoplan.engine.setups import Setups
from rhoplan.engine.tasks import Tasks
from rhoplan.engine.usual import Usual
from rhoplan.errors import NoFiniteScore
from rhoplan.planning.budget import SLICE_S
from rhoplan.planning.cem import cross_entropy
from rhoplan.planning.deadline import Deadline, Pace
from rhoplan.planning.discrete import relax_and_round
from rhoplan.planning.fidelity import make_fidelity
from rhoplan.planning.gauss_newton import gauss_newton
from rhoplan.planning.planner import Planning, Problem
from rhoplan.planning.task import Work
from rhoplan.runtime.dynamics import Dynamics

_GRACE_S = 0.003  # Past the deadline, for the prior's plan: a robot can use that, and may have nothing else.
_SEARCHES = {"gauss-newton": gauss_newton, "cem": cross_entropy, "paper": cross_entropy, "policy": None}


@dataclass(frozen=True)
class Served:
    """What all the requests to one model share."""

    name: str
    version: str
    dynamics: Callable[[], Dynamics]  # A new view of the model, which the server's limits bind.
    reader: Reader
    tasks: Tasks
    setups: Setups
    usual: Usual | None
    watcher: Watcher
    monitor: Monitor
    pace: Pace


class PlanJob:
    """Making one checks the request, and raises if it is refused. Then call `advance` until it gives the reply.

    Any thread may make each call, but only one at a time. `arrived` and `deadline` are `time.perf_counter()` readings.
    """

    @np.errstate(all="ignore")
    def __init__(self, served: Served, request: PlanRequest, arrived: float | None) -> None:
        started = time.perf_counter()
        self._arrived = started if arrived is None else arrived
        self.deadline = math.inf if request.deadline_ms is None else self._arrived + request.deadline_ms / 1000
        self._served, self._request, reader = served, request, served.reader
        self._model = model = served.dynamics()

        past = reader.past(request, model.history + 1)  # One more, to encode the state before this one.
        present, interface = past.observations[-1], model.manifest.interface
        forecast = forecast_of(request, interface, 2 * MAX_HORIZON)
        self._findings = served.monitor.inspect(request, past, forecast)
        self._setup = setup = served.setups.of(request, not self._findings.unfamiliar)
        pending, horizon = reader.actions(request.pending_actions, "pending_actions"), setup.budget.horizon
        forecast = forecast[: len(pending) + horizon]
        task = served.tasks.task(setup.template, request, past.observations, forecast[len(pending) :])
        warm_start = reader.actions(request.warm_start, "warm_start")
        self._limits, unit_limits = reader.limits(request, pending)

        model.centre_on(present)
        self._reading = served.watcher.read(model, past, request, setup.budget.planner, self._findings.sent)
        self._problem = Problem(
            observation=present,
            horizon=horizon,
            task=task,
            limits=unit_limits,
            pending=reader.unit_actions(pending, len(pending)),
            warm_start=reader.unit_actions(warm_start, horizon) if len(warm_start) else None,
            previous=self._limits.previous,
            use_prior=setup.use_prior,
            spread=setup.spread,
            seed=secrets.randbits(31) if request.seed is None else request.seed,
            forecast=reader.unit_forecast(forecast),
            switches=switches_of(request, interface, self._limits),
        )
        model.admit(present, setup.budget.calls, request.tol)
        self._shrunk, self._past = False, past
        self._lessons: tuple[Lessons, list[str]] | None = None
        self._planning: Planning | None = None
        self._work = self._run(past)
        # Counted in steps, so that a late reply does not depend on the load.
        self._grace = int(_GRACE_S / model.step_time(model.depths[-1]).of(1)) if setup.use_prior else 0
        self._compute_s = time.perf_counter() - started

    @property
    def predicted_s(self) -> float:
        """The time that all its slices would take on a nominal core."""
        return self._setup.budget.seconds

    def advance(self) -> PlanReply | None:
        """Works for about 2 ms. Gives the reply once the search is over or the deadline has passed, else None."""
        return None if (reply := self._advance()) is None else PlanReply.model_validate(reply)

    def finish(self) -> dict[str, Any]:
        """Works to the end. Gives the reply as its JSON would hold it, which is all that a caller in process needs."""
        while (reply := self._advance()) is None:
            pass
        return reply

    @np.errstate(all="ignore")  # A candidate that overflows ranks last.
    def _advance(self) -> dict[str, Any] | None:
        clock = time.perf_counter
        started = clock()
        pause = min(self.deadline, started + SLICE_S)
        for _ in self._work:
            if (now := clock()) < pause:
                continue
            if now >= self.deadline:
                self._grace -= 1
                if self._grace < 0 or (self._planning and self._planning.searching):
                    self._work.close()
                    break
            if now - started >= SLICE_S:
                self._compute_s += now - started
                return None
        return self._reply(self._planning or self._new_planning(), started)

    def _run(self, past: Past) -> Work[None]:
        served, model = self._served, self._model
        if self._reading.before is not None:
            self._reading = yield from served.watcher.judge(
                model, past, self._request, self._reading, self._findings.sent
            )
        if columns := precision.rounded_columns(model, self._problem.task, self._reading.z):
            apart = served.dynamics()  # With a meter of its own: a plan's account is of its search.
            length = yield from precision.probe_length(
                apart, self._reading.z, columns, self._problem.horizon, self._problem.forecast
            )
            self._problem = self._problem._replace(least_probe=length)
        if self.deadline < math.inf and self._setup.budget.method != "policy":
            self._shrink(served.pace.affords(self.deadline - time.perf_counter()))
        if self._request.constraints:
            self._learn()
        self._planning, method = self._new_planning(), self._setup.budget.method
        relaxes = self._problem.switches and method == "gauss-newton"
        yield from self._planning.run(relax_and_round if relaxes else _SEARCHES[method])

    def _learn(self) -> tuple[Lessons, list[str]]:
        """Sets the task's room. Gives what the next request should know of it, and the constraints now broken."""
        task, usual, reading, past = self._problem.task, self._served.usual, self._reading, self._past
        risk = self._request.risk or (0.5 if self._setup.template.bare else DEFAULT_RISK)
        middle, half = self._model.action_scaling
        action = middle + half * (past.actions[-1, : len(half)] if len(past.actions) else math.nan)
        slacks, broken = outcome.present_slacks(task, self._problem.observation, action)
        lessons = Lessons.of(self._findings.sent, slacks, risk, None if usual else reading.missed)
        task.errors = lessons.errors(
            task, risk, usual.ahead(reading.depth, len(self._problem.pending)) if usual else None
        )
        self._lessons = lessons, broken
        return self._lessons

    def _shrink(self, seconds: float) -> None:
        """Until one iteration fits. A smaller search gives a new plan, where one that was cut short would give none."""
        for smaller in self._setup.smaller if self._setup.budget.first_s > seconds > 0 else ():
            self._setup, self._shrunk = smaller, True
            if smaller.budget.first_s <= seconds:
                return

    def _new_planning(self) -> Planning:
        budget, reading = self._setup.budget, self._reading
        fidelity = make_fidelity(self._model, budget.planner, budget.horizon, reading.biases)
        return Planning(self._problem, reading.z, fidelity, budget, Deadline(self.deadline))

    def _actions(self, planning: Planning, horizon: int) -> list[list[float]]:
        plan, model, switches = planning.actions[:horizon], self._model, self._problem.switches
        if not switches:
            return self._limits.in_robot_units(plan, *model.action_scaling).tolist()
        plan = plan if planning.scored else planning.allowed(plan[:, None])[:, 0]
        return model.manifest.interface.on_levels(self._limits.in_robot_units(plan, *model.action_scaling)).tolist()

    def _reply(self, planning: Planning, slice_started: float) -> dict[str, Any]:
        served, setup, reading, model = self._served, self._setup, self._reading, self._model
        meter, horizon = model.meter, setup.template.horizon
        if setup.use_prior and planning.source not in ("search", "prior"):
            planning.hold_prior()
        model.vouch(planning.states)
        if planning.source == "prior" and not planning.prior_is_finite:
            raise NoFiniteScore("the model's prior gives NaN or an infinity at this observation")
        figures = outcome.figures(planning, horizon, self._request.predict)
        actions, memory, broken = self._actions(planning, horizon), reading.memory, list[str]()
        if self._request.constraints:
            lessons, broken = self._lessons or self._learn()
            memory = {**memory, **lessons.memory(outcome.promised(planning))}
        warnings, adaptation = served.monitor.conclude(self._findings, reading.errors, memory)
        warnings.update(outcome.warnings(planning, broken))
        calls = meter.predictor_calls
        baseline_calls = setup.baseline_calls + planning.extra_calls + (reading.missed is not None)
        compute = {
            "blocks": meter.blocks,
            "baseline_blocks": model.depths[-1] * baseline_calls,
            "predictor_calls": calls,
            "exits": {str(depth): count for depth, count in sorted(meter.exits.items())},
            "field_evaluations": meter.field_evaluations,
            "macs": meter.macs,
        }
        if meter.abandoned:
            compute["abandoned"] = meter.abandoned
        now, done = time.perf_counter(), planning.complete and not self._shrunk
        compute_s = self._compute_s + now - slice_started
        if planning.source == "search" and calls:
            served.pace.observe(compute_s, setup.budget.seconds * calls / setup.budget.calls)
        reply = {
            "model": served.name,
            "version": served.version,
            "action": actions[0].copy(),
            "actions": actions,
            "action_repeat": model.manifest.interface.action_repeat,
            "history": model.history,
            "history_wanted": self._findings.history_wanted,
            "source": planning.source,
            **figures,
            "unfamiliar": self._findings.unfamiliar,
            "warnings": warnings,
            "surprise": reading.surprise,
            "stopped": "done" if done else "evaluations" if meter.exhausted else "deadline",
            "iterations_done": planning.iterations,
            "seed": self._problem.seed,
            "settings": setup.plain_settings.copy(),
            "compute": compute,
            "timing": {"queue_ms": max(0.0, 1000 * (now - self._arrived - compute_s)), "compute_ms": 1000 * compute_s},
        }
        if levels := model.manifest.interface.action_levels:
            reply["action_names"] = model.manifest.interface.action_labels
            reply["action_levels"] = [list(each) or None for each in levels]
        if adaptation:
            reply["adaptation"] = adaptation
        return reply
