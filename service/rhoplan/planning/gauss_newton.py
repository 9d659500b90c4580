"""The search without a learned prior: linearise the model about a plan, solve a quadratic program, search the line.

Plans are ranked by one merit: their cost, plus a steep price on breaking each constraint. Samples choose where to
start, and where to start again when the steps stall. Every plan that is given has been rolled out and scored.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning import interpreter, samples
from rhoplan.planning.budget import WARM_UPS, Shape
from rhoplan.planning.knots import Knots, knots_of
from rhoplan.planning.planner import Planning
from rhoplan.planning.qp import EXACT, LEARNED, Probes, QuadraticProgram, Step
from rhoplan.planning.task import NO_ROOM, Judgement, Scored, Work
from rhoplan.runtime.dynamics import Reals

_PROBE = 0.02  # Its length, where the bounds are ±1. Longer ones see curvature, and shorter ones float32's rounding.
_LEAST_DAMPING = 1e-4
_LENGTHS = np.array([1, 0.55, 0.25, 0.08, 0.75, 1.4, 0.02, 0.005])[:, None]  # Of a step, in the order of their use.
# Trials after a correction, as shares of the step and of the correction. The first has it all; the second has room.
_CORRECTED = np.array([[1, 1], [1, 1.5], [0.6, 0.45], [0.3, 0.15]])
_STALL = 1e-3  # A step that promises under this share of the cost leads nowhere.
_MUCH, _LITTLE = 0.5, 1e-3  # One that falls short of its promise by this share of the merit, and more, is unconverged.
_MOST_TO_RESTART = 128  # Directions. From a sample, a larger program has too many broken rows to be worth solving.
_HELD = 0.75  # The share of a cold start's samples that hold one action.
_FINEST = 0.03  # The smallest sample, as a share of the widest.
_OPENING_PRICE = 10.0  # Before any slope is known: of a constraint's spread among the samples, in spreads of the cost.


class Ranked(NamedTuple):
    plan: Scored
    merit: float
    penalty: float


def gauss_newton(planning: Planning, starts: Floats) -> Work[bool]:
    return Search(planning).run(starts)


class Search:
    def __init__(self, planning: Planning) -> None:
        self._planning, self._task, self._limits = planning, planning.task, planning.problem.limits
        self._tuning = EXACT if planning.model.manifest.imported else LEARNED
        if planning.problem.switches:  # One switch gains a whole step's cost, however little it breaks a constraint by.
            self._tuning = self._tuning._replace(price=EXACT.price)
        self._damping = self._tuning.damping
        self.program: QuadraticProgram | None = None  # The latest that was solved about the answer.
        self._leaves_room = True
        self._prices = self._backoffs = np.zeros(len(self._task.program.inequalities))
        self._astray = False  # Whether the plan in hand is a fresh start, which has not caught up with the answer.
        self._stalled = False
        self._elsewhere: Scored | None = None  # The cheapest of the latest samples, whatever constraint it breaks.
        self._measuring = planning.model.manifest.imported and (self._task.guided or self._task.resting)

    def run(self, starts: Floats) -> Work[bool]:
        planning, budget, size = self._planning, self._planning.budget, starts.shape[2]
        if not (planning.pins is not None or planning.may_iterate()):
            return False
        starts = self._limits.enforce(starts)
        plan = (yield from self._open(starts)) if budget.opening else starts[:, 0]
        # A correction holds only near the plan that it was measured on.
        restarts = budget.shape.knots * size <= _MOST_TO_RESTART and not planning.fidelity.truth
        for index in range(-WARM_UPS * budget.rough, budget.planner.iterations):
            if planning.iterations and not planning.may_iterate():
                return False
            shape = budget.coarse if index < 0 else budget.shape
            if index > 0 and self._stalled and restarts and self._elsewhere:
                plan = self._restart(self._elsewhere)
            if index > 0 and (self._stalled or self._astray):  # Fine knots are wasted here, so more rows sample.
                knots = budget.coarse.knots if restarts or planning.fidelity.truth else 0
                shape = Shape(knots, shape.trials + (shape.knots - knots) * size, shape.rows)
            plan = yield from self.iterate(plan, shape)
            if planning.cut_short:
                return False
            planning.iterations = max(index + 1, 1)
        if len(self._task.room) and not self._keeps(planning.scored) and not (yield from self._give_way()):
            return False
        # A search of few iterations has none left to leave a saddle with, and would rest there for ever.
        if planning.stuck and restarts and budget.planner.iterations <= WARM_UPS:
            return (yield from self._start_again())
        return True

    def best_of(self, plans: Floats) -> Work[Ranked]:
        """At the latest prices."""
        return self._leader((yield from self._judge(plans)))

    def _keeps(self, plan: Scored | None) -> bool:
        """Whether it keeps every constraint as it was written."""
        comparisons = len(self._task.program.comparisons)
        return plan is not None and plan.judgement.slacks[:comparisons, :, plan.candidate].min() >= 0

    def _give_way(self) -> Work[bool]:
        """Room in one constraint must not be why another is broken. If the plan is no better without, it stays."""
        planning, room, before = self._planning, self._task.room, self._planning.scored
        if before is None or not planning.may_iterate():
            return False
        self._task.room, self._leaves_room, self._astray, state = (
            NO_ROOM,
            False,
            False,
            (self.program, planning.unconverged),
        )
        planning.extra_calls += planning.budget.shape.rows * len(before.actions)
        try:
            yield from self.iterate(before.actions, planning.budget.shape)
        finally:
            self._task.room, self._leaves_room = room, True
            if not self._keeps(planning.scored):
                planning.accept(before)
                self.program, planning.unconverged = state
        return True

    def _open(self, starts: Floats) -> Work[Floats]:
        """The plan to start from: the best of those given or, with none, of samples."""
        planning, count = self._planning, self._planning.budget.opening
        if count > starts.shape[1]:
            held = samples.held(len(starts), int(_HELD * (count - 1)), self._limits, planning.rng)
            waves = self._samples(starts[:, 0], count - 1 - held.shape[1])
            starts = self._limits.enforce(np.concatenate([starts, held, waves], axis=1))
        parts = yield from planning.roll_out(planning.fidelity.level, starts)
        if self._measuring:
            observed = np.concatenate([part.signals[self._task.signals.observed] for part in parts], axis=2)
            self._measure_reach(np.abs(observed - planning.problem.observation[:, None, None]))
        yield from planning.leave_room(parts[0])
        judgements = []
        for part in parts:
            yield
            judgements.append(self._task.judge(part))
        if len(self._prices):
            self._prices = _prices_by_spread(judgements, len(self._prices))
        planning.accept(self._leader(judgements).plan)
        planning.unconverged = True
        return planning.actions

    def iterate(self, plan: Floats, shape: Shape) -> Work[Floats]:
        """One step from `plan`. Gives the best plan that it saw."""
        planning, knots = self._planning, knots_of(len(plan), shape.knots, plan.shape[1])
        if planning.fidelity.truth:
            yield from planning.correct(plan, planning.states if planning.iterations else None)
        centre, probes = yield from self._probe(plan, knots)
        step = None
        if shape.knots:
            program = QuadraticProgram(self._task, knots, plan, self._limits, probes, self._tuning)
            program.keeps_model = planning.pins is not None and shape.knots == len(plan)
            step = yield from program.step(self._damping)
        if step:
            self._prices, self._backoffs = program.prices, program.backoffs
            self.program = program if program.keeps_model and not self._astray else self.program
        elif not self._prices.all():
            self._prices = np.full(len(self._prices), 1e12)  # With no slope to go by, constraints come first.
        leader = here = self._ranked(centre)
        self._stalled = not step or not step.gain > _STALL * abs(here.plan.score)

        lengths = _LENGTHS[: min(shape.trials, 1 if self._stalled else len(_LENGTHS)) if step else 0]
        if step and len(lengths):
            tried = yield from self._judge(knots.moved(plan, lengths * step.change))
            leader = better(leader, self._leader(tried))
            if len(self._prices) and self._overshot(step, tried[0], leader):
                leader = better(leader, (yield from self._correct(plan, knots, program, step, tried[0])))
        if shape.trials > len(lengths):
            leader = better(leader, (yield from self._sample(plan, shape.trials - len(lengths))))
        if planning.cut_short:
            return plan

        promised, gained = step.gain if step else 0.0, here.merit - leader.merit
        self._damping = max(_LEAST_DAMPING, self._damping * (0.1 if gained > 0.75 * promised else 4))
        if not (self._astray and planning.scored) or self._beats(leader.plan, planning.scored):
            planning.accept(leader.plan)
            self._astray, self._stalled = False, self._stalled or planning.stuck
            if shape.knots or not planning.iterations:
                # A step that promises a loss is of a program that was not solved whole.
                amiss = max(promised - gained, -promised)
                planning.unconverged = not step or amiss > _MUCH * abs(leader.merit) + _LITTLE
        return leader.plan.actions

    def _probe(self, plan: Floats, knots: Knots) -> Work[tuple[Judgement, Probes]]:
        """Scores `plan`, and rolls out a probe along each direction."""
        planning, task, fidelity = self._planning, self._task, self._planning.fidelity
        plans, lengths = knots.probes(plan, max(_PROBE, planning.problem.least_probe))
        centre = None
        if planning.budget.planner.depth in ("cascade", "routed") or not len(lengths):
            (centre,) = yield from planning.roll_out(fidelity.level, plans[:, :1])
        parts = (
            [centre] if centre and not len(lengths) else (yield from planning.roll_out(fidelity.for_probes(), plans))
        )
        probed = parts[0].signals
        if len(parts) > 1:
            probed = np.empty((*probed.shape[:2], plans.shape[1]))
            for signal, row in enumerate(probed):  # All at once can take 50 ms.
                yield
                np.concatenate([part.signals[signal] for part in parts], axis=1, out=row)
        if self._measuring:
            observed = probed[task.signals.observed]
            pushed = np.abs((observed[..., 1:] - observed[..., :1]) / lengths).sum(axis=2, keepdims=True)
            coasted = np.abs(observed[..., :1] - planning.problem.observation[:, None, None])
            self._measure_reach(np.fmax(coasted, pushed))
        if self._leaves_room:
            yield from planning.leave_room(centre or parts[0])
        judgement, by_heads = task.judge(centre or parts[0], 1), None
        if task.by_heads and judgement.by_heads is not None and len(lengths):
            charges = [] if centre else [judgement.by_heads]
            for part in parts[len(charges) :]:
                yield
                charges.append(task.by_heads(part))
            by_heads = np.concatenate(charges, axis=1).sum(axis=0)
        return judgement, Probes(judgement.rollout.signals, probed, lengths, by_heads)

    def _measure_reach(self, distances: Reals) -> None:
        """An imported model may have no data to say how far is far. Its first rollouts show that."""
        self._task.widen_reach(np.fmax.reduce(distances.reshape(len(distances), -1), axis=1))
        self._measuring = False

    def _overshot(self, step: Step, tried: Judgement, leader: Ranked) -> bool:
        """Whether the whole step, the first of `tried`, broke a constraint by more than the program foresaw."""
        whole = self._ranked(tried, 0)
        unforeseen = whole.penalty - step.penalty
        if not 0 < unforeseen < math.inf:
            return False
        if not self._keeps(leader.plan):
            return unforeseen > 0.05 * leader.penalty
        return leader.merit - (whole.merit - unforeseen) > 0.25 * step.gain

    def _correct(
        self, plan: Floats, knots: Knots, program: QuadraticProgram, step: Step, tried: Judgement
    ) -> Work[Ranked | None]:
        slacks = tried.slacks[:, :, 0] - self._task.room if len(self._task.room) else tried.slacks[:, :, 0]
        corrected = yield from program.corrected(step, slacks[len(self._task.program.comparisons) :])
        if not corrected:
            return None
        self._planning.extra_calls += len(_CORRECTED) * len(plan)
        changes = _CORRECTED @ np.array([step.change, corrected.change - step.change])
        return self._leader((yield from self._judge(knots.moved(plan, changes))))

    def _sample(self, plan: Floats, count: int) -> Work[Ranked]:
        """The best of `count` samples around `plan`, of which there must be one."""
        best, cheapest, rows = None, -math.inf, self._planning.budget.draw_rows
        for first in range(0, count, rows):
            yield
            for judgement in (yield from self._judge(self._samples(plan, min(rows, count - first)))):
                best = better(best, self._ranked(judgement))
                scores = np.fmax(judgement.totals[-1], -math.inf)
                if cheapest < scores[candidate := int(scores.argmax())] < math.inf:
                    cheapest, self._elsewhere = scores[candidate], Scored(judgement, candidate)
        assert best is not None
        return best

    def _restart(self, sample: Scored) -> Floats:
        """One that runs through an obstacle will do: steps then push it out to one side."""
        self._astray, self._damping = True, max(self._damping, self._tuning.damping)
        return sample.actions

    def _start_again(self) -> Work[bool]:
        planning, coarse = self._planning, self._planning.budget.coarse
        if not planning.may_iterate():
            return False
        yield from self._sample(planning.actions, coarse.rows)
        plan = self._restart(self._elsewhere) if self._elsewhere else planning.actions
        for _ in range(WARM_UPS):
            if not planning.may_iterate():
                return False
            plan = yield from self.iterate(plan, coarse)
        return True

    def _samples(self, plan: Floats, count: int) -> Floats:
        return samples.around(plan, count, self._planning.problem.spread, _FINEST, self._planning.rng)

    def _judge(self, plans: Floats) -> Work[list[Judgement]]:
        return self._planning.judge(self._planning.fidelity.level, self._limits.enforce(plans))

    def _leader(self, judgements: list[Judgement]) -> Ranked:
        best = self._ranked(judgements[0])
        for judgement in judgements[1:]:
            best = better(best, self._ranked(judgement))
        return best

    def _ranked(self, judgement: Judgement, candidate: int | None = None, *, backed_off: bool = True) -> Ranked:
        """That candidate, or else the best."""
        ranks, first = np.empty((2, judgement.totals.shape[1])), len(self._task.program.comparisons)
        backoffs = self._backoffs if backed_off else np.zeros(len(self._prices))
        best = interpreter.rank(
            judgement.totals, judgement.slacks, self._task.room, first, self._prices, backoffs, ranks
        )
        chosen = best if candidate is None else candidate
        return Ranked(Scored(judgement, chosen), ranks.item(0, chosen), ranks.item(1, chosen))

    def _beats(self, plan: Scored, other: Scored) -> bool:
        """At the latest prices, and without the back-offs, which were others when an earlier plan was made."""
        return self._ranked(*plan, backed_off=False).merit < self._ranked(*other, backed_off=False).merit


def better(first: Ranked | None, second: Ranked | None) -> Ranked:
    """The first, in a tie."""
    best = second if first is None or (second and second.merit < first.merit) else first
    assert best is not None
    return best


def _prices_by_spread(judgements: list[Judgement], inequalities: int) -> Reals:
    scores = np.concatenate([each.totals[-1] for each in judgements])
    broken = np.concatenate([np.minimum(each.slacks[-inequalities:], 0).sum(axis=1) for each in judgements], axis=1)
    finite = np.isfinite(scores + broken.sum(axis=0))
    if not finite.any():
        return np.ones(inequalities)
    spreads = broken[:, finite].std(axis=1)
    return _OPENING_PRICE * (scores[finite].std() or 1.0) / np.where(spreads > 0, spreads, 1)
