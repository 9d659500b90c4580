"""Smooth random plans: for a cold start, a stall, and whatever has no useful slope."""

import math
from functools import lru_cache

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.limits import ActionLimits

_WAVES = 16
_WIDEST = 1.7  # The largest sample, in spreads.


def around(plan: Floats, count: int, spread: float, finest: float, rng: np.random.Generator) -> Floats:
    """(horizon, count, size). Their scales run from the widest down to `finest` of that, and most are wide."""
    horizon, size = plan.shape
    scales = _WIDEST * spread * finest ** rng.random((count, 1), np.float32) ** 2
    waves = _waves(horizon)
    amplitudes = scales * rng.standard_normal((waves.shape[1], count, size), np.float32)
    return plan[:, None] + (waves @ amplitudes.reshape(len(amplitudes), -1)).reshape(horizon, count, size)


def held(horizon: int, count: int, limits: ActionLimits, rng: np.random.Generator) -> Floats:
    """Plans that each hold one action throughout, and evenly cover the bounds.

    Random ones can all miss the plain way, and warm starts then keep to a detour, such as driving backwards.
    """
    size = len(limits.low)
    shares = (rng.random(size) + np.arange(count)[:, None] * _even_strides(size)) % 1
    return np.broadcast_to(
        (limits.low + shares * (limits.high - limits.low)).astype(np.float32), (horizon, count, size)
    )


def extremes(horizon: int, size: int) -> Floats:
    """Plans that hold one action at a bound, or all of them."""
    corners = np.r_[np.eye(size), np.ones((1, size))].astype(np.float32)
    return np.r_[corners, -corners][None].repeat(horizon, axis=0)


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
