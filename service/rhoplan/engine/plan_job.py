"""One request for a plan, from its checking to its reply."""

import math
import secrets
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rhoplan.diagnosis.audit import finite
from rhoplan.engine import inputs
from rhoplan.engine.adaptation import Watcher
from rhoplan.engine.messages import Compute, Limits, Timing, as_matrix
from rhoplan.engine.monitor import Monitor
from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan.engine.presets import full_planner, resolve
from rhoplan.engine.tasks import task_of
from rhoplan.planning.budget import SLICE_S, Budget
from rhoplan.planning.cem import Cem
from rhoplan.planning.deadline import Deadline
from rhoplan.planning.fidelity import make_fidelity
from rhoplan.planning.planner import Planning, Problem
from rhoplan.planning.ranking import Scored
from rhoplan.planning.search import Search
from rhoplan.planning.smooth import Smooth
from rhoplan.planning.task import OBJECTIVE, Work
from rhoplan.runtime.dynamics import Dynamics

_UNGUIDED_SPREAD = 0.6  # With no prior to start from, candidates must cover the range.
_GRACE_S = 0.003  # Past the deadline, for the prior's plan: a robot can use that, and may have nothing else.


class Served(NamedTuple):
    """What all the requests to one model share."""

    name: str
    version: str
    limits: Limits
    watcher: Watcher
    monitor: Monitor


class PlanJob:
    """Making one checks the request, and raises if it is refused. Then call `advance` until it gives the reply.

    Any thread may make each call, but only one at a time. `arrived` and `deadline` are `time.perf_counter()` readings.
    """

    @np.errstate(all="ignore")
    def __init__(self, served: Served, model: Dynamics, request: PlanRequest, arrived: float | None) -> None:
        started = time.perf_counter()
        self._arrived = started if arrived is None else arrived
        self.deadline = math.inf if request.deadline_ms is None else self._arrived + request.deadline_ms / 1000
        self._served, self._model, self._request = served, model, request
        manifest, interface = model.manifest, model.manifest.interface

        past = inputs.past_of(request, interface, model.history + 1)  # One more, to encode the state before this one.
        present = past.observations[-1]
        self._findings = served.monitor.inspect(request, past)
        self._chosen = chosen = resolve(request, manifest, served.limits, not self._findings.unfamiliar)
        horizon = chosen.settings.horizon
        task = task_of(request, manifest, horizon, present)
        pending = as_matrix(request.pending_actions or [], interface.action_size, "pending_actions")
        warm_start = as_matrix(request.warm_start or [], interface.action_size, "warm_start")
        self._limits = inputs.limits_of(request, interface, pending)
        self._seed = secrets.randbits(31) if request.seed is None else request.seed

        self._reading = reading = served.watcher.read(model, past, request, chosen.planner)
        self._problem = problem = Problem(
            z=reading.z,
            horizon=horizon,
            task=task,
            limits=inputs.unit_limits(self._limits, interface),
            pending=inputs.unit_actions(pending, interface),
            warm_start=(
                inputs.unit_actions(warm_start.take(range(horizon), axis=0, mode="clip"), interface)
                if len(warm_start)
                else None
            ),
            previous=self._limits.previous,
            use_prior=chosen.guided and request.preset != "paper",
            anchor=request.task_weight * manifest.search.anchor,
        )
        lead_in = len(pending) + (horizon - 1) * problem.use_prior
        heads = ("reward", "termination", "decoder")
        self._budget = Budget(model, chosen.planner, horizon, lead_in, tuple(task.sizes), heads)
        self._search = self._search_for(self._budget, paper=request.preset == "paper")
        model.admit(
            present, self._budget.calls(self._search.closing) if chosen.settings.iterations else lead_in, request.tol
        )
        self._planning, self._work = self._new_planning(), self._run(past)
        # Counted in steps, so that a late reply does not depend on the load.
        self._grace = int(_GRACE_S / model.step_time(model.depths[-1]).of(1)) * problem.use_prior
        self._compute_s = time.perf_counter() - started

    @property
    def predicted_s(self) -> float:
        """The time that all its slices would take on a nominal core."""
        if self._request.preset == "policy":
            return (1 + self._budget.lead_in) * self._model.step_time(self._model.depths[-1]).of(1)
        return self._budget.seconds(self._search.closing)

    @np.errstate(all="ignore")  # A candidate that overflows ranks last.
    def advance(self) -> PlanReply | None:
        """Works for about 2 ms. Gives the reply once the search is over or the deadline has passed, else None."""
        started = time.perf_counter()
        for _ in self._work:
            now = time.perf_counter()
            if now >= self.deadline:
                self._grace -= 1
                if self._planning.searching or self._grace < 0:
                    break
            if now - started >= SLICE_S:
                self._compute_s += now - started
                return None
        if self._problem.use_prior and self._planning.source not in ("search", "prior"):
            self._planning.hold_prior()
        self._model.vouch(self._planning.states)
        return self._reply(started)

    def _run(self, past: inputs.Past) -> Work[None]:
        if self._reading.before is not None:
            self._reading = yield from self._served.watcher.judge(self._model, past, self._request, self._reading)
            if self._request.adapt:
                self._planning = self._new_planning()
        rng = np.random.default_rng(self._seed)
        yield from self._planning.run(self._chosen.settings.iterations, rng, Deadline(self.deadline))

    def _new_planning(self) -> Planning:
        fidelity = make_fidelity(self._model, self._chosen.planner, self._reading.bias)
        return Planning(self._problem, fidelity, self._search, self._budget)

    def _search_for(self, budget: Budget, *, paper: bool) -> Search[Any]:
        manifest, planner, problem = self._model.manifest, budget.planner, self._problem
        spread = manifest.search.spread
        learned_prior = "prior" in manifest.heads and not manifest.imported
        if learned_prior and self._chosen.guided and not paper:
            return Cem(planner.candidates, budget.elites, spread, manifest.search.correlation)
        spread = max(spread, _UNGUIDED_SPREAD) if learned_prior else spread
        if paper:
            return Cem(planner.candidates, budget.elites, spread, 0, trusting=True)
        size, probing = sum(budget.term_sizes), planner.depth != "cascade"
        cold = problem.warm_start is None and not problem.use_prior
        return Smooth(planner.candidates, budget.elites, spread, budget.horizon, problem.limits, size, probing, cold)

    def _baseline_blocks(self) -> int:
        """What `full` would spend on this request."""
        manifest, problem = self._model.manifest, self._problem
        horizon = manifest.search.horizon if self._request.preset == "policy" else problem.horizon
        lead_in = len(problem.pending) + (horizon - 1) * self._chosen.guided + (self._reading.surprise is not None)
        full = replace(self._budget, planner=full_planner(manifest), horizon=horizon, lead_in=lead_in)
        return manifest.depths[-1] * full.calls(self._search_for(full, paper=False).closing)

    def _reply(self, slice_started: float) -> PlanReply:
        model, planning, interface = self._model, self._planning, self._model.manifest.interface
        actions = self._limits.enforce(interface.robot_actions(planning.actions)).tolist()
        figures = _figures(planning.scored, self._request.predict) if planning.scored else {}
        compute = Compute(
            blocks=model.meter.blocks,
            baseline_blocks=self._baseline_blocks(),
            predictor_calls=model.meter.predictor_calls,
            exits=dict(sorted(model.meter.exits.items())),
            field_evaluations=model.meter.field_evaluations,
            macs=model.meter.macs,
            abandoned=model.meter.abandoned,
        )
        reading = self._reading
        warnings, adaptation = self._served.monitor.conclude(self._findings, reading.errors, reading.adaptation)
        now = time.perf_counter()
        compute_s = self._compute_s + now - slice_started
        return PlanReply(
            model=self._served.name,
            version=self._served.version,
            action=actions[0],
            actions=actions,
            action_repeat=interface.action_repeat,
            history=model.history,
            history_wanted=self._findings.history_wanted,
            source=planning.source,
            unfamiliar=self._findings.unfamiliar,
            warnings=warnings,
            surprise=self._reading.surprise,
            adaptation=adaptation,
            stopped="done" if planning.complete else "evaluations" if model.meter.exhausted else "deadline",
            iterations_done=planning.iterations,
            seed=self._seed,
            settings=self._chosen.settings,
            compute=compute,
            timing=Timing(queue_ms=max(0, 1000 * (now - self._arrived - compute_s)), compute_ms=1000 * compute_s),
            **figures,
        )


def _figures(plan: Scored, predict: bool) -> dict[str, Any]:
    """The reply's fields that only a scored plan has."""
    verdict, row = plan
    margins = {name: finite(np.min([each[:, row] for each in slacks])) for name, slacks in verdict.slacks.items()}
    figures = {
        "predicted_return": finite(plan.score),
        "costs": {name: finite(each.total[row]) for name, each in verdict.charges.items() if name != OBJECTIVE},
        "margins": margins,
        "feasible": all(margin is not None and margin >= 0 for margin in margins.values()),
    }
    if predict:
        predicted = verdict.rollout.predicted(row)
        figures["predicted_observations"] = np.where(np.isfinite(predicted), predicted, None).tolist()  # type: ignore[call-overload]
    return figures
