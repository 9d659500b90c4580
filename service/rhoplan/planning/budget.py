"""What a search will do and cost, in rows and in time, and how its work is cut into slices.

Limits, slicing, deadlines, scheduling and calibration all use this one model. It depends only on the request and the
bundle. Times are of a nominal core.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.world_model import RunTime
from rhoplan.planning.fidelity import kept_depths, rescored
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.network_kernel import TILE_ROWS

Method = Literal["gauss-newton", "cem", "paper", "policy"]

SLICE_S = 0.002
MOST_CUTS = 4  # Rounds of them, in a step.
WARM_UPS = 2  # Iterations before the planner's own, where there is no warm start or little of one.
COARSE = 64  # Candidates in each of those, and in the samples that come first.
ROUNDINGS, MUTANTS = 12, 16  # With discrete actions: the plans on levels that are scored after the search.

_BATCH_ROWS = 256  # In one rollout. More would not run any faster.
_MOST_ACTIONS = 60_000  # Numbers in one draw of candidates, or among the elites.
_MOST_DIRECTIONS = 700
_MOST_NUMBERS = 4_000_000  # Among the probes' signals, or in a program's rows.
_NUMBER_S = 1.5e-9  # For the interpreter to work out one number.
_REQUEST_S, _BATCH_S = 150e-6, 25e-6  # Python's share of a request, and of a rollout and its scoring.
_CEM_S, _QP_S = 150e-6, 50e-6  # And of an iteration.


def most_soft_rows(directions: int) -> int:
    """In a quadratic program. DAQP's time goes by the cube of how many are broken."""
    return max(500, 4 * directions)


def qp_setup_s(directions: int, rows: int) -> float:
    return (directions + 2 * rows) * directions * (2e-9 + directions * 0.1e-9)


def qp_iteration_s(directions: int, rows: int) -> float:
    return (directions + rows) * (directions + rows / 2) * 0.3e-9


class TaskSize(NamedTuple):
    """For each decision: its signals, all the numbers that scoring works out, and the rows that a program may get."""

    signals: int
    numbers: int
    rows: int


class Shape(NamedTuple):
    """A Gauss-Newton iteration: the plan in hand, a probe for each knot and action, and then its `trials`."""

    knots: int
    trials: int
    rows: int


@dataclass(frozen=True)
class Budget:
    """`lead_in` is the steps of one row before the search: the pending actions, and the prior's rollout.

    `starts` is how many plans it is given to start from. It is `rough` if those cover under half of the horizon.
    """

    model: Dynamics
    planner: Planner
    method: Method
    horizon: int
    lead_in: int
    task: TaskSize
    starts: int
    rough: bool

    @cached_property
    def draw_rows(self) -> int:
        return max(2, min(_BATCH_ROWS, _MOST_ACTIONS // (self.horizon * self._actions)))

    @cached_property
    def rollout_rows(self) -> int:
        """As many plans as let one step of them, or their scoring, fit a slice."""
        return min(self.rows_at(max(self._depths)), max(2, int(SLICE_S / self._judge_s)))

    def rows_at(self, depth: int) -> int:
        return max(2, min(_BATCH_ROWS, int(2 * SLICE_S / self.model.step_time(depth).row_s)))

    @property
    def elites(self) -> int:
        return min(max(2, self.planner.candidates // 8), self.draw_rows)

    @property
    def closes(self) -> bool:
        """Whether CEM scores its elites' mean. Two elites' is nearly the better of them, and not worth a rollout."""
        return self.elites > 2 or self.method == "paper"

    @cached_property
    def shape(self) -> Shape:
        return self._shape(self.planner.candidates)

    @cached_property
    def coarse(self) -> Shape:
        return self._shape(min(self.planner.candidates, COARSE))

    @cached_property
    def opening(self) -> int:
        """The plans that Gauss-Newton scores first, to choose where to start."""
        if self.starts:
            return self.starts if self.starts > 1 else 0
        return min(COARSE, 2 * self.planner.candidates)

    @cached_property
    def finest(self) -> int:
        """The candidates that give a knot to every decision, or to as many as can have one."""
        return candidates_for(self._most_knots * self._actions)

    @cached_property
    def calls(self) -> int:
        """Predictor calls, but for those that a search makes only when it must."""
        planner, corrections = self.planner, 2 * bool(self.planner.corrected_depth)
        if self.method == "policy":
            return self.lead_in
        if self.method == "gauss-newton":
            warm_ups = WARM_UPS * self.rough * (self.coarse.rows + corrections)
            rows = self.opening + warm_ups + self._steps * (self.shape.rows + corrections) + self._on_levels
        else:
            again = rescored(planner.candidates) if planner.cascade_depth else 0
            rows = (planner.candidates + again + corrections) * planner.iterations + self.closes
        return self.lead_in + self.horizon * rows

    @cached_property
    def seconds(self) -> float:
        """Routed depth is taken to use the deepest exit."""
        if self.method == "policy":
            return (1 + self.lead_in) * self.model.step_time(self.model.depths[-1]).of(1)
        total = self.first_s + (self.planner.iterations - 1) * self._iteration_s(self.shape)
        if self.method != "gauss-newton":
            return total + self._batch_s(self.closes, self._kept)
        total += (self._steps - self.planner.iterations) * self._iteration_s(self.shape)
        return total + WARM_UPS * self.rough * self._iteration_s(self.coarse)

    @cached_property
    def first_s(self) -> float:
        """Until the first iteration ends, and there is a plan to give."""
        before = self._batch_s(self.opening + self._on_levels, self._kept) if self.method == "gauss-newton" else 0
        return _REQUEST_S + self.lead_in * self._kept.of(1) + before + self._iteration_s(self.shape)

    def _iteration_s(self, shape: Shape) -> float:
        planner, kept, horizon = self.planner, self._kept, self.horizon
        first = self.model.step_time(planner.cascade_depth) if planner.cascade_depth else kept
        total = 0.0
        if planner.corrected_depth:
            total = self.model.step_time(self.model.depths[-1]).of(horizon) + horizon * kept.of(1) + 3 * _BATCH_S
        if self.method != "gauss-newton":
            again = rescored(planner.candidates) if planner.cascade_depth else 0
            return total + _CEM_S + self._batch_s(planner.candidates, first) + self._batch_s(again, kept)
        directions = shape.knots * self._actions
        rows = horizon * self._actions - directions + min(most_soft_rows(directions), horizon * self.task.rows // 2)
        qp = _QP_S + qp_setup_s(directions, rows) + directions * qp_iteration_s(directions, rows) / 4
        batches = self._batch_s(1 + directions, first) + self._batch_s(shape.trials, kept)
        return total + qp + batches + self._batch_s(self._apart, kept)

    def _batch_s(self, rows: int, step: RunTime) -> float:
        parts = -(-rows // self.rollout_rows)
        return parts * (self.horizon * step.call_s + _BATCH_S) + rows * (self.horizon * step.row_s + self._judge_s)

    def _shape(self, candidates: int) -> Shape:
        knots = max(0, min(self._most_knots, (candidates - _trials(candidates) - 1) // self._actions))
        probed = 1 + knots * self._actions
        trials = candidates - (_tiled(probed) if knots else 1)
        return Shape(knots, trials, probed + trials + (self._apart and knots > 0))

    @property
    def _apart(self) -> bool:
        """Whether the plan in hand is rolled out by itself, since its probes take other exits."""
        return self.planner.depth in ("cascade", "routed")

    @property
    def _on_levels(self) -> int:
        return (1 + ROUNDINGS + MUTANTS) * bool(self.model.manifest.interface.action_levels)

    @property
    def _steps(self) -> int:
        """Of Gauss-Newton. Continuous actions get one more, once the discrete ones beside them are on levels."""
        return self.planner.iterations + (not all(self.model.manifest.interface.action_levels))

    @property
    def _actions(self) -> int:
        return self.model.manifest.interface.action_size

    @cached_property
    def _most_knots(self) -> int:
        each_step = max(self.task.signals, self.task.numbers // 25, self.task.rows + 2 * self._actions)
        directions = min(_MOST_DIRECTIONS, _MOST_NUMBERS // (self.horizon * each_step))
        return min(self.horizon, directions // self._actions)

    @cached_property
    def _depths(self) -> tuple[int, ...]:
        return kept_depths(self.planner, self.model.depths[-1], self.horizon)

    @cached_property
    def _kept(self) -> RunTime:
        """Of a step whose result is kept, on average."""
        if self.planner.depth == "routed":
            return self.model.routed_time
        times = [self.model.step_time(depth) for depth in self._depths]
        call_s, row_s = sum(each.call_s for each in times), sum(each.row_s for each in times)
        return RunTime(call_s=call_s / self.horizon, row_s=row_s / self.horizon)

    @cached_property
    def _judge_s(self) -> float:
        """For one plan: the heads, the signals and the terms."""
        numbers = self.model.manifest.latent_size + self.task.numbers
        return self.horizon * (self.model.row_s("reward", "termination", "decoder") + numbers * _NUMBER_S)


def enough_knots(horizon: int) -> int:
    """To track by. With fewer, a robot that is sent far at speed cannot shape its braking."""
    return max(7, min(12, horizon // 4))


def candidates_for(directions: int) -> int:
    """The fewest that have a probe for each."""
    candidates = _tiled(1 + directions)
    while candidates - _trials(candidates) <= directions:
        candidates += TILE_ROWS
    return candidates


def _trials(candidates: int) -> int:
    """The fewest. Probes may have the rest."""
    return TILE_ROWS * min(8, max(1, candidates // (4 * TILE_ROWS))) + candidates % TILE_ROWS


def _tiled(rows: int) -> int:
    return -(-rows // TILE_ROWS) * TILE_ROWS
