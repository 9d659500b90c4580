"""A Gauss-Newton step, from rollouts alone.

Probes are pairs of plans, a little to either side of a centre. Their differences give the slope of every root, slack
and remaining charge along each pair's direction. That makes a quadratic model of the score with linear constraints,
whose best point is proposed. It is only a proposal: it must win its place by being scored like any other candidate.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.limits import ActionLimits
from rhoplan.planning.task import Verdict, Work
from rhoplan.runtime.dynamics import Reals

# Each proposal's share of the step, and the room that it leaves inside the constraints, in units of action. A step
# to the very edge of a curved constraint lands outside it, and then loses to any plan inside.
_PROPOSALS = np.array([[1, 1e-2], [1, 1e-4], [1, 6e-2], [0.5, 2e-2], [0.2, 1e-2]])
PROPOSALS = len(_PROPOSALS)

_PENALTY = 1e4  # Of a broken inequality, relative to the score's curvature.
_HARD = 5.0  # How much more the action limits count than a constraint, which may be impossible to keep.
# Of guessing which inequalities bind. Those of a change limit form a chain, and a round may free only one link.
_ROUNDS, _CHAINED_ROUNDS = 6, 30
_MOST_INEQUALITIES = 400  # Only the tightest are modelled.


class Step(NamedTuple):
    plans: Floats  # (horizon, PROPOSALS, size)
    score: float  # What the quadratic model expects of the whole step.


class _Slopes(NamedTuple):
    """Numbers at the centre, (n,), and how they change along each direction, (n, directions)."""

    at: Reals
    along: Reals

    @classmethod
    def of(cls, probed: Reals) -> "_Slopes":
        """`probed` is (n, 1 + 2 × directions): the centre, each direction forward, and each backward."""
        directions = probed.shape[1] // 2
        return cls(probed[:, 0], (probed[:, 1 : 1 + directions] - probed[:, 1 + directions :]) / 2)


def newton_step(
    verdicts: Sequence[Verdict], directions: int, limits: ActionLimits[np.float32], damping: float
) -> Work[Step | None]:
    """`verdicts` start with the centre and its probes. None if they show no way forward, or are not all finite.

    `damping` shortens the step: at 1 it changes an action by about half its range at most.
    """
    count = 1 + 2 * directions

    def probed(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1))[..., :count]

    def stacked(verdict: Verdict) -> Reals:
        roots = [root[:, :count] for charge in verdict.charges.values() for root in charge.roots()]
        return np.concatenate([-verdict.scores[None, :count], *roots])

    yield
    table = probed([stacked(each) for each in verdicts])
    roots, rest = _Slopes.of(table[1:]), table[0] - np.einsum("ij,ij->j", table[1:], table[1:])
    forward, backward = rest[1 : 1 + directions], rest[1 + directions :]
    gradient = 2 * roots.at @ roots.along + (forward - backward) / 2
    curvature = 2 * roots.along.T @ roots.along + np.diag(np.maximum(forward + backward - 2 * rest[0], 0))

    plans = probed([each.rollout.actions.transpose(0, 2, 1) for each in verdicts]).astype(np.float64)
    actions = _Slopes.of(plans.reshape(-1, count))
    lengths = actions.along.T @ actions.along
    unit = np.sqrt(lengths.trace() / directions)  # How far a probe moves the actions.
    if not (unit > 0 and np.isfinite(curvature).all()):
        return None
    # With nothing to gain, any weight will do: the step is then the shortest that keeps the constraints.
    pull = damping * np.sqrt(gradient @ gradient / len(actions.at)) / unit + 1e-7 * curvature.trace() / lengths.trace()
    damped = curvature + (pull or 1.0) * (lengths + 1e-3 * unit**2 * np.eye(directions))

    yield
    by_verdict = (chain.from_iterable(each.slacks.values()) for each in verdicts)
    slacks = [probed(parts) for parts in zip(*by_verdict, strict=True)]
    bounds, room = _inequalities(plans, slacks, limits, unit)
    if not np.isfinite(bounds.along).all():
        return None
    weight = _PENALTY * damped.trace() / lengths.trace()
    binding = bounds.at < 0
    for _ in range(_ROUNDS if limits.max_change is None else _CHAINED_ROUNDS):
        yield
        rows = bounds.along[binding]
        wanted = np.array([-gradient - weight * bounds.at[binding] @ rows, weight * room[binding] @ rows])
        step, retreat = np.linalg.solve(damped + weight * rows.T @ rows, wanted.T).T
        before, binding = binding, bounds.at + bounds.along @ step < 0
        if np.array_equal(before, binding):
            break
    proposed = actions.at[:, None] + actions.along @ (np.array([step, retreat]).T @ _PROPOSALS.T)
    shaped = proposed.reshape(*plans.shape[:2], -1).transpose(0, 2, 1).astype(np.float32)
    score = -table[0, 0] - gradient @ step - step @ curvature @ step / 2
    return Step(shaped, float(score)) if np.isfinite(shaped).all() else None


def _inequalities(
    plans: Reals, slacks: Sequence[Reals], limits: ActionLimits[np.float32], unit: float
) -> tuple[_Slopes, Reals]:
    """All that must not be negative, scaled to units of action; and how much of a proposal's room each is to leave."""
    hard = [plans - limits.low[:, None], limits.high[:, None] - plans]
    if limits.max_change is not None:
        changes = np.diff(plans, axis=0, prepend=plans[:1])
        if limits.previous is not None:
            changes[0] = plans[0] - limits.previous[:, None]
        hard += [limits.max_change[:, None] - changes, limits.max_change[:, None] + changes]
    table = [_HARD * np.concatenate(hard).reshape(-1, plans.shape[2])]
    room = [np.zeros(len(table[0]))]
    for slack in slacks:
        # One scale for all of a constraint's decisions. The first can hardly be moved, and must not be forced to.
        slopes = np.linalg.norm(_Slopes.of(slack).along, axis=1) / unit
        if steepest := slopes.max():
            table.append(slack / steepest)
            room.append(slopes / steepest)
    joined = np.concatenate(table)
    kept = np.argsort(joined[:, 0])[:_MOST_INEQUALITIES] if len(joined) > _MOST_INEQUALITIES else slice(None)
    return _Slopes.of(joined[kept]), np.concatenate(room)[kept]
