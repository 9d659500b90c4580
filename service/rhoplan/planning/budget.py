"""What a plan will cost, in predictor calls and in time, and how its work is cut into slices.

Limits, slicing, scheduling and calibration all use this one model. It depends only on the request and the bundle.
"""

from dataclasses import dataclass
from functools import cached_property

from rhoplan.bundle.calibration import Planner
from rhoplan.planning.fidelity import rescored
from rhoplan.runtime.dynamics import Dynamics

SLICE_S = 0.002

_MOST_ROWS = 256  # In one rollout. More would not run any faster.
_MOST_ACTIONS = 60_000  # Numbers in one draw of candidates, or among the elites.
_NUMBER_S = 4e-9  # For a term to work out one number.
_BATCH_S, _TERM_S = 200e-6, 15e-6  # Python's share of an iteration.


@dataclass(frozen=True)
class Budget:
    """`lead_in` is the steps of one row before the search: the pending actions, and the prior's rollout.

    `term_sizes` are the task's `sizes`, and `heads` the graphs that its terms run on every step.
    """

    model: Dynamics
    planner: Planner
    horizon: int
    lead_in: int
    term_sizes: tuple[int, ...]
    heads: tuple[str, ...]

    @cached_property
    def draw_rows(self) -> int:
        return max(2, min(_MOST_ROWS, _MOST_ACTIONS // (self.horizon * self.model.manifest.interface.action_size)))

    @property
    def elites(self) -> int:
        return min(max(2, self.planner.candidates // 8), self.draw_rows)

    @cached_property
    def rollout_rows(self) -> int:
        """As many candidates as let one step of them, or any one term, fit a slice."""
        term_s = self.horizon * (self._heads_s + max(self.term_sizes, default=0) * _NUMBER_S)
        return min(self.rows_at(self._depths[0]), max(2, int(SLICE_S / term_s)))

    def rows_at(self, depth: int) -> int:
        return max(2, min(_MOST_ROWS, int(2 * SLICE_S / self.model.step_time(depth).row_s)))

    def calls(self, closing: int) -> int:
        """Predictor calls, if the search ends by scoring `closing` plans."""
        planner = self.planner
        rows = planner.candidates + (rescored(planner.candidates) if planner.depth == "cascade" else 0)
        corrections = 2 * planner.iterations if planner.depth == "corrected" else 0
        return self.lead_in + self.horizon * (rows * planner.iterations + corrections + closing)

    def seconds(self, closing: int) -> float:
        """On a nominal core. Routed depth is taken to use the deepest exit."""
        planner, horizon = self.planner, self.horizon
        kept, first = (self.model.step_time(depth) for depth in self._depths)
        judge_s = horizon * (self._heads_s + sum(self.term_sizes) * _NUMBER_S)

        def batch(rows: int, call_s: float, row_s: float) -> float:
            parts = -(-rows // self.rollout_rows)
            return parts * (horizon * call_s + len(self.term_sizes) * _TERM_S) + rows * (horizon * row_s + judge_s)

        iteration = _BATCH_S + batch(planner.candidates, first.call_s, first.row_s)
        lead_in = self.lead_in * kept.of(1)
        if planner.depth == "cascade":
            iteration += batch(rescored(planner.candidates), kept.call_s, kept.row_s)
        if planner.depth == "corrected":
            iteration += self.model.step_time(self.model.depths[-1]).of(horizon) + kept.of(horizon)
            lead_in += horizon * kept.call_s
        return _BATCH_S + lead_in + planner.iterations * iteration + batch(closing, kept.call_s, kept.row_s)

    @cached_property
    def _depths(self) -> tuple[int, int]:
        """That of the steps whose results are kept, and that at which every candidate is first rolled out."""
        planner = self.planner
        kept = planner.depth if isinstance(planner.depth, int) else planner.corrected_depth or self.model.depths[-1]
        return kept, planner.cascade_depth or kept

    @cached_property
    def _heads_s(self) -> float:
        """For one step of one candidate: the heads, and turning z into each view of a rollout."""
        numbers = self.model.manifest.latent_size + self.model.manifest.interface.observation_size
        return self.model.row_s(*self.heads) + numbers * _NUMBER_S / 2
