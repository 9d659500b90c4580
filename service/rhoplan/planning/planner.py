"""One decision, in the model's units: from the present latent to a plan."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.cem import Result, Search, cem
from rhoplan.planning.constraints import Constraints
from rhoplan.planning.deadline import Deadline, OutOfTime
from rhoplan.planning.objectives import Anchored, Objective
from rhoplan.planning.strategies import Step, Strategy, roll_out


@dataclass(frozen=True)
class Problem:
    z: Floats  # (1, latent)
    horizon: int
    objective: Objective
    constraints: Constraints[np.float32]
    prior: Callable[[Floats], Floats] | None
    pending: Floats  # (decisions, size), which run before the plan does
    warm_start: Floats | None  # (horizon, size)
    anchor: float = 0  # See `Anchored`.


def plan(problem: Problem, strategy: Strategy, search: Search, rng: np.random.Generator, deadline: Deadline) -> Result:
    def timed(step: Step) -> Step:
        def checked(z: Floats, actions: Floats) -> Floats:
            deadline.check()
            return step(z, actions)

        return checked

    constraints = problem.constraints
    in_time = Strategy(timed(strategy.step), strategy.sketch and timed(strategy.sketch))
    starts = [] if problem.warm_start is None else [problem.warm_start]
    z, objective = problem.z, problem.objective
    try:
        for action in problem.pending:
            z = in_time.step(z, action[None])
    except OutOfTime:
        pass  # No iteration will start, and the latest state reached is the best guess for the prior.
    if problem.prior:
        starts.append(_follow_prior(problem.prior, in_time.step, z, problem))
        if problem.anchor:
            objective = Anchored(objective, np.nan_to_num(starts[-1]), problem.anchor)
    if not starts:
        starts.append(np.tile((constraints.low + constraints.high) / 2, (problem.horizon, 1)))
    return cem(
        lambda actions: in_time.score(objective, z, actions),
        constraints.enforce,
        np.nan_to_num(np.stack(starts, axis=1)),
        search,
        rng,
        deadline,
    )


def act_on_prior(prior: Callable[[Floats], Floats], problem: Problem, strategy: Strategy) -> Result:
    """No search: the prior's one action, in the state that follows any pending decisions."""
    z = roll_out(strategy.step, problem.z, problem.pending[:, None])[-1]
    return Result(np.nan_to_num(prior(z)), None, 0)


def _follow_prior(prior: Callable[[Floats], Floats], step: Step, z: Floats, problem: Problem) -> Floats:
    """The prior's own plan. Past the deadline, its latest action is held."""
    low, high = problem.constraints.low, problem.constraints.high
    actions = np.empty((problem.horizon, len(low)), np.float32)
    for index in range(problem.horizon):
        actions[index:] = np.minimum(np.maximum(prior(z), low), high)
        if index + 1 < problem.horizon:
            try:
                z = step(z, actions[index : index + 1])
            except OutOfTime:
                break
    return actions
