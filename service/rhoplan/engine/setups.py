"""How a request is to be planned: its task's template, its planner and its budget.

None of that changes from one decision of a robot to the next, so it is worked out once for each form of request.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from rhoplan.bundle.calibration import Planner
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest, PresetName, Settings
from rhoplan.engine.presets import (
    DEEP_STEPS,
    MAX_HORIZON,
    MAX_ITERATIONS,
    OVERRIDES,
    PRESETS,
    full_planner,
    is_measured,
    overridden,
    presets_of,
)
from rhoplan.engine.tasks import Statement, Tasks, Template
from rhoplan.errors import InvalidRequest, TooLarge, short
from rhoplan.planning.budget import Budget, Method, candidates_for, enough_knots
from rhoplan.planning.fidelity import rescored
from rhoplan.planning.vocabulary import FINAL
from rhoplan.runtime.dynamics import Dynamics

_UNGUIDED_SPREAD = 0.6  # With no prior to start from, candidates must cover the range.
_FEWER_KNOTS = (4, 2)  # The last resort under a deadline, once depth has given way.
_FEWEST_CANDIDATES = 8  # Of CEM's.
_overrides_of = attrgetter(*OVERRIDES)
_SEARCH_ONLY = (*OVERRIDES, "horizon", "goal", "reference", "goal_weights", "costs", "constraints")


class Form(NamedTuple):
    preset: PresetName
    overrides: tuple[Any, ...]
    horizon: int | None
    tol: float | None
    statement: Statement
    varying: frozenset[str]  # The parameters and disturbances that differ from one decision to another.
    pending: int
    warm_rows: int
    measured: bool
    familiar: bool


@dataclass(frozen=True)
class Setup:
    settings: Settings
    template: Template
    budget: Budget
    use_prior: bool
    spread: float
    baseline_calls: int  # What `full` would make on this request.
    fixed_depth: bool  # Whether the request chose it.

    @cached_property
    def plain_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")

    @cached_property
    def smaller(self) -> list["Setup"]:
        """For a deadline, largest first."""
        found = []
        for planner in self._smaller_planners():
            settings = self.settings.model_copy(update={**vars(planner), "calibrated": False})
            found.append(replace(self, settings=settings, budget=replace(self.budget, planner=planner)))
        return found

    def _smaller_planners(self) -> Iterator[Planner]:
        planner, model = self.budget.planner, self.budget.model
        size, by_slopes = model.manifest.interface.action_size, self.budget.method == "gauss-newton"
        enough = candidates_for(enough_knots(self.budget.horizon) * size) if by_slopes else _FEWEST_CANDIDATES
        while planner.candidates > enough:
            planner = planner.model_copy(update={"candidates": max(enough, planner.candidates // 2)})
            yield planner
        if len(model.depths) > 1 and not self.fixed_depth and planner.depth != model.depths[0]:
            search = {"candidates": planner.candidates, "iterations": planner.iterations}
            if planner.depth == model.depths[-1]:
                yield Planner(depth="tapered", deep_steps=DEEP_STEPS, tapered_depth=model.depths[0], **search)
            yield (planner := Planner(depth=model.depths[0], **search))
        for knots in _FEWER_KNOTS if by_slopes else ():
            yield planner.model_copy(update={"candidates": min(planner.candidates, candidates_for(knots * size))})


class Setups:
    """One model's. `model` is only asked for its times."""

    def __init__(self, model: Dynamics, tasks: Tasks, limits: Limits) -> None:
        self._model, self._manifest, self._tasks, self._limits = model, model.manifest, tasks, limits
        self._of_form = lru_cache(64)(self._make)

    def of(self, request: PlanRequest, familiar: bool) -> Setup:
        """`familiar` is whether the observation lies within the model's data."""
        manifest, parameters = self._manifest, request.parameters or {}
        if PRESETS[request.preset].method == "policy":
            self._check_policy(request)
        parameters = {**request.disturbances, **parameters} if request.disturbances else parameters
        varying = [name for name, value in parameters.items() if isinstance(value, list) and len(set(value)) > 1]
        form = Form(
            request.preset,
            _overrides_of(request),
            request.horizon,
            request.tol,
            Statement.of(request, manifest),
            frozenset(varying),
            len(request.pending_actions or ()),
            len(request.warm_start or ()),
            is_measured(request, manifest),
            familiar,
        )
        return self._of_form(form)

    def _make(self, form: Form) -> Setup:
        manifest, preset, statement = self._manifest, PRESETS[form.preset], form.statement
        if form.tol and not manifest.tol:
            raise InvalidRequest(
                "tol is for a model that was imported with --derivative, and this one was not", field="tol"
            )
        given = {name: value for name, value in zip(OVERRIDES, form.overrides, strict=True) if value is not None}
        base = preset.planner(manifest, form.measured)
        planner = overridden(base, given, manifest)
        usual = self._tasks.usual_horizon if statement.tracks else manifest.search.horizon
        horizon = lookahead = form.horizon or preset.horizon or usual
        for name, found, most in (
            ("horizon", horizon, MAX_HORIZON),
            ("the length of pending_actions", form.pending, MAX_HORIZON),
            ("iterations", planner.iterations, MAX_ITERATIONS),
        ):
            if found > most:
                raise TooLarge(f"{name} is {short(found)}, and the limit is {most}")
        # The default smoothing suits the usual horizon. In a shorter one an action earns less, and would hardly steer.
        if statement.tracks and statement.weight and statement.smoothing is None and preset.method is None:
            lookahead = max(horizon, min(usual, MAX_HORIZON))

        # A learned prior serves the learned reward alone. An imported one was given to start any search from.
        own_task = manifest.imported or (statement.weight > 0 and not statement.tracks)
        guided = "prior" in manifest.heads and (own_task or preset.method == "policy")
        use_prior, learned_prior = guided and not preset.bare, manifest.has_learned_prior
        template = self._tasks.template(statement, horizon, lookahead, bare=preset.bare, anchored=use_prior)
        if preset.method != "policy":
            _check_purpose(statement, template)
        usual_method: Method = "cem" if guided and learned_prior else "gauss-newton"

        def budget_of(planner: Planner, method: Method, steps: int, prior: bool, refine: bool) -> Budget:
            lead_in, starts = form.pending + (steps - 1) * prior, bool(form.warm_rows) + prior
            rough = not prior and 2 * form.warm_rows < steps - (steps == 1 and form.warm_rows)
            budget = Budget(self._model, planner, method, steps, lead_in, template.size, starts, rough)
            return self._refined(budget, form, template) if refine and method == "gauss-newton" else budget

        refine = "candidates" not in given or bool(manifest.interface.action_levels)
        budget = budget_of(planner, preset.method or usual_method, lookahead, use_prior, refine)
        self._check_size(budget)
        policy = preset.method == "policy"
        baseline = budget_of(full_planner(manifest), usual_method, usual if policy else lookahead, guided, True)
        if policy:
            settings = Settings(preset=form.preset, calibrated=False, depth=None, horizon=1, candidates=0, iterations=0)
        else:
            as_measured = form.measured and form.familiar and planner == base and horizon == manifest.search.horizon
            settings = Settings(
                preset=form.preset,
                calibrated=preset.calibrated and as_measured,
                horizon=horizon,
                lookahead=lookahead if lookahead > horizon else None,
                tol=form.tol or manifest.tol,
                **vars(budget.planner),
            )
        spread = manifest.search.spread
        spread = max(spread, _UNGUIDED_SPREAD) if learned_prior and budget.method != "cem" else spread
        return Setup(settings, template, budget, use_prior, spread, baseline.calls, "depth" in given)

    def _refined(self, budget: Budget, form: Form, template: Template) -> Budget:
        """With a knot at every decision, where the task needs that. A few are enough to track by, but not to follow a
        price or to move a switch. And an imported model may be exact, so its first plan is worth solving to the end.
        """
        program, statement = template.program, form.statement
        names = (*self._manifest.interface.disturbance_names, *statement.parameters)
        varying = {row for row, name in enumerate(names, FINAL + 1) if name in form.varying}
        acts = range(self._tasks.signals.changes.stop)
        on_actions = [reads for reads in program.comparison_reads if not reads.signals.isdisjoint(acts)]
        scheduled = any(reads.parameters & varying for reads in (*program.cost_reads, *on_actions))
        only_costs = bool(statement.costs) and not (template.tracks or template.reward)
        if not (
            scheduled
            or only_costs
            or self._manifest.interface.action_levels
            or (self._manifest.imported and budget.rough)
        ):
            return budget
        planner = budget.planner
        spare = self._limits.max_predictor_calls - budget.lead_in
        candidates = min(budget.finest, spare // (budget.horizon * planner.iterations))
        finer = replace(budget, planner=planner.model_copy(update={"candidates": candidates}))
        return finer if finer.shape.knots > budget.shape.knots else budget

    def _check_size(self, budget: Budget) -> None:
        """The few calls that start a search, score its answer or correct its depth are not held against the limit."""
        planner, most = budget.planner, self._limits.max_predictor_calls
        rows = planner.candidates + (rescored(planner.candidates) if planner.cascade_depth else 0)
        if (calls := rows * budget.horizon * planner.iterations + budget.lead_in) > most:
            raise TooLarge(
                f"this plan needs {short(calls)} predictor calls, and the limit is {most:,}: "
                "lower candidates, horizon or iterations"
            )

    def _check_policy(self, request: PlanRequest) -> None:
        if "prior" not in self._manifest.heads:
            known = ", ".join(presets_of(self._manifest))
            raise InvalidRequest(f"this model has no policy prior, so no preset 'policy'; use {known}", field="preset")
        for name in _SEARCH_ONLY:
            if getattr(request, name) is not None:
                raise InvalidRequest(f"preset 'policy' does not search, so it cannot use {name}", field=name)


def _check_purpose(statement: Statement, template: Template) -> None:
    if not statement.weight and not (statement.costs or statement.constraints):
        raise InvalidRequest(
            "a task_weight of 0 leaves nothing to plan for: add `costs` or `constraints`", field="task_weight"
        )
    if statement.weight and not (template.tracks or template.reward or statement.costs):
        raise InvalidRequest(
            "this model learned no reward and has no default goal: send a `goal`, a `reference` or `costs`",
            field="goal",
        )
