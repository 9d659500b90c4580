"""Fidelity: the depth at which each step of a rollout is taken."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Floats
from rhoplan.planning.task import Work
from rhoplan.runtime.dynamics import Dynamics, stepwise
from rhoplan.runtime.early_exit import EarlyExit


class Biases(NamedTuple):
    """What each step adds to z. Each exit errs in its own way: another's bias leaves a robot beside its goal."""

    watched: Floats
    other_depth: int | None
    other: Floats

    def at(self, depths: tuple[int, ...]) -> Floats:
        """(size,), or else (decisions, size)."""
        if not self.other_depth or not (others := depths.count(self.other_depth)):
            return self.watched
        if others == len(depths):
            return self.other
        return np.where(np.equal(depths, self.other_depth)[:, None], self.other, self.watched)


@dataclass
class Level:
    """Every row at `depths`, one for each decision."""

    model: Dynamics
    depths: tuple[int, ...]
    bias: Biases | None

    def roll_out(self, z: Floats, actions: Floats, offsets: Floats | None = None, first: int = 0) -> Work[Floats]:
        """From the plan's decision `first` on. See `Dynamics.roll_out`."""
        depths = self.depths[first : first + len(actions)]
        return self.model.roll_out_at(z, actions, depths, self.bias.at(depths) if self.bias else None, offsets)

    def step(self, z: Floats, actions: Floats, decision: int = 0) -> Work[Floats]:
        """One decision of each row."""
        return (yield from self.roll_out(z, np.ascontiguousarray(actions[None]), None, decision))[1]


@dataclass
class Routed(Level):
    """Each row at the shallowest exit whose difficulty is under `threshold`, or else at the deepest."""

    model: EarlyExit
    threshold: float
    taken: list[int] = field(default_factory=list)  # The depths of the last rollout's first row.

    def roll_out(self, z: Floats, actions: Floats, offsets: Floats | None = None, first: int = 0) -> Work[Floats]:
        self.taken = []
        return stepwise(self._route, z, actions, self.bias.watched if self.bias else None, offsets)

    def _route(self, z: Floats, actions: Floats) -> Floats:
        exits = exits_under(self.model.difficulty(z, actions), self.threshold)
        self.taken.append(self.model.depths[exits[0]])
        return self.model.step_each(z, actions, exits)


class Fidelity(NamedTuple):
    """`level` takes every step whose result is kept.

    With a `sketch`, this is a cascade: the sketch explores, and `level` scores only what it suggests. With a `truth`,
    the depth is corrected: what the truth adds to a step of the leading plan is added to that step of every candidate.
    """

    level: Level
    sketch: Level | None = None
    truth: Level | None = None

    def for_probes(self) -> Level:
        """After a rollout of the plan in hand. Probes that took different exits would differ by those exits' errors."""
        level = self.level
        return Level(level.model, tuple(level.taken), level.bias) if isinstance(level, Routed) else self.sketch or level


def kept_depths(planner: Planner, deepest: int, horizon: int) -> tuple[int, ...]:
    """Of each step whose result is kept. Routed ones are taken to be the deepest."""
    if planner.tapered_depth:
        deep = min(horizon, planner.deep_steps or 0)
        return (deepest,) * deep + (planner.tapered_depth,) * (horizon - deep)
    return (planner.depth if isinstance(planner.depth, int) else planner.corrected_depth or deepest,) * horizon


def make_fidelity(model: Dynamics, planner: Planner, horizon: int, bias: Biases | None = None) -> Fidelity:
    depths = kept_depths(planner, model.depths[-1], horizon)
    if planner.threshold is not None:
        assert isinstance(model, EarlyExit)
        return Fidelity(Routed(model, depths, bias, planner.threshold))
    sketch = Level(model, (planner.cascade_depth,) * horizon, bias) if planner.cascade_depth else None
    truth = Level(model, model.depths[-1:] * horizon, bias) if planner.corrected_depth else None
    return Fidelity(Level(model, depths, bias), sketch, truth)


def exits_under(difficulty: Floats, threshold: float) -> NDArray[np.intp]:
    """For each row, the index of the shallowest exit that is easy enough, or of the deepest if none is."""
    easy = np.ones((len(difficulty), difficulty.shape[1] + 1), bool)
    if threshold < 1:  # A saturated 1.0 must not keep a row out of the shallowest exit at a threshold of 1.
        np.less(difficulty, threshold, out=easy[:, :-1])
    return easy.argmax(axis=1)


def rescored(candidates: int) -> int:
    """How many candidates a cascade scores again: twice the elites."""
    return min(candidates, max(4, candidates // 4))
