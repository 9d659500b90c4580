"""The terms of a task. Each charges every candidate of a rollout, and a plan's score is minus their sum."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.expressions import Expression, Name, Value
from rhoplan.planning.rollout import Rollout, rows
from rhoplan.planning.vocabulary import Reader
from rhoplan.runtime.dynamics import Reals


class Charge(NamedTuple):
    """`total` is (candidates,).

    `roots` gives arrays, (..., candidates), whose squares add up to some or all of the total. They are optional, and
    only let the search converge sooner.
    """

    total: Reals
    roots: Callable[[], Iterable[Reals]] = tuple

    @classmethod
    def of_squares(cls, roots: Reals, more: Value = 0) -> "Charge":
        flat = roots.reshape(-1, roots.shape[-1])
        return cls(np.einsum("ij,ij->j", flat, flat) + more, lambda: [flat])


class Term(Protocol):
    @property
    def size(self) -> int:
        """About how many numbers it works out for each decision of a candidate. Slices are sized by this."""

    def __call__(self, rollout: Rollout) -> Charge: ...


@dataclass(frozen=True)
class Return:
    """Minus the discounted learned reward and the value of the last state. Nothing is earned after a termination."""

    weight: float
    discount: float
    use_value: bool
    size: int = 1

    def __call__(self, rollout: Rollout) -> Charge:
        model, states = rollout.model, rollout.states
        earned = np.zeros(states.shape[:2])
        earned[:-1] = model.reward(rows(states[:-1]), rows(rollout.actions), rows(states[1:])).reshape(
            rollout.horizon, -1
        )
        if self.use_value:
            earned[-1] = model.value(states[-1])
        if rollout.alive is not None:
            earned[1:] *= rollout.alive
        return Charge(np.dot([-self.weight * self.discount**step for step in range(len(earned))], earned))


@dataclass(frozen=True)
class Tracking:
    """The weighted squared distance of each decision's frame from its target: a goal, or a reference.

    `targets` and `gains`, the square roots of the weights, are (columns, horizon). Each decision after a termination
    is also charged `forfeit`, (horizon,), or ending the episode would be a way to stay near the goal.
    """

    columns: NDArray[np.intp]
    targets: Reals
    gains: Reals
    forfeit: Reals

    @property
    def size(self) -> int:
        return len(self.columns)

    def __call__(self, rollout: Rollout) -> Charge:
        roots = rollout.frames[self.columns]
        roots -= self.targets[..., None]
        roots *= self.gains[..., None]
        return Charge.of_squares(roots, 0 if rollout.alive is None else self.forfeit @ (1 - rollout.alive))


@dataclass(frozen=True)
class Smoothing:
    """The squared changes of action, each times the square of its entry in `gains`."""

    gains: Reals

    @property
    def size(self) -> int:
        return len(self.gains)

    def __call__(self, rollout: Rollout) -> Charge:
        return Charge.of_squares(rollout.changes * self.gains[:, None, None])


@dataclass(frozen=True)
class Caution:
    """The squared distance of each frame beyond `low` and `high`, each times the square of its entry in `gains`."""

    columns: NDArray[np.intp]
    low: Reals
    high: Reals
    gains: Reals

    @property
    def size(self) -> int:
        return len(self.columns)

    def __call__(self, rollout: Rollout) -> Charge:
        roots = rollout.frames[self.columns]
        roots -= np.minimum(np.maximum(roots, self.low[:, None, None]), self.high[:, None, None])
        roots *= self.gains[:, None, None]
        return Charge.of_squares(roots)


@dataclass(frozen=True)
class Anchor:
    """`weight` times each decision's mean squared distance from `plan`, (horizon, size), with the bounds at ±1.

    Where the value is flat, its errors pick the best candidate, and each warm start carries the drift further. This
    makes the prior's plan stand unless another is predicted to be better by a real amount.
    """

    plan: Floats
    weight: float

    @property
    def size(self) -> int:
        return self.plan.shape[1]

    def __call__(self, rollout: Rollout) -> Charge:
        strayed = (rollout.actions - self.plan[:, None]).transpose(2, 0, 1).astype(np.float64)
        return Charge.of_squares(math.sqrt(self.weight / self.size) * strayed)


@dataclass(frozen=True)
class _Stated:
    expression: Expression
    readers: Mapping[Name, Reader]

    @property
    def size(self) -> int:
        return len(self.expression.instructions)

    def _run(self, rollout: Rollout) -> list[Value]:
        return self.expression.run(lambda name: self.readers[name](rollout))


class Cost(_Stated):
    """A caller's expression, summed over the decisions."""

    def __call__(self, rollout: Rollout) -> Charge:
        values = self._run(rollout)
        total = _whole(values[self.expression.results[0]], rollout).sum(axis=0)
        return Charge(total, lambda: (_whole(root, rollout) for root in self.expression.roots(values)))


class Constraint(_Stated):
    """A caller's comparison, or chain of them."""

    def slacks(self, rollout: Rollout) -> list[Reals]:
        """(horizon, candidates) for each comparison, and negative where it is broken."""
        values = self._run(rollout)
        return [_whole(values[place], rollout) for place in self.expression.results]


def _whole(value: Value, rollout: Rollout) -> Reals:
    """An expression of parameters alone is the same for every candidate."""
    shape = rollout.actions.shape[:2]
    return value if getattr(value, "shape", None) == shape else np.full(shape, value)
