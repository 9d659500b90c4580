"""The regime rule of arXiv 2607.10203, section 3."""

import math
from typing import Literal

Regime = Literal["intrinsic", "inversion", "flat", "created", "boundary", "undetermined"]

HELPS = 1.25  # At or above this, depth buys rollout quality.
NEUTRAL = 1.15  # Under this, single-step training shows no trade-off.
HURTS = 0.90  # Under this, the shallowest exit beats the deepest.


def regime(rho_k1: float | None, rho_k4: float | None) -> Regime:
    """The label for ρ after single-step (K=1) and overshooting (K=4) training.

    It is "undetermined" if a ρ that the rule needs is None or not finite.
    """
    if rho_k1 is None or not math.isfinite(rho_k1):
        return "undetermined"
    if rho_k1 >= HELPS:
        return "intrinsic"
    if rho_k1 >= NEUTRAL:
        return "boundary"
    if rho_k4 is None or not math.isfinite(rho_k4):
        return "undetermined"
    if rho_k4 < HURTS:
        return "inversion"
    return "flat" if rho_k4 < HELPS else "created"
