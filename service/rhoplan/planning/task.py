"""What a plan is for: terms that add up to a score, and constraints."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning import interpreter
from rhoplan.planning.interpreter import Places
from rhoplan.planning.program import Program
from rhoplan.planning.rollout import Rollout
from rhoplan.planning.room import Errors
from rhoplan.planning.signals import Signals
from rhoplan.planning.terms import Forfeit, Return
from rhoplan.planning.tracking import Tracking
from rhoplan.runtime.dynamics import Reals

T = TypeVar("T")
Work = Generator[None, None, T]  # Yields wherever it can be stopped or set aside, at least every 2 ms or so.

# The rows of a judgement's totals. The caller's costs follow them.
BUILT_IN = ("_objective", "_smoothing", "_caution", "_anchor", "_rest")
OBJECTIVE, SMOOTHING, CAUTION, ANCHOR, REST = range(len(BUILT_IN))
NO_ROOM = np.empty((0, 0))


class Judgement(NamedTuple):
    """A task's figures for a rollout's first plans, or all of them."""

    rollout: Rollout
    totals: Reals  # (terms + 1, plans): each term's charge, and then the score, which is minus their sum.
    slacks: Reals  # (comparisons + inequalities, horizon, plans), negative where broken.
    by_heads: Reals | None  # (horizon, all the plans): the part of the objective that heads worked out.


class Scored(NamedTuple):
    """One plan, with all that the task said of it."""

    judgement: Judgement
    candidate: int

    @property
    def actions(self) -> Floats:
        return self.judgement.rollout.actions[:, self.candidate]

    @property
    def states(self) -> Floats:
        return self.judgement.rollout.states[:, self.candidate]

    @property
    def score(self) -> float:
        return float(self.judgement.totals[-1, self.candidate])


@dataclass
class Task:
    """See `interpreter.score` for the arrays. `charges` are the built-in terms that a reply shows."""

    signals: Signals
    program: Program
    places: Places
    bands: Reals
    parameters: Reals
    charges: tuple[int, ...]
    observes: bool  # Whether any term reads an observation. A latent model is not decoded otherwise.
    by_heads: Return | Forfeit | None = None
    tracking: Tracking | None = None
    guided: bool = False  # Whether the bands have moved a target, so that the score is not the stated one.
    resting: bool = False  # Whether there is a target that rests.
    euler: int = 0  # See `Signals.complete`.
    errors: Errors | None = None  # To leave room for.
    room: Reals = field(default_factory=lambda: NO_ROOM)  # Like the slacks of one plan, or empty.

    @property
    def size(self) -> int:
        """About how many numbers it works out for each decision of a plan. Slices are sized by this."""
        return self.signals.size + len(self.places) + len(self.program.code)

    def judge(self, rollout: Rollout, plans: int | None = None) -> Judgement:
        """Its first `plans`, or else all."""
        horizon, every, _ = rollout.actions.shape
        totals, slacks = self.score(rollout.signals, self.bands, horizon, plans or every)
        by_heads = self.by_heads(rollout) if self.by_heads else None
        if by_heads is not None:
            charge = by_heads[:, :plans].sum(axis=0)
            totals[OBJECTIVE] += charge
            totals[-1] -= charge
        if rollout.model.manifest.imported:  # Where a graph fails in any column, it is not to be believed in another.
            totals[-1] += 0 * rollout.states[:, :plans].sum(axis=(0, 2), dtype=np.float64)
        return Judgement(rollout, totals, slacks, by_heads)

    def score(self, signals: Reals, bands: Reals, steps: int, plans: int) -> tuple[Reals, Reals]:
        """The totals and slacks of the first `steps` of the first `plans`, without the heads."""
        program = self.program
        totals = np.empty((len(BUILT_IN) + len(program.costs) + 1, plans))
        slacks = np.empty((len(program.watched), steps, plans))
        code = program.code, program.numbers, self.parameters, program.costs, program.watched
        interpreter.score(signals, self.places, bands, *code, totals, slacks)
        return totals, slacks

    def slacks_of(self, signals: Reals) -> Reals:
        """As `score` gives them, without working out the bands."""
        program = self.program
        totals, slacks = np.empty((1, signals.shape[2])), np.empty((len(program.watched), *signals.shape[1:]))
        code = program.code, program.numbers, self.parameters, program.costs[:0], program.watched
        interpreter.score(signals, self.places[:0], self.bands, *code, totals, slacks)
        return slacks

    def is_stuck(self, plan: Scored) -> bool:
        """Whether it rests short of a target that rests."""
        if not (self.tracking and self.resting):
            return False
        return self.tracking.rests_short(plan.judgement.rollout.signals[self.signals.columns, :, plan.candidate])

    def anchor_at(self, plan: Reals) -> None:
        """`plan` is (horizon, size), in the robot's units. The anchor's bands are the last.

        Where the value is flat, its errors pick the best candidate, and each warm start carries the drift further. The
        anchor makes the prior's plan stand unless another is predicted to be better by a real amount.
        """
        self.bands = self.bands.copy()
        self.bands[:2, -plan.shape[1] :] = plan.T

    def widen_reach(self, travel: Reals) -> None:
        """See `Tracking.widen`."""
        if self.tracking:
            self.tracking.widen(np.where(travel < np.inf, travel, 0))
            _, self.guided, _ = self.tracking.write(self.bands, guided=True)
