"""Fidelity: the depth at which each step of a rollout is taken."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Floats
from rhoplan.planning.task import Work
from rhoplan.runtime.dynamics import Dynamics, stepwise
from rhoplan.runtime.early_exit import EarlyExit


@dataclass(frozen=True)
class Fixed:
    """Every row at `depth`. `bias`, if there is one, is added to each step's result."""

    model: Dynamics
    depth: int
    bias: Floats | None

    def roll_out(self, z: Floats, actions: Floats, offsets: Floats | None = None) -> Work[Floats]:
        """See `Dynamics.roll_out`."""
        return self.model.roll_out(z, actions, self.depth, self.bias, offsets)

    def step(self, z: Floats, actions: Floats) -> Work[Floats]:
        """One decision of each row."""
        return (yield from self.roll_out(z, actions[None]))[1]


@dataclass(frozen=True)
class Routed(Fixed):
    """Each row at the shallowest exit whose difficulty is under `threshold`, or else at `depth`, the deepest."""

    model: EarlyExit
    threshold: float

    def roll_out(self, z: Floats, actions: Floats, offsets: Floats | None = None) -> Work[Floats]:
        return stepwise(self._route, z, actions, self.bias, offsets)

    def _route(self, z: Floats, actions: Floats) -> Floats:
        return self.model.step_each(z, actions, exits_under(self.model.difficulty(z, actions), self.threshold))


@dataclass(frozen=True)
class Fidelity:
    """`level` takes every step whose result is kept.

    With a `sketch`, this is a cascade: the sketch scores all candidates, and `level` only the best. With a `truth`,
    the depth is corrected: what the truth adds to a step of the leading plan is added to that step of every candidate.
    """

    level: Fixed
    sketch: Fixed | None = None
    truth: Fixed | None = None


def make_fidelity(model: Dynamics, planner: Planner, bias: Floats | None = None) -> Fidelity:
    deepest = Fixed(model, model.depths[-1], bias)
    match planner:
        case Planner(depth=int(depth)):
            return Fidelity(Fixed(model, depth, bias))
        case Planner(depth="cascade", cascade_depth=int(depth)):
            return Fidelity(deepest, sketch=Fixed(model, depth, bias))
        case Planner(depth="corrected", corrected_depth=int(depth)):
            return Fidelity(Fixed(model, depth, bias), truth=deepest)
        case Planner(depth="routed", threshold=float(threshold)) if isinstance(model, EarlyExit):
            return Fidelity(Routed(model, deepest.depth, bias, threshold))
    raise ValueError(f"incomplete planner: {planner}")


def exits_under(difficulty: Floats, threshold: float) -> NDArray[np.intp]:
    """For each row, the index of the shallowest exit that is easy enough, or of the deepest if none is."""
    easy = np.ones((len(difficulty), difficulty.shape[1] + 1), bool)
    if threshold < 1:  # A saturated 1.0 must not keep a row out of the shallowest exit at a threshold of 1.
        np.less(difficulty, threshold, out=easy[:, :-1])
    return easy.argmax(axis=1)


def rescored(candidates: int) -> int:
    """How many candidates a cascade scores again: twice the elites."""
    return min(candidates, max(4, candidates // 4))
