"""The paper's claims, and how each is read from a study's runs.

A claim agrees when our runs give the same label, pass or sign as the paper's. How near the number comes is left to
the reader. Claims for which the paper has no rule use the bounds below, which were fixed before any run.
"""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from rhoplan.diagnosis.regime import HELPS, HURTS, NEUTRAL, Regime
from rhoplan_training.research.study import gates
from rhoplan_training.research.study.gates import Findings, Routing
from rhoplan_training.research.study.published import (
    ACROBOT,
    CARTPOLE,
    CHEETAH,
    FINGER,
    HOPPER,
    HUMANOID,
    NINE,
    QUADRUPED,
    REACHER,
    WALKER,
    Cell,
)
from rhoplan_training.research.study.records import Result

STRONG_CORRELATION = 0.5  # In size.
STABLE_NORMS = 0.8, 1.25


class Ours(NamedTuple):
    figure: str
    agrees: bool


Check = Callable[[Findings], Ours | None]  # None: the runs that it needs are missing or unhealthy.


class Claim(NamedTuple):
    section: int
    text: str
    paper: str
    check: Check


def _all_nine(check: Check) -> Check:
    """For a claim about the paper's tasks as a set."""

    def checked(found: Findings) -> Ours | None:
        done = {(run.task, run.k) for run in found.results.runs if run.arm == "standard"}
        if not done >= {(task, k) for task in NINE for k in (1, 4)}:
            return None
        theirs = tuple(run for run in found.results.runs if run.task in NINE)
        return check(Findings(found.results.model_copy(update={"runs": theirs})))

    return checked


def _gate_1(found: Findings) -> Ours | None:
    gate = Findings(found.results.model_copy(update={"gate_1": (CHEETAH, HUMANOID, WALKER)})).gate_1()
    return gate and Ours(f"{3 * gate.value:.0f} of 3 created", not gate.passed)


def _healthy(found: Findings) -> Ours:
    healthy = [run.healthy for run in found.results.runs if run.arm == "standard"]
    return Ours(f"{sum(healthy)} of {len(healthy)}", all(healthy))


def _majority(found: Findings) -> Ours:
    count = [found.label(task) for task in NINE].count("intrinsic")
    return Ours(f"{count} of 9", count > 4)


def _stable_labels(found: Findings) -> Ours | None:
    labels = {task: found.seed_labels(task) for task in NINE}
    if min(map(len, labels.values())) < 2:
        return None
    count = sum(set(by_seed.values()) == {found.label(task)} for task, by_seed in labels.items())
    return Ours(f"{count} of 9", count >= 8)


def _regime(task: str, expected: Regime) -> Check:
    def check(found: Findings) -> Ours | None:
        label = found.label(task)
        means = [f"K={k} {mean:.2f}" for k in (1, 4) if (mean := found.mean(task, k=k)) is not None]
        return None if label == "undetermined" else Ours(f"{label}: {', '.join(means)}", label == expected)

    return check


def _mean(task: str, holds: Callable[[float], bool], measure: gates.Measure = gates.rho, k: int = 4) -> Check:
    def check(found: Findings) -> Ours | None:
        mean = found.mean(task, measure, k)
        return None if mean is None else Ours(f"{mean:.2f}", holds(mean))

    return check


def _change(before: Cell, after: Cell, holds: Callable[[float, float], bool]) -> Check:
    """For a claim about two means of ρ."""

    def check(found: Findings) -> Ours | None:
        first, second = before.mean(found), after.mean(found)
        return None if first is None or second is None else Ours(f"{first:.2f} → {second:.2f}", holds(first, second))

    return check


def _overshoot(task: str, raises: bool) -> Check:
    return _change(Cell(task, 1), Cell(task, 4), lambda single, multi: (multi > single) == raises)


def _dip(task: str) -> Check:
    def lowest(run: Result) -> float:
        errors = [error for _, error in sorted(run.errors.items()) if error]
        return min(errors[1:-1]) / errors[-1]

    return _mean(task, lambda ratio: ratio < HURTS, lowest)


def _ablation(task: str, passes: bool) -> Check:
    def check(found: Findings) -> Ours | None:
        gate = found.gate_b(task)
        return gate and Ours(f"Δ {gate.value:+.2f}, from {found.mean(task):.2f}", gate.passed == passes)

    return check


def _probes(found: Findings) -> Ours | None:
    means = [mean for task in NINE if (mean := found.mean(task, lambda run: run.probe_r2)) is not None]
    return Ours(f"{min(means):.2f} to {max(means):.2f}", min(means) >= 0.95) if means else None


def _kill(found: Findings) -> Ours | None:
    tasks = found.relabelled()
    return None if tasks is None else Ours(f"fires on {', '.join(tasks)}" if tasks else "does not fire", bool(tasks))


def _recovers(found: Findings) -> Ours | None:
    means = [mean for each in (gates.rho, *map(gates.rho_at, (30, 50))) if (mean := found.mean(CHEETAH, each))]
    if len(means) < 3:
        return None
    return Ours(" → ".join(f"{mean:.2f}" for mean in means), means[0] < HURTS <= means[-1])


def _horizon_stable(task: str) -> Check:
    def check(found: Findings) -> Ours | None:
        labels = [found.label(task, each) for each in (gates.rho, gates.rho_at(30), gates.rho_at(50))]
        return None if "undetermined" in labels else Ours(", ".join(labels), len(set(labels)) == 1)

    return check


def _flattens(task: str) -> Check:
    return _change(Cell(task, 1), Cell(task, 1, "pixels"), lambda states, pixels: states >= HELPS and pixels < NEUTRAL)


def _softens(task: str) -> Check:
    return _change(Cell(task, 4), Cell(task, 4, "pixels"), lambda states, pixels: states < HURTS and pixels > states)


def _norms(found: Findings) -> Ours | None:
    norms = [norm or float("inf") for task in NINE for run in found.runs(task) for norm in run.latent_norms.values()]
    if not norms:
        return None
    return Ours(
        f"{min(norms):.2f}× to {max(norms):.2f}×", STABLE_NORMS[0] <= min(norms) <= max(norms) <= STABLE_NORMS[1]
    )


def _correlation(name: str, holds: Callable[[float], bool] = lambda value: value <= -STRONG_CORRELATION) -> Check:
    def check(found: Findings) -> Ours | None:
        value = found.spearman(gates.PREDICTORS[name])
        return None if value is None else Ours(f"Spearman {value:+.2f}", holds(value))

    return _all_nine(check)


def _viability(found: Findings, task: str) -> str:
    return f"viable on {len(found.viable_plans(task))} of {len(found.plans(task))} seeds"


def _unviable(task: str) -> Check:
    return lambda found: Ours(_viability(found, task), not found.viable_plans(task)) if found.plans(task) else None


def _depth_helps(task: str, helps: bool) -> Check:
    def check(found: Findings) -> Ours | None:
        gain = found.depth_gain(task)
        if gain is None:
            return Ours(_viability(found, task), False) if found.plans(task) else None
        return Ours(f"{gain:+.2f}, {_viability(found, task)}", (gain > 0) == helps)

    return check


def _p1(found: Findings) -> Ours | None:
    readings = [reading for task in NINE if (reading := found.p1(task)) is not None]
    return Ours(f"{sum(readings)} of {len(readings)}", 2 * sum(readings) > len(readings)) if readings else None


def _routing(task: str, routing: Routing, passes: bool) -> Check:
    def check(found: Findings) -> Ours | None:
        plans = found.viable_plans(task)
        if not plans:
            return Ours(_viability(found, task), False) if found.plans(task) else None
        routed = [getattr(each, routing) for each in plans]
        ratio = fmean(fmean(each.returns) for each in routed) / fmean(fmean(each.deep) for each in plans)
        figure = f"{ratio:.2f}× at {fmean(each.saved for each in routed):.0%} saved"
        return Ours(figure, gates.routing_passes(routed, plans) == passes)

    return check


CLAIMS: Sequence[Claim] = (
    Claim(4, "Gate 1 fails: overshooting does not create the trade-off", "0 of 3 created", _gate_1),
    Claim(5, "Every model is healthy", "all", _all_nine(_healthy)),
    Claim(5, "Most tasks are intrinsic", "6 of 9", _all_nine(_majority)),
    Claim(5, "Every seed gives its task's label, on all tasks but one", "8 of 9", _all_nine(_stable_labels)),
    Claim(5, "cartpole gains from depth at K=1", "2.15", _mean(CARTPOLE, lambda rho: rho >= HELPS, k=1)),
    Claim(5, "cartpole is intrinsic", "K=1 2.15", _regime(CARTPOLE, "intrinsic")),
    Claim(5, "acrobot is intrinsic", "K=1 3.34, K=4 7.46", _regime(ACROBOT, "intrinsic")),
    Claim(5, "reacher is intrinsic", "", _regime(REACHER, "intrinsic")),
    Claim(5, "finger is intrinsic", "K=1 4.74, K=4 1.49", _regime(FINGER, "intrinsic")),
    Claim(5, "hopper is intrinsic", "K=1 1.48, K=4 1.27", _regime(HOPPER, "intrinsic")),
    Claim(5, "walker is intrinsic", "K=1 1.67", _regime(WALKER, "intrinsic")),
    Claim(5, "cheetah gains nothing from depth at K=1", "under 1.15", _mean(CHEETAH, lambda rho: rho < NEUTRAL, k=1)),
    Claim(5, "cheetah is an inversion", "K=4 0.85", _regime(CHEETAH, "inversion")),
    Claim(5, "quadruped is an inversion, barely", "K=4 about 0.90", _regime(QUADRUPED, "inversion")),
    Claim(5, "humanoid is flat", "K=4 0.96", _regime(HUMANOID, "flat")),
    Claim(5, "Overshooting raises ρ on acrobot", "3.34 → 7.46", _overshoot(ACROBOT, True)),
    Claim(5, "Overshooting raises ρ on reacher", "", _overshoot(REACHER, True)),
    Claim(5, "Overshooting raises ρ on cartpole", "", _overshoot(CARTPOLE, True)),
    Claim(5, "Overshooting lowers ρ on finger", "4.74 → 1.49", _overshoot(FINGER, False)),
    Claim(5, "Overshooting lowers ρ on hopper", "1.48 → 1.27", _overshoot(HOPPER, False)),
    Claim(5, "A middle exit beats the deepest on cheetah", "0.73", _dip(CHEETAH)),
    Claim(5, "A middle exit beats the deepest on humanoid", "0.83", _dip(HUMANOID)),
    Claim(6, "Gate B passes: the ablation raises ρ on cheetah", "Δ +0.31, from 0.87", _ablation(CHEETAH, True)),
    Claim(6, "The ablation does not raise ρ on walker", "Δ +0.10", _ablation(WALKER, False)),
    Claim(6, "The ablation does not raise ρ on quadruped", "Δ −0.05", _ablation(QUADRUPED, False)),
    Claim(7, "A linear probe recovers the observation", "R² 0.95 to 0.98", _all_nine(_probes)),
    Claim(7, "The kill criterion fires: a label depends on the space", "fires on humanoid", _all_nine(_kill)),
    Claim(
        7, "humanoid inverts in observation space", "0.78", _mean(HUMANOID, lambda rho: rho < HURTS, gates.observed_rho)
    ),
    Claim(7, "cheetah's inversion fades at horizons 30 and 50", "0.85 → 0.98 → 1.07", _recovers),
    Claim(7, "walker's label holds at horizons 30 and 50", "intrinsic", _horizon_stable(WALKER)),
    Claim(7, "humanoid's label holds at horizons 30 and 50", "flat", _horizon_stable(HUMANOID)),
    Claim(7, "Pixels flatten cartpole's trade-off", "2.15 → 0.85", _flattens(CARTPOLE)),
    Claim(7, "Pixels flatten walker's trade-off", "1.67 → 0.87", _flattens(WALKER)),
    Claim(7, "Pixels soften cheetah's inversion", "", _softens(CHEETAH)),
    Claim(7, "Latent norms are stable over 50 steps", "about 1.0×", _all_nine(_norms)),
    Claim(
        7,
        "Jacobian norms do not predict ρ",
        "",
        _correlation("Jacobian ratio", lambda value: abs(value) < STRONG_CORRELATION),
    ),
    Claim(8, "ρ falls strongly with the observation's size", "Spearman −0.77", _correlation("observation size")),
    Claim(8, "ρ falls strongly with the action's size", "Spearman −0.73", _correlation("action size")),
    Claim(8, "ρ falls strongly with the one-step error", "Spearman −0.77", _correlation("one-step error")),
    Claim(9, "hopper cannot be planned from random data", "not viable", _unviable(HOPPER)),
    Claim(9, "reacher cannot be planned from random data", "not viable", _unviable(REACHER)),
    Claim(9, "Deep planning beats shallow on cartpole", "+32", _depth_helps(CARTPOLE, True)),
    Claim(9, "Deep planning beats shallow on acrobot", "+0.4", _depth_helps(ACROBOT, True)),
    Claim(9, "Shallow planning beats deep on cheetah", "−0.66", _depth_helps(CHEETAH, False)),
    Claim(9, "P1 holds on most viable tasks", "4 of 6", _all_nine(_p1)),
    Claim(9, "P2 fails on cartpole", "0.82× at 70% saved", _routing(CARTPOLE, "routed", False)),
    Claim(9, "P2′ passes on acrobot", "1.01× to 1.09× at 83% saved", _routing(ACROBOT, "calibrated", True)),
    Claim(9, "P2′ just fails on cartpole", "0.84×", _routing(CARTPOLE, "calibrated", False)),
)
