"""One decision, in the model's units: what every search starts from, and how its plans are rolled out in slices."""

from collections.abc import Callable
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.budget import Budget
from rhoplan.planning.deadline import Deadline
from rhoplan.planning.fidelity import Fidelity, Level
from rhoplan.planning.limits import ActionLimits
from rhoplan.planning.rollout import Rollout
from rhoplan.planning.switches import Switches
from rhoplan.planning.task import ANCHOR, Judgement, Scored, Task, Work
from rhoplan.runtime.dynamics import Reals

Source = Literal["search", "prior", "warm_start", "middle"]


class Problem(NamedTuple):
    observation: Reals
    horizon: int
    task: Task
    limits: ActionLimits
    pending: Floats  # (decisions, size), which run before the plan does.
    warm_start: Floats | None  # (horizon, size)
    previous: Reals  # The action before the plan's first, in the robot's units. Empty if it is not known.
    use_prior: bool
    spread: float  # Of the widest samples.
    seed: int
    forecast: Floats  # (pending decisions + horizon, disturbances), or empty.
    switches: Switches | None
    least_probe: float = 0  # The effect of a shorter one would be lost in rounding.


class Planning:
    """A decision being made. Its public attributes hold the best answer so far, so `run` can be dropped at any yield.

    `actions` is that answer, (horizon, size), and `source` says what made it. `scored` is None until it has been
    judged. `searching` turns true once the starting plans are ready, and `complete` once nothing is left to do.
    """

    def __init__(self, problem: Problem, z: Floats, fidelity: Fidelity, budget: Budget, deadline: Deadline) -> None:
        self.problem, self.fidelity, self.budget, self.task = problem, fidelity, budget, problem.task
        self.model, self._z, self._observation, self._deadline = fidelity.level.model, z, problem.observation, deadline
        self._offsets: Floats | None = None
        self.pins: Floats | None = None  # (horizon, 1, size): what every rollout takes, wherever it is not NaN.
        self.source: Source = "middle" if problem.warm_start is None else "warm_start"
        self.actions = (
            self._middle[None].repeat(problem.horizon, 0) if problem.warm_start is None else problem.warm_start
        )
        self.scored: Scored | None = None
        self.iterations, self.searching, self.complete = 0, False, False
        self.stuck = False  # Whether the answer rests short of its goal.
        self.unconverged = False  # Whether the last step promised much more than it gave.
        self.extra_calls = 0  # Beyond the budget's, for what `full` would have needed too.
        self.prior_is_finite = True

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.problem.seed)

    @property
    def states(self) -> Floats:
        """The z on which the answer rests."""
        return self.scored.states if self.scored else self._z

    def run(self, search: Callable[["Planning", Floats], Work[bool]] | None) -> Work[None]:
        """A search gets the starting plans, (horizon, plans, size), and gives whether it finished. With none, the
        answer is the prior's plan.
        """
        starts = yield from self._starts()
        self.searching = True
        self.complete = (search is None or (yield from search(self, starts))) and not self.model.meter.exhausted

    def may_iterate(self) -> bool:
        """Ask once before each iteration."""
        return not self.cut_short and self._deadline.allows_iteration()

    @property
    def cut_short(self) -> bool:
        """Whether a limit on work has spoilt the latest rollouts, and there is an answer from before them."""
        return self.model.meter.exhausted and self.scored is not None

    def allowed(self, plans: Floats) -> Floats:
        """The nearest plans that keep the limits, and are on levels."""
        plans, switches = self.problem.limits.enforce(plans), self.problem.switches
        return switches.rounded(plans) if switches else plans

    def leave_room(self, rollout: Rollout) -> Work[None]:
        """As its first plan needs."""
        if errors := self.task.errors:
            self.task.room = yield from errors.room(rollout.signals, self.task.slacks_of, self.budget.rollout_rows)

    def accept(self, plan: Scored) -> None:
        self.source, self.scored, self.actions = "search", plan, plan.actions
        self.stuck = self.task.is_stuck(plan)

    def hold_prior(self) -> None:
        """Make the answer the prior's action in the latest state reached, held to the end."""
        action = self.model.prior(self._z)
        self.prior_is_finite = bool(np.isfinite(action).all())
        self.source, self.actions = "prior", self._bounded(action).repeat(self.problem.horizon, 0)

    def roll_out(self, level: Level, plans: Floats) -> Work[list[Rollout]]:
        """In parts, each small enough for a slice."""
        parts, rows = [], self.budget.rollout_rows
        for first in range(0, plans.shape[1], rows):
            actions = np.ascontiguousarray(plans[:, first : first + rows])
            if self.pins is not None:
                actions = np.where(self.pins == self.pins, self.pins, actions)
            inputs = self._inputs(actions)
            states = yield from level.roll_out(self._z, inputs, self._offsets)
            signals = self._signals(states, actions, self.task.observes)
            parts.append(Rollout(self.model, states, actions, inputs, signals))
        return parts

    def judge(self, level: Level, plans: Floats) -> Work[list[Judgement]]:
        judgements = []
        for part in (yield from self.roll_out(level, plans)):
            yield
            judgements.append(self.task.judge(part))
        return judgements

    def signals_of(self, plan: Scored, *, observed: bool) -> Reals:
        """(signals, horizon, 1). The other plans of its rollout are not decoded for its sake."""
        rollout, alone = plan.judgement.rollout, slice(plan.candidate, plan.candidate + 1)
        if self.task.observes or not observed:
            return rollout.signals[:, :, alone].copy()
        return self._signals(rollout.states[:, alone].copy(), rollout.actions[:, alone].copy(), observed=True)

    def correct(self, plan: Floats, path: Floats | None = None) -> Work[None]:
        """With a corrected depth, measures what the truth adds to each cheap step of `plan`, whose z may be known."""
        level, truth = self.fidelity.level, self.fidelity.truth
        assert truth is not None
        rows, actions, known = (
            self.budget.rows_at(truth.depths[0]),
            self._inputs(plan[:, None].copy())[:, 0],
            path is not None,
        )
        path = (yield from level.roll_out(self._z, actions[:, None]))[:, 0] if path is None else path.copy()
        defects = []
        for first in range(0, len(actions), rows):  # Its steps run as one batch.
            part = slice(first, first + rows)
            cheap = (yield from level.step(path[:-1][part], actions[part])) if known else path[1:][part]
            defects.append((yield from truth.step(path[:-1][part], actions[part])) - cheap)
        joined = np.concatenate(defects)
        self._offsets = np.where(np.isfinite(joined), joined, np.float32(0))

    def _signals(self, states: Floats, actions: Floats, observed: bool) -> Reals:
        layout, scaling = self.task.signals, self.model.action_scaling
        signals = (np.empty if observed else np.zeros)((layout.size, *actions.shape[:2]))
        if observed:
            self.model.trajectory(states[1:], self._observation, signals[layout.observed])
        layout.complete(actions, *scaling, self.problem.previous, self.task.euler, signals)
        return signals

    def _inputs(self, actions: Floats, first: int = 0) -> Floats:
        """With the disturbances, for decisions from the plan's `first`. The pending ones come before 0."""
        if not len(forecast := self.problem.forecast):
            return actions
        steps, rows, size = actions.shape
        inputs, first = np.empty((steps, rows, size + forecast.shape[1]), np.float32), first + len(self.problem.pending)
        inputs[..., :size], inputs[..., size:] = actions, forecast[first : first + steps, None]
        return inputs

    def _starts(self) -> Work[Floats]:
        """Rolls through the pending actions, and gives the plans that the search starts from."""
        problem, level = self.problem, self.fidelity.level
        for action in self._inputs(problem.pending[:, None], -len(problem.pending)):
            self._z = yield from (self.fidelity.truth or level).step(self._z, action)
            if self.model.kinds.declared:
                start, self._observation = self._observation, self._observation.copy()
                self.model.trajectory(self._z[None], start, self._observation[:, None, None])
        if not problem.use_prior:
            return self.actions[:, None]
        starts = [] if problem.warm_start is None else [self.actions]
        self.hold_prior()
        z = self._z
        for index in range(1, problem.horizon):
            z = yield from level.step(z, self._inputs(self.actions[None, index - 1 : index], index - 1)[0], index - 1)
            self.actions[index:] = self._bounded(self.model.prior(z))
        if ANCHOR in self.task.charges:
            self.task.anchor_at(self.model.manifest.interface.robot_actions(self.actions))
        return np.array([*starts, self.actions]).swapaxes(0, 1)

    @cached_property
    def _middle(self) -> Floats:
        return ((self.problem.limits.low + self.problem.limits.high) / 2).astype(np.float32)

    def _bounded(self, action: Floats) -> Floats:
        """Within the bounds, and in the middle of them where it is NaN."""
        low, high, _, _ = self.problem.limits
        return np.minimum(np.maximum(np.where(action == action, action, self._middle), low), high, dtype=np.float32)
