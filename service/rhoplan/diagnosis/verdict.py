"""From figures to words: the regime of a bundle's twins, and what to do about it."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from rhoplan.bundle.calibration import Calibration
from rhoplan.bundle.world_model import Twin
from rhoplan.diagnosis.regime import HELPS, NEUTRAL, Regime, regime

PAPER_SEEDS = 3

_BY_REGIME: dict[Regime, str] = {
    "intrinsic": "Depth lowers rollout error, so expect shallow exits to cost return",
    "created": "Depth lowers rollout error after multi-step training, so expect shallow exits to cost return",
    "inversion": "The shallowest exit rolls out better than the deepest, so try a fixed shallow depth",
    "flat": "Depth makes little difference to rollout error, so try a fixed shallow depth",
    "boundary": "Depth helps too little to call",
    "undetermined": "The regime is undetermined",
}


class Verdict(NamedTuple):
    regime: Regime
    rho_k1: float | None
    rho_k4: float | None
    seeds: int
    reason: str | None  # Why the regime is undetermined.


def judge(twins: Sequence[Twin], fault: str | None) -> Verdict:
    """`fault` is what is wrong with the served model, if anything."""
    by_k = {k: [twin for twin in twins if twin.k == k] for k in (1, 4)}
    means = {k: _mean_rho(group) for k, group in by_k.items()}
    usable = {k: means[k] if all(twin.healthy for twin in group) else None for k, group in by_k.items()}
    seeds = len({twin.seed for twin in twins})
    label = "undetermined" if fault else regime(usable[1], usable[4])
    reason = None
    if fault:
        reason = f"the model is unhealthy: {fault}"
    elif label == "undetermined":
        k = 1 if usable[1] is None else 4
        reason = f"a K={k} twin is unhealthy" if by_k[k] else f"the bundle has no K={k} twin"
    return Verdict(label, means[1], means[4], seeds, reason)


def advise(verdict: Verdict, fault: str | None, calibration: Calibration | None) -> str:
    """Closed-loop returns outrank rollout error, so they decide where there are any."""
    if fault:
        return f"This model is unhealthy ({fault}): train it longer or on more data before reading its ρ."
    if calibration is None:
        return f"{_BY_REGIME[verdict.regime]}; run `rhoplan-train calibrate` to find what keeps the return."
    if calibration.controls is False:
        return "In closed loop this model does no better than not planning, so no saving is worth having."
    where = "Offline calibration" if calibration.mode == "offline" else "Closed-loop calibration"
    auto = calibration.auto
    advice = f"{where} chose {auto.planner.label} for `auto`" + ("" if auto.qualified else f" ({auto.reason})")
    if calibration.prior_suffices:
        advice += "; the prior alone keeps the return too"
    if calibration.shallow_suffices and verdict.regime in ("intrinsic", "created"):
        advice += f"; the shallowest exit keeps the return, although the {verdict.regime} regime says that depth helps"
    if calibration.shallow_suffices is False and verdict.regime in ("flat", "inversion"):
        advice += f"; the shallowest exit loses return, although the {verdict.regime} regime says that it should not"
    return advice + "."


def level_until_last(errors: Mapping[int, float]) -> bool:
    """Whether no middle exit improves much on the shallowest, while the deepest stands apart from them all.

    ρ then describes the last exit, which training may weigh most, and not depth.
    """
    if len(errors) < 3:
        return False
    first, *middle, last = (errors[depth] for depth in sorted(errors))
    apart = NEUTRAL * last < min(first, *middle) or last > NEUTRAL * max(first, *middle)
    return apart and HELPS * min(middle) > first


def remark_on_curve(errors: Mapping[int, float]) -> str:
    """A sentence to follow the advice, with the space before it, or nothing."""
    if not level_until_last(errors):
        return ""
    return (
        " The curve is level until its last exit, so the middle exits buy nothing, whatever ρ is: "
        f"choose between depths {min(errors)} and {max(errors)}."
    )


def _mean_rho(twins: Sequence[Twin]) -> float | None:
    ratios = [twin.rho for twin in twins if twin.rho is not None]
    return fmean(ratios) if twins and len(ratios) == len(twins) else None
