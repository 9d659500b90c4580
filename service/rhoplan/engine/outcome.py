"""What a reply says of its plan: the figures of the task as it was stated, and the warnings that follow from them."""

import math
from typing import Any

import numpy as np

from rhoplan.engine.plan_messages import WarningCode
from rhoplan.errors import NoFiniteScore, quote
from rhoplan.planning.planner import Planning
from rhoplan.planning.task import BUILT_IN, CAUTION, OBJECTIVE, REST, SMOOTHING, Scored, Task
from rhoplan.planning.vocabulary import FINAL
from rhoplan.runtime.dynamics import Reals

_BINDING = 0.02  # A constraint holds a plan back if its slack comes this near 0, in goal units of what it reads.
_AT_A_BOUND = 1e-3  # Where the bounds are ±1.


def figures(planning: Planning, horizon: int, predict: bool) -> dict[str, Any]:
    """The reply's fields that only a scored plan has, over its first `horizon` decisions. Raises NoFiniteScore."""
    if (plan := planning.scored) is None:
        return dict.fromkeys(("predicted_return", "costs", "margins", "feasible"))
    task, (judgement, row) = planning.task, plan
    program, totals = task.program, judgement.totals[:, row].tolist()
    slacks = judgement.slacks[: len(program.comparisons), :, row]
    if not math.isfinite(totals[-1] + (slacks.sum() if program.comparisons else 0)):
        raise _blame(planning, plan)
    if task.guided or horizon < slacks.shape[1]:
        totals = _as_stated(planning, plan, horizon)
    costs = {BUILT_IN[term]: totals[term] for term in task.charges}
    costs.update(zip(program.cost_names, totals[len(BUILT_IN) :], strict=False))
    margins = _margins(task, slacks[:, :horizon])
    found = {
        "predicted_return": -math.fsum([*totals[:REST], *totals[REST + 1 : -1]]),
        "costs": costs,
        "margins": margins,
        "feasible": min(margins.values(), default=0) >= 0,
    }
    if predict:
        predicted = planning.signals_of(plan, observed=True)[task.signals.observed, :horizon, 0].T
        found["predicted_observations"] = np.where(np.isfinite(predicted), predicted, None).tolist()  # type: ignore[call-overload]
    return found


def warnings(planning: Planning) -> dict[WarningCode, list[str]]:
    task, plan = planning.task, planning.scored
    found: dict[WarningCode, list[str]] = {}
    if task.program.comparisons and (names := _broken(task, planning.problem.observation)):
        found["broken"] = names
    if plan and planning.stuck:
        found["stuck"] = _holding(planning, plan)
    if plan and planning.unconverged:
        found["unconverged"] = []
    return found


def _margins(task: Task, slacks: Reals) -> dict[str, float]:
    """`slacks` is (comparisons, decisions)."""
    margins: dict[str, float] = {}
    for number, least in zip(task.program.comparisons, slacks.min(axis=1).tolist() if len(slacks) else (), strict=True):
        name = task.program.constraint_names[number]
        margins[name] = min(least, margins.get(name, least))
    return margins


def _as_stated(planning: Planning, plan: Scored, horizon: int) -> list[float]:
    """The totals, with every target where the request put it."""
    task, bands = planning.task, planning.task.bands.copy()
    if task.tracking:
        task.tracking.write(bands, guided=False)
    totals = task.score(planning.signals_of(plan, observed=False), bands, horizon, 1)[0][:, 0]
    if plan.judgement.by_heads is not None:
        totals[OBJECTIVE] += plan.judgement.by_heads[:horizon, plan.candidate].sum()
    return totals.tolist()


def _broken(task: Task, observation: Reals) -> list[str]:
    """The constraints with a comparison on the observation alone that the present one breaks."""
    program, signals = task.program, np.zeros((task.signals.size, 1, 1))
    signals[task.signals.observed, 0, 0] = observation
    slacks = task.score(signals, task.bands, 1, 1)[1][:, 0, 0].tolist()
    broken = {
        program.constraint_names[number]: None
        for number, reads, slack in zip(program.comparisons, program.comparison_reads, slacks, strict=False)
        if slack < 0 and min(reads.signals, default=0) >= task.signals.observations.start
        if FINAL not in reads.parameters
    }
    return list(broken)


def _holding(planning: Planning, plan: Scored) -> list[str]:
    """The constraints, charges and bounds that keep a plan from its goal."""
    task, (judgement, row), limits = planning.task, plan, planning.problem.limits
    program, totals = task.program, judgement.totals[:, row].tolist()
    assert task.tracking is not None
    # Each slack's scale: how much it changes when a signal that it reads does by one unit.
    halves, units = planning.model.manifest.interface.action_scaling[1], task.tracking.units
    nudges = _BINDING * np.diag(np.r_[halves, halves, units[: len(task.signals.observations)]])
    signals = planning.signals_of(plan, observed=True)[: len(nudges)] + np.c_[0 * nudges[:, :1], nudges][:, None]
    padded = np.concatenate([signals, np.zeros((task.signals.size - len(signals), *signals.shape[1:]))])
    slacks = task.score(padded, task.bands, *padded.shape[1:])[1][: len(program.comparisons)]
    binding = [(each[:, :1] <= np.abs(each - each[:, :1])).any() for each in slacks]
    names = [
        program.constraint_names[number] for number, binds in zip(program.comparisons, binding, strict=True) if binds
    ]
    charged = zip((BUILT_IN[CAUTION], *program.cost_names), (totals[CAUTION], *totals[len(BUILT_IN) :]), strict=False)
    names += [name for name, total in charged if abs(total) > 1e-3 * totals[OBJECTIVE]]
    for name, bound in (("action_low", limits.low), ("action_high", limits.high)):
        if (np.abs(plan.actions - bound) < _AT_A_BOUND).mean(axis=0).max() > 0.5:
            names.append(name)
    return list(dict.fromkeys(names)) or [BUILT_IN[SMOOTHING if SMOOTHING in task.charges else OBJECTIVE]]


def _blame(planning: Planning, plan: Scored) -> NoFiniteScore:
    task, (judgement, row) = planning.task, plan
    program, start = task.program, "no plan from this observation has a finite score"
    if np.isfinite(plan.states).all():
        costs = zip(program.cost_names, judgement.totals[len(BUILT_IN) :, row], strict=False)
        at_fault = [("costs", name) for name, total in costs if not np.isfinite(total)]
        slacks = zip(program.comparisons, judgement.slacks[:, :, row], strict=False)
        at_fault += [
            ("constraints", program.constraint_names[at]) for at, each in slacks if not np.isfinite(each.sum())
        ]
        if at_fault := list(dict.fromkeys(at_fault)):
            named = ", ".join(f"{field}[{quote(name)}]" for field, name in at_fault)
            return NoFiniteScore(
                f"{start}: {named} is NaN or infinite, as a logarithm or a root is outside its domain",
                field=[f"{field}.{name}" for field, name in at_fault],
            )
    return NoFiniteScore(f"{start}: the model's graph gives NaN, or numbers that overflow")
