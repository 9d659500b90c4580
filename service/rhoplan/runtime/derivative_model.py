"""A user's own differential equations. A graph gives the rate of change, and a step integrates it for one period."""

from collections import Counter
from collections.abc import Generator

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.world_model import RunTime
from rhoplan.errors import InvalidRequest, NoFiniteScore, TooLarge
from rhoplan.runtime.dynamics import Reals, total_offsets
from rhoplan.runtime.graph_model import GraphModel
from rhoplan.runtime.runge_kutta import CALLS, EVALUATIONS, Failure, RungeKutta, largest_within
from rhoplan.runtime.sessions import Sessions
from rhoplan.runtime.step_control import finish

_ATTEMPT = RunTime(call_s=120e-6, row_s=0.4e-6)  # numpy's share, on a nominal core.


class DerivativeModel(GraphModel):
    """A prediction is within `tol` for each decision, as far as step doubling can tell, or else it is NaN."""

    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        assert self.manifest.tol and self.manifest.interface.period_s
        self.tol, self._period_s = self.manifest.tol, self.manifest.interface.period_s
        self.failures = Counter[Failure]()

    def admit(self, present: Reals, calls: int, tol: float | None) -> None:
        self.tol = tol or self.tol
        held = present - self._offset
        column = np.abs(held).argmax()
        if abs(size := np.float32(held[column])) >= largest_within(self.tol):
            raise InvalidRequest(
                f"tol is {self.tol:g}, and float32 cannot hold {self.manifest.interface.columns[column]} = {size:g} "
                f"that closely: send a tol of {abs(np.spacing(size)):.2g} or more, change that column's units, or "
                "import the model with --invariant if its level does not affect the motion"
            )
        if EVALUATIONS * calls > self.meter.most_evaluations:
            raise TooLarge(
                f"this plan needs at least {EVALUATIONS * calls:,} field evaluations, and the limit is "
                f"{self.meter.most_evaluations:,}: lower candidates, horizon or iterations"
            )

    def vouch(self, states: Floats) -> None:
        if np.isfinite(states).all():
            return
        if self.meter.exhausted:
            raise self._past_the_limit()
        causes = "; ".join(f"in {count:,} of the rollouts {why.value}" for why, count in self.failures.most_common())
        raise NoFiniteScore(f"no plan could be integrated from this observation to a tol of {self.tol:g}: {causes}")

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        after = finish(self.stepping(z, actions, depth))
        if self.meter.exhausted:
            raise self._past_the_limit()
        return after

    def stepping(self, z: Floats, actions: Floats, depth: int) -> Generator[None, None, Floats]:
        return (yield from self.roll_out(z, actions[None], depth))[1]

    def roll_out(
        self, z: Floats, actions: Floats, depth: int, *offsets: Floats | None
    ) -> Generator[None, None, Floats]:
        """Each row keeps its own clock, so a hard decision of one does not hold up the others."""
        name, meter = self._sessions.exit_names[depth], self.meter

        def field(states: Floats, held: Floats) -> Floats:
            meter.field_evaluations += len(states)
            return self._run(name, states, held)

        added = total_offsets(len(actions), z.shape[1], *offsets)
        stepper = RungeKutta(field, meter, self._period_s, self.tol, self._robot_actions(actions), added)
        states, failures = yield from stepper.roll_out(z)
        meter.exits[depth] += actions.shape[0] * actions.shape[1]
        meter.abandoned += len(failures)
        self.failures.update(failures)
        return states

    def step_time(self, depth: int) -> RunTime:
        """Of a decision that takes one attempt. How many more it will need is not known beforehand."""
        graph = super().step_time(depth)
        return RunTime(call_s=_ATTEMPT.call_s + CALLS * graph.call_s, row_s=_ATTEMPT.row_s + EVALUATIONS * graph.row_s)

    def _past_the_limit(self) -> TooLarge:
        return TooLarge(
            f"integrating to a tol of {self.tol:g} passed the limit of {self.meter.most_evaluations:,} field "
            "evaluations: the derivative is stiff or jumps here, so raise tol, or ask for less"
        )
