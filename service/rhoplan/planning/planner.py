"""One decision, in the model's units: from the present state to a scored plan."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.budget import Budget
from rhoplan.planning.deadline import Deadline
from rhoplan.planning.fidelity import Fidelity, Fixed, rescored
from rhoplan.planning.limits import ActionLimits
from rhoplan.planning.ranking import Elites, Scored, better
from rhoplan.planning.rollout import Rollout
from rhoplan.planning.search import Search
from rhoplan.planning.task import Task, Verdict, Work
from rhoplan.planning.terms import Anchor
from rhoplan.runtime.dynamics import Reals

Source = Literal["search", "prior", "warm_start", "middle"]


@dataclass(frozen=True)
class Problem:
    z: Floats  # (1, size)
    horizon: int
    task: Task
    limits: ActionLimits[np.float32]
    pending: Floats  # (decisions, size), which run before the plan does.
    warm_start: Floats | None  # (horizon, size)
    previous: Reals | None  # The action before the plan's first, in the robot's units.
    use_prior: bool
    anchor: float = 0  # See `Anchor`.


class Planning:
    """A decision being made. Its public attributes hold the best answer so far, so `run` can be dropped at any yield.

    `actions` is that answer, (horizon, size), and `source` says what made it. `scored` is None until it has been
    judged. `searching` turns true once the starting plans are ready, and `complete` once nothing is left to do.
    """

    def __init__(self, problem: Problem, fidelity: Fidelity, search: Search[Any], budget: Budget) -> None:
        self._problem, self._fidelity, self._search, self._budget = problem, fidelity, search, budget
        self._model, self._z, self._task = fidelity.level.model, problem.z, problem.task
        self._offsets: Floats | None = None
        self._middle = (problem.limits.low + problem.limits.high) / 2
        self.source: Source = "middle" if problem.warm_start is None else "warm_start"
        self.actions = (
            self._middle[None].repeat(problem.horizon, 0) if problem.warm_start is None else problem.warm_start
        )
        self.scored: Scored | None = None
        self.iterations, self.searching, self.complete = 0, False, False

    def run(self, iterations: int, rng: np.random.Generator, deadline: Deadline) -> Work[None]:
        """With no iterations, the answer is the prior's plan."""
        search, meter = self._search, self._model.meter
        starts = yield from self._starts()
        self.searching, state = True, search.start(starts)
        best: Scored | None = None
        while self.iterations < iterations:
            if (meter.exhausted and self.scored) or not deadline.allows_iteration():
                return
            if self._fidelity.truth:
                yield from self._correct(self._fidelity.truth, best, starts[:, :1])
                best = None  # Its score was of another correction.
            elites, watched = yield from self._iterate(state, rng, 1 if self.iterations else starts.shape[1])
            if meter.exhausted and self.scored:
                return
            best = better(best, elites.leader)
            self.iterations += 1
            self._accept(best)
            if self.iterations < iterations or search.closing:
                state = yield from search.refit(state, elites, watched, best)
        if best and search.closing:
            finalists = self._problem.limits.enforce(search.finalists(state))
            verdicts = yield from self._judge(self._fidelity.level, finalists)
            self._accept(search.choose(state, self._rank(verdicts, None).leader, best))
        self.complete = not meter.exhausted

    @property
    def states(self) -> Floats:
        """The z on which the answer rests."""
        return self.scored.verdict.rollout.states[:, self.scored.candidate] if self.scored else self._z

    def hold_prior(self) -> None:
        """Make the answer the prior's action in the latest state reached, held to the end."""
        self.source, self.actions = "prior", self._prior(self._z).repeat(self._problem.horizon, 0)

    def _starts(self) -> Work[Floats]:
        """Rolls through the pending actions, and gives the plans that the search starts from."""
        problem, level = self._problem, self._fidelity.level
        for action in problem.pending:
            self._z = yield from (self._fidelity.truth or level).step(self._z, action[None])
        starts = [] if problem.use_prior and problem.warm_start is None else [self.actions]
        if problem.use_prior:
            self.hold_prior()
            z = self._z
            for index in range(1, problem.horizon):
                z = yield from level.step(z, self.actions[index - 1 : index])
                self.actions[index:] = self._prior(z)
            starts.append(self.actions)
            if problem.anchor:
                self._task = self._task.plus("_anchor", Anchor(self.actions, problem.anchor))
        return np.array(starts).swapaxes(0, 1)

    def _prior(self, z: Floats) -> Floats:
        """Within the bounds, and in the middle of them where the prior gives NaN."""
        low, high, action = self._problem.limits.low, self._problem.limits.high, self._model.prior(z)
        return np.minimum(np.maximum(np.where(action == action, action, self._middle), low), high)

    def _iterate(self, state: Any, rng: np.random.Generator, centres: int) -> Work[tuple[Elites, list[Verdict]]]:
        """Draws and scores one population, a part at a time. Gives its elites, and the first verdicts.

        A cascade always scores the first `centres` candidates in earnest, or its plan could be worse than its start.
        """
        search, fidelity, rows = self._search, self._fidelity, self._budget.draw_rows
        elites: Elites | None = None
        watched: list[Verdict] = []
        for first in range(0, search.candidates, rows):
            yield
            count = min(rows, search.candidates - first)
            candidates = self._problem.limits.enforce(search.draw(state, first, count, rng))
            if fidelity.sketch:
                share = rescored(search.candidates)
                again = share * (first + count) // search.candidates - share * first // search.candidates
                candidates = yield from self._shortlist(fidelity.sketch, candidates, again, 0 if first else centres)
            verdicts = yield from self._judge(fidelity.level, candidates)
            for verdict in verdicts:
                if sum(len(each.scores) for each in watched) < search.watched:
                    watched.append(verdict)
            elites = self._rank(verdicts, elites) if verdicts else elites
        assert elites is not None
        return elites, watched

    def _shortlist(self, sketch: Fixed, candidates: Floats, count: int, kept: int) -> Work[Floats]:
        """The first `kept`, and then the best by the sketch, `count` in all. The sketch's scores go no further."""
        verdicts = yield from self._judge(sketch, candidates)
        scores, violations = (
            np.concatenate(parts) for parts in zip(*((v.scores, v.violations) for v in verdicts), strict=True)
        )
        scores[:kept], violations[:kept] = 0, -1
        return candidates.take(np.lexsort((-scores, violations))[:count], axis=1)

    def _judge(self, level: Fixed, candidates: Floats) -> Work[list[Verdict]]:
        verdicts, rows = [], self._budget.rollout_rows
        for first in range(0, candidates.shape[1], rows):
            actions = np.ascontiguousarray(candidates[:, first : first + rows])
            states = yield from level.roll_out(self._z, actions, self._offsets)
            verdicts.append(
                (yield from self._task.judge(Rollout(self._model, states, actions, self._problem.previous)))
            )
        return verdicts

    def _rank(self, verdicts: list[Verdict], elites: Elites | None) -> Elites:
        for verdict in verdicts:
            found = Elites.of(verdict, self._search.elites)
            elites = found if elites is None else elites.joined(found, self._search.elites)
        assert elites is not None
        return elites

    def _correct(self, truth: Fixed, best: Scored | None, start: Floats) -> Work[None]:
        """Measures what the truth adds to each cheap step of the leading plan. Its steps run as one batch."""
        level, rows = self._fidelity.level, self._budget.rows_at(truth.depth)
        if best is None:
            actions = self._problem.limits.enforce(start)[:, 0]
            path = (yield from level.roll_out(self._z, actions[:, None]))[:, 0]
        else:
            actions, path = best.actions.copy(), best.verdict.rollout.states[:, best.candidate].copy()
        defects = []
        for first in range(0, len(actions), rows):
            part = slice(first, first + rows)
            cheap = path[1:][part] if best is None else (yield from level.step(path[:-1][part], actions[part]))
            defects.append((yield from truth.step(path[:-1][part], actions[part])) - cheap)
        joined = np.concatenate(defects)
        self._offsets = np.where(np.isfinite(joined), joined, np.float32(0))

    def _accept(self, plan: Scored) -> None:
        self.source, self.scored, self.actions = "search", plan, plan.actions
