"""The quadratic program of a Gauss-Newton step: a convex model of the merit about one plan, solved exactly by DAQP."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

import daqp
import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.planning import interpreter, qp_kernels
from rhoplan.planning.budget import MOST_CUTS, SLICE_S, most_soft_rows, qp_iteration_s, qp_setup_s
from rhoplan.planning.knots import HARD, Knots
from rhoplan.planning.limits import NONE, ActionLimits
from rhoplan.planning.polish import MeritModel
from rhoplan.planning.task import Task, Work
from rhoplan.runtime.dynamics import Reals

_CUT = 1e-3  # As a back-off: by how much a step may break a curved inequality in the linear model, and not be cut off.
_FEW_DIRECTIONS = 32  # With no more, a library spends longer being called than working.
_NUMBER_S = 1.5e-9  # To differentiate one instruction along one direction.
_MAC_S = 0.05e-9
_OUT_OF_ITERATIONS = -4  # DAQP's. Its next call goes on from there.
_MOST_EXCHANGES = 5
_MOST_ITERATIONS = 8  # For each variable and row. It needs about one.

# DAQP cannot pause while it factorises, which takes 0.1 s for the largest programs. It gives up the GIL meanwhile.
_factoriser = ThreadPoolExecutor(1, thread_name_prefix="rhoplan-qp")


class Tuning(NamedTuple):
    """How far a model is trusted.

    `price` is the cost of breaking a constraint by as much as the actions can move it, over what they gain by it.
    Each constraint is scaled by its own slope, so its units do not decide which gives way. A step aims inside each by
    `backoff`, in the same units, since one to the very edge lands outside. `damping` is that of a search's first step.
    """

    price: float
    backoff: float
    damping: float


# A user's own equations are taken at their word. A learned model is wrong wherever it is driven hard. At a steep price,
# a limit that noise has put just out of the next decision's reach would be met with every actuator at its stop.
EXACT, LEARNED = Tuning(300.0, 5e-5, 0.02), Tuning(2.0, 2e-3, 0.3)


class Probes(NamedTuple):
    """Signals: of the plan in hand, first in `centre`; and of that plan and its probes, at the probes' depth."""

    centre: Reals
    probed: Reals
    lengths: Reals
    by_heads: Reals | None  # For each of the probed plans, the charge that only a head can work out.


class Step(NamedTuple):
    change: Reals  # Along each direction.
    gain: float  # By how much the merit should fall,
    penalty: float  # and how much of it should then be for broken constraints.


class QuadraticProgram:
    """`prices` and `backoffs` are the merit's, for each inequality, once it has been solved."""

    def __init__(
        self, task: Task, knots: Knots, plan: Floats, limits: ActionLimits, probes: Probes, tuning: Tuning
    ) -> None:
        self._task, self._knots, self._probes = task, knots, probes
        program, directions, self._horizon = task.program, len(knots.lengths), len(plan)
        each_step = len(task.places) + program.kinks + len(program.inequalities) + MOST_CUTS * program.curved
        most = knots.most_limit_rows(limits) + len(plan) * each_step
        self._rows, self._owners = np.empty((most, directions)), np.empty(most, np.int64)
        self._terms = np.empty((directions + most, 5))
        self._count = knots.write_limits(plan, limits, self._rows, self._terms, self._owners)
        self._gradient, self._hessian = np.zeros(directions), np.zeros((directions, directions))
        self.prices, self.backoffs = np.empty(len(program.inequalities)), np.empty(len(program.inequalities))
        self.scale, self._room = 1.0, task.room[len(program.comparisons) :]
        self._price, self._backoff = tuning.price, tuning.backoff
        self.keeps_model = False  # For `merit_model`.
        self._centre, self._undamped, self._table = plan, self._hessian, self._terms
        self._multipliers = self._gradient[:0]

    def step(self, damping: float) -> Work[Step | None]:
        """None if the model is not finite, or DAQP fails."""
        yield from self._linearise(NONE, NONE)
        if (by_heads := self._probes.by_heads) is not None:
            self._gradient += np.nan_to_num((by_heads[1:] - by_heads[0]) / self._probes.lengths, posinf=0, neginf=0)
        model = self._gradient, self._hessian, self._knots.lengths, self._rows, self._terms, self._owners
        if self.keeps_model:
            self._undamped = self._hessian.copy()
        self.scale = qp_kernels.condition(*model, self._count, damping)
        step = yield from self._solve()
        # A curved constraint's slope says nothing of its other sides, and a norm at rest has no slope at all.
        for _ in range(MOST_CUTS if self._task.program.curved else 0):
            count = self._count
            if step:
                yield from self._linearise(step.change, max(1, _CUT / self._backoff) * self.backoffs)
            if self._count == count:
                break
            step = yield from self._solve()
        return step

    def corrected(self, step: Step, slacks: Reals) -> Work[Step | None]:
        """A second-order correction. `slacks` are what the model really gave for `step`."""
        qp_kernels.correct(step.change, slacks, self._rows, self._terms, self._owners, self._count)
        return self._solve()

    def merit_model(self) -> MeritModel:
        """Once it has been solved, with a knot at every decision. The limits are the caller's to keep."""
        soft = np.flatnonzero(self._owners[: self._count] != HARD)
        terms = self._table[:, len(self._gradient) + soft]
        terms[3] = np.where(terms[2] > 0, 0, 1 / terms[3])
        slopes = self._rows[soft].T.copy()
        return MeritModel(
            self._centre,
            self._gradient,
            self._undamped / self.scale,
            slopes,
            np.ascontiguousarray(terms),
            self._multipliers[soft],
        )

    def _linearise(self, trial: Reals, tolerances: Reals) -> Work[None]:
        """With a `trial` step, only adds cuts."""
        task, program, directions = self._task, self._task.program, len(self._gradient)
        residuals = 0 if len(trial) else len(task.places) + program.bends
        steps = max(1, int(SLICE_S / directions / (task.size * _NUMBER_S + residuals * directions * _MAC_S)))
        jacobian = np.empty((min(steps, self._horizon) * residuals, directions))
        terms = task.places, task.bands, program.code, program.numbers, task.parameters, program.costs
        given = *self._probes[:3], *terms, program.inequalities, self._room, trial, tolerances
        built = self._gradient, jacobian, self._rows, self._terms[directions:], self._owners
        for first in range(0, self._horizon, steps):
            yield
            last = min(self._horizon, first + steps)
            filled, self._count = interpreter.linearise(*given, first, last, *built, self._count)
            if directions <= _FEW_DIRECTIONS:
                qp_kernels.add_gram(jacobian, filled, self._hessian)
            elif filled:
                self._hessian += jacobian[:filled].T @ jacobian[:filled]

    def _solve(self) -> Work[Step | None]:
        gradient, hessian, rows, directions = self._gradient, self._hessian, self._rows, len(self._gradient)
        table, senses = np.empty((4, directions + self._count)), np.empty(directions + self._count, np.int32)
        pricing = self._room, self._price, self._backoff, self.prices, self.backoffs
        qp_kernels.weigh(rows, self._terms, self._owners, self._horizon, self.scale, *pricing, table, senses)
        self._table = table
        if not 0 < self.scale < math.inf:
            return None
        change, self._multipliers = np.empty(directions), np.zeros(self._count)
        if directions > _FEW_DIRECTIONS or not qp_kernels.solve_if_nothing_binds(
            gradient, hessian, rows, table, change
        ):
            change = yield from _by_daqp(hessian, gradient, rows[: self._count], table, senses, self._multipliers)
        if not len(change):
            return None
        priced = table, self._horizon, self._price, self.backoffs
        gain, penalty, lax = qp_kernels.promise(change, gradient, hessian, rows, self._terms, self._owners, *priced)
        if lax and self._price < EXACT.price:
            self._price, self._backoff = EXACT.price, self._backoff / 10  # Only the limit itself is worth that price.
            return (yield from self._solve())
        return Step(change, gain * self.scale, penalty * self.scale) if math.isfinite(gain) else None


def _by_daqp(
    hessian: Reals, gradient: Reals, rows: Reals, table: Reals, senses: NDArray[np.int32], multipliers: Reals
) -> Work[Reals]:
    """The solution, or NONE if it fails. It writes the rows' `multipliers`. See `qp_kernels.weigh` for the rest.

    Of too many soft rows it takes the tightest, and then again with those that the solution broke.
    """
    directions = len(gradient)
    if len(rows) <= (most_soft := most_soft_rows(directions)):
        return (yield from _solved(hessian, gradient, rows, table, senses, multipliers))
    soft, (low, high) = np.flatnonzero(senses[directions:]), table[:2, directions:]
    looseness, change = np.minimum(-low, high), NONE
    for _ in range(_MOST_EXCHANGES):
        left_out = soft[looseness[soft].argsort(kind="stable")[most_soft:]]
        kept = np.delete(np.arange(len(rows)), left_out)
        chosen, own = np.r_[:directions, directions + kept], np.zeros(len(kept))
        found = yield from _solved(hessian, gradient, rows[kept], table[:, chosen].copy("C"), senses[chosen], own)
        if not len(found):
            break
        change, multipliers[left_out], multipliers[kept], moved = found, 0, own, rows @ found
        slacks = np.minimum(moved - low, high - moved)
        if slacks[left_out].min(initial=0) >= 0:
            break
        # The rows that bound stay, and of the rest the most broken come in.
        looseness = np.where((multipliers != 0) | np.isneginf(looseness), -np.inf, slacks)
    return change  # The line search guards any that are still broken.


def _solved(
    hessian: Reals, gradient: Reals, rows: Reals, table: Reals, senses: NDArray[np.int32], multipliers: Reals
) -> Work[Reals]:
    directions = len(gradient)
    solver = daqp.Model()
    setup = partial(solver.setup, hessian, gradient, rows, table[1], table[0], senses)
    yield
    if qp_setup_s(directions, len(rows)) < 2 * SLICE_S:
        flag, _ = setup()
    else:
        factorised = _factoriser.submit(setup)
        try:
            while not wait([factorised], SLICE_S / 2).done:
                yield
        finally:
            factorised.cancel()
        flag, _ = factorised.result()
    if flag < 0:
        return NONE
    solver.soft_weights(table[3], table[3], table[2], table[2])
    most = _MOST_ITERATIONS * len(senses)
    at_once = min(most, max(4, int(SLICE_S / qp_iteration_s(directions, len(rows)))))
    solver.settings = {"iter_limit": at_once}
    for _ in range(0, most, at_once):
        change, _, flag, found = solver.solve()
        if flag != _OUT_OF_ITERATIONS:
            break
        yield
    multipliers[:] = found["lam"][directions:]
    return change if flag > 0 else NONE
