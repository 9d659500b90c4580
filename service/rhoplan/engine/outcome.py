"""What a reply says of its plan: the figures of the task as it was stated, and the warnings that follow from them."""

import math
from collections.abc import Callable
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
        return dict.fromkeys(("predicted_return", "costs", "margins", "room", "feasible"))
    task, (judgement, row) = planning.task, plan
    program, totals = task.program, judgement.totals[:, row].tolist()
    slacks = judgement.slacks[: len(program.comparisons), :, row].tolist()  # So few are quicker in lists.
    if not math.isfinite(sum(map(sum, slacks), totals[-1])):
        raise _blame(planning, plan)
    if task.guided or horizon < judgement.slacks.shape[1]:
        totals = _as_stated(planning, plan, horizon)
    costs = {BUILT_IN[term]: totals[term] for term in task.charges}
    costs.update(zip(program.cost_names, totals[len(BUILT_IN) :], strict=False))
    margins = _by_constraint(task, [min(each[:horizon]) for each in slacks], min) if slacks else {}
    found = {
        "predicted_return": -math.fsum([*totals[:REST], *totals[REST + 1 : -1]]),
        "costs": costs,
        "margins": margins,
        "room": _by_constraint(task, _left(task, slacks, horizon), max) if margins else {},
        "feasible": min(margins.values(), default=0) >= 0,
    }
    if predict:
        predicted = planning.signals_of(plan, observed=True)[task.signals.observed, :horizon, 0].T
        found["predicted_observations"] = np.where(np.isfinite(predicted), predicted, None).tolist()  # type: ignore[call-overload]
    return found


def warnings(planning: Planning, broken: list[str]) -> dict[WarningCode, list[str]]:
    plan = planning.scored
    found: dict[WarningCode, list[str]] = {"broken": broken} if broken else {}
    if plan and planning.stuck:
        found["stuck"] = _holding(planning, plan)
    if plan and planning.unconverged:
        found["unconverged"] = []
    return found


def present_slacks(task: Task, observation: Reals, action: Reals) -> tuple[dict[str, float], list[str]]:
    """Each constraint's slack now, and the names of those that the observation alone breaks.

    `action` led to it, and is NaN if it is not known. A comparison that cannot be told now counts as kept.
    """
    program, layout, signals = task.program, task.signals, np.full((task.signals.size, 1, 1), math.nan)
    signals[layout.observed, 0, 0], signals[: len(action), 0, 0] = observation, action
    found, broken = dict.fromkeys(program.constraint_names, math.inf), dict[str, None]()
    slacks = task.slacks_of(signals)[:, 0, 0].tolist()
    for number, reads, slack in zip(program.comparisons, program.comparison_reads, slacks, strict=False):
        name = program.constraint_names[number]
        if FINAL not in reads.parameters and slack < 0:
            found[name] = min(slack, found[name])
            if min(reads.signals, default=0) >= layout.observations.start:
                broken[name] = None
    return found, list(broken)


def promised(planning: Planning) -> dict[str, float]:
    """The room that the plan's first decision is to have in each constraint, or 0 where it is expected to break it."""
    task, plan = planning.task, planning.scored
    if plan is None or not len(task.room):
        return {}
    count = len(task.program.comparisons)
    least = _by_constraint(task, plan.judgement.slacks[:count, 0, plan.candidate].tolist(), min)
    rooms = _by_constraint(task, task.room[:count, 0].tolist(), max)
    return {name: room * (least[name] >= 0) for name, room in rooms.items()}


def _left(task: Task, slacks: list[list[float]], horizon: int) -> list[float]:
    """For each comparison: the most room that was wanted, as far as the plan has it."""
    rooms = task.room[: len(slacks), :horizon].tolist() or [[0.0]] * len(slacks)
    return [max(0.0, *map(min, room, each)) for room, each in zip(rooms, slacks, strict=True)]


def _by_constraint(task: Task, values: list[float], pick: Callable[[float, float], float]) -> dict[str, float]:
    """From one for each comparison."""
    found: dict[str, float] = {}
    for number, value in zip(task.program.comparisons, values, strict=True):
        name = task.program.constraint_names[number]
        found[name] = pick(value, found.get(name, value))
    return found


def _as_stated(planning: Planning, plan: Scored, horizon: int) -> list[float]:
    """The totals, with every target where the request put it."""
    task, bands = planning.task, planning.task.bands.copy()
    if task.tracking:
        task.tracking.write(bands, guided=False)
    totals = task.score(planning.signals_of(plan, observed=False), bands, horizon, 1)[0][:, 0]
    if plan.judgement.by_heads is not None:
        totals[OBJECTIVE] += plan.judgement.by_heads[:horizon, plan.candidate].sum()
    return totals.tolist()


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
    slacks = task.slacks_of(padded)
    slacks = (slacks - task.room[..., None] if len(task.room) else slacks)[: len(program.comparisons)]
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
