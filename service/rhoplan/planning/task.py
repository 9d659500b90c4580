"""What a plan is for: terms that add up to a score, and constraints that come before any score."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from rhoplan.planning.rollout import Rollout
from rhoplan.planning.terms import Charge, Constraint, Term
from rhoplan.runtime.dynamics import Reals

T = TypeVar("T")
Work = Generator[None, None, T]  # Yields wherever it can be stopped or set aside, at least every 2 ms or so.

OBJECTIVE = "_objective"  # The name of the goal, reference or learned return among a task's terms.


@dataclass(frozen=True)
class Verdict:
    """A task's judgement of a rollout. `scores` and `violations`, the sums of the negative slacks, are (candidates,).

    A candidate with any figure that is not finite has an infinite violation, and so ranks last.
    """

    rollout: Rollout
    charges: Mapping[str, Charge]
    slacks: Mapping[str, list[Reals]]
    scores: Reals
    violations: Reals


@dataclass(frozen=True)
class Task:
    terms: Mapping[str, Term]
    constraints: Mapping[str, Constraint] = field(default_factory=dict)

    @property
    def sizes(self) -> list[int]:
        """See `Term.size`."""
        return [*(each.size for each in self.terms.values()), *(each.size for each in self.constraints.values())]

    def plus(self, name: str, term: Term) -> "Task":
        return replace(self, terms={**self.terms, name: term})

    def judge(self, rollout: Rollout) -> Work[Verdict]:
        scores, violations = np.zeros((2, rollout.actions.shape[1]))
        charges, slacks = {}, {}
        for name, term in self.terms.items():
            yield
            charges[name] = term(rollout)
            scores -= charges[name].total
        for name, constraint in self.constraints.items():
            yield
            slacks[name] = constraint.slacks(rollout)
            for slack in slacks[name]:
                violations += (np.abs(slack) - slack).sum(axis=0) / 2  # Unlike a minimum, this keeps +inf from passing.
        violations[~np.isfinite(scores + violations)] = np.inf
        return Verdict(rollout, charges, slacks, scores, violations)
