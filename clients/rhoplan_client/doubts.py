"""What a reply says against its own plan, in words for a log or an exception."""

from __future__ import annotations

from collections.abc import Iterable

from rhoplan_client.results import Plan

DOUBTS = frozenset({"unfamiliar", "surprised", "stale"})  # The model cannot be trusted. Other codes are only logged.

_MEANINGS = {
    "unfamiliar": "far from the training data",
    "surprised": "the model keeps missing by far more than usual",
    "stale": "the reading has frozen",
    "broken": "the observation already breaks a constraint",
    "stuck": "the plan rests short of its goal",
    "unconverged": "the search stopped early",
}


def describe(plan: Plan, codes: Iterable[str]) -> str:
    """Such as "stale, the reading has frozen: z"."""
    parts = []
    for code in sorted(codes):
        meaning, names = _MEANINGS.get(code), ", ".join(plan.warnings[code])
        parts.append(code + (f", {meaning}" if meaning else "") + (f": {names}" if names else ""))
    return "; ".join(parts)


def why_infeasible(plan: Plan, constraints: Iterable[str]) -> str:
    if plan.feasible is None:
        return f"the deadline or the preset left no search, so nothing checked {', '.join(constraints)}"
    broken = [name for name, margin in (plan.margins or {}).items() if margin is None or margin <= 0]
    return f"no plan was found that keeps {', '.join(broken) or 'the constraints'}"
