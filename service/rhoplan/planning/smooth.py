"""The search without a prior: smooth samples at every scale, and Newton steps from probes among them.

Samples find another way round, and cope with what is not smooth. Newton steps settle on the best plan nearby, so that
it does not jump with each draw. An iteration's candidates are, in order: the centre and its probes, the plans that
the last iteration proposed, and samples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.limits import ActionLimits
from rhoplan.planning.newton import PROPOSALS, newton_step
from rhoplan.planning.ranking import Elites, Scored, better
from rhoplan.planning.task import Verdict, Work

_PROBE = 0.08  # The length of a probe, where the bounds are ±1. Shorter ones see the kinks of a learned model.
_DAMPING = 0.1
_KNOT_CROWDING = 1.6  # Knots are closer at the start of a plan, since that is the part that runs.
_MOST_DIRECTIONS = 48
_MOST_NUMBERS = 200_000  # In the table of a Newton step, which is one slice of work.
_WAVES = 16  # In the noise.
_WIDEST = 1.7  # The largest sample, in spreads.
_FINEST, _REFINEMENT = 0.03, 0.8  # The smallest as a share of the largest, and how that falls each iteration.
# Of a cold search's first samples, this share each hold one action throughout, and evenly cover the bounds. Random ones
# can all miss the plain way, and warm starts then keep to a detour: a rover turned round, and drove backwards.
_HELD = 0.75


class Beam(NamedTuple):
    centre: Floats  # (horizon, 1, size): what is probed.
    proposals: Floats
    around: Floats  # Samples take turns among these.
    best: Scored | None = None
    damping: float = _DAMPING
    iteration: int = 0


@dataclass(frozen=True)
class Smooth:
    """A `Search`. `spread` is of the largest samples, and `task_size` the sum of the task's `sizes`."""

    candidates: int
    elites: int
    spread: float
    horizon: int
    limits: ActionLimits[np.float32]
    task_size: int
    probing: bool = True  # A cascade scores only some candidates in earnest, so its probes would say nothing.
    cold: bool = False  # Whether it has only the middle of the bounds to start from.

    @cached_property
    def _knots(self) -> int:
        """Probes take up to half of the candidates."""
        affordable = _MOST_NUMBERS // (2 * self.horizon * (self.task_size + 4 * len(self.limits.low)))
        directions = min(self.candidates // 4, (self.candidates - PROPOSALS - 3) // 2, _MOST_DIRECTIONS, affordable)
        return max(0, min(self.horizon, directions // len(self.limits.low))) * self.probing

    @property
    def watched(self) -> int:
        return 1 + 2 * self._knots * len(self.limits.low)

    @property
    def closing(self) -> int:
        return 1 + PROPOSALS * bool(self._knots)

    def start(self, starts: Floats) -> Beam:
        return Beam(starts[:, :1], starts[:, 1:], starts)

    def draw(self, state: Beam, first: int, count: int, rng: np.random.Generator) -> Floats:
        size, known = len(self.limits.low), self.watched + state.proposals.shape[1]
        parts = []
        if first < known:
            fixed = np.concatenate([state.centre + _probes(self.horizon, self._knots, size), state.proposals], axis=1)
            parts.append(fixed[:, first : first + count])
        if (samples := first + count - max(first, known)) > 0:
            finest = max(_FINEST * _REFINEMENT**state.iteration, 1e-4)
            # Beside Newton steps most samples can roam. A few stay small, for when those steps fail.
            fineness = rng.random((samples, 1), np.float32) ** (2 if self._knots else 1)
            scales = _WIDEST * self.spread * finest**fineness
            waves = _waves(self.horizon)
            amplitudes = scales * rng.standard_normal((waves.shape[1], samples, size), np.float32)
            noise = (waves @ amplitudes.reshape(len(amplitudes), -1)).reshape(self.horizon, samples, size)
            parts.append(noise + state.around.take(np.arange(samples) % state.around.shape[1], axis=1))
            if self.cold and not state.iteration:
                held = int(_HELD * samples)
                shares = (rng.random(size) + np.arange(held)[:, None] * _even_strides(size)) % 1
                parts[-1][:, :held] = self.limits.low + shares * (self.limits.high - self.limits.low)
        return np.concatenate(parts, axis=1)

    def refit(self, state: Beam, elites: Elites, watched: Sequence[Verdict], best: Scored) -> Work[Beam]:
        leader, centre = best.actions[:, None], Scored(watched[0], 0)
        mean = elites.mean() if len(elites.scores) else leader
        overshot = (
            state.best is not None and centre.score < state.best.score and centre.violation >= state.best.violation
        )
        damping = 8 * state.damping if overshot else max(_DAMPING / 100, state.damping / 2)
        step = None
        if self._knots:
            step = yield from newton_step(watched, self.watched // 2, self.limits, min(damping, 10))
        # Go on from the step before it is scored, unless it cannot be trusted, or a sample found somewhere better.
        promising = step is not None and not overshot and (step.score >= best.score or best.violation > 0)
        proposals = [step.plans if step else mean[:, :0], mean, leader]
        around = np.concatenate([leader, mean], axis=1)
        centre_plan = step.plans[:, :1] if step and promising else leader
        return Beam(centre_plan, np.concatenate(proposals, axis=1), around, best, damping, state.iteration + 1)

    def finalists(self, state: Beam) -> Floats:
        """Always `closing` of them, so that a request's count of calls is known beforehand."""
        return state.proposals.take(range(self.closing), axis=1, mode="clip")

    def choose(self, state: Beam, finalist: Scored, best: Scored) -> Scored:
        return better(best, finalist)


@lru_cache(maxsize=32)
def _probes(horizon: int, knots: int, size: int) -> Floats:
    """(horizon, 1 + 2 × knots × size, size): no change, and each direction forward and then backward.

    The directions span the plans that are straight lines between knots, and are at right angles to each other.
    """
    places = np.arange(knots) + (horizon - knots) * np.linspace(0, 1, knots) ** _KNOT_CROWDING
    tents = [np.interp(np.arange(horizon), places, height) for height in np.eye(knots)]
    shapes = np.linalg.qr(np.reshape(tents, (knots, horizon)).T)[0]
    forward = _PROBE * np.einsum("hk,ab->hkab", shapes, np.eye(size)).reshape(horizon, knots * size, size)
    return np.concatenate([np.zeros((horizon, 1, size)), forward, -forward], axis=1, dtype=np.float32)


@lru_cache(maxsize=32)
def _waves(horizon: int) -> Floats:
    """(horizon, waves): cosines that weaken as they quicken. With unit amplitudes their sum has unit variance."""
    pace = np.arange(min(horizon, _WAVES))
    waves = np.cos(math.pi * np.outer(np.arange(horizon) + 0.5, pace) / horizon) / (1 + (pace / 2) ** 1.5)
    return (waves / np.sqrt(np.square(waves).sum(axis=1).mean())).astype(np.float32)


@lru_cache(maxsize=32)
def _even_strides(size: int) -> Floats:
    """Its multiples, modulo 1, fill a cube evenly: the powers of a golden ratio for that many dimensions (Roberts)."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (size + 1))
    return ratio ** -np.arange(1, size + 1, dtype=np.float32)
