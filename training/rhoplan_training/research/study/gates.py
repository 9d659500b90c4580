"""The paper's decision rules, read mechanically from a study's runs. The regime rule is the service's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

from scipy.stats import spearmanr

from rhoplan.diagnosis.regime import HELPS, HURTS, NEUTRAL, Regime, regime
from rhoplan_training.research.study.config import Arm
from rhoplan_training.research.study.records import Plans, Result, Results, Routed

# The paper registered these before its runs. Never move one to suit a result.
GATE_1_SHARE = 2 / 3  # Of tasks that must be `created`.
GATE_B_RISE = 0.15  # In mean ρ, from the ablation.
VIABLE_R2 = 0.3
KEEPS = 0.9  # Of the full-depth return.
SAVES = 0.25  # Of the blocks.
DEFAULT_THRESHOLD = 0.5  # Of the router, for P2.

Measure = Callable[[Result], float | None]
Routing = Literal["routed", "calibrated"]


def rho(run: Result) -> float | None:
    return run.rho


def observed_rho(run: Result) -> float | None:
    return run.observation_space.rho if run.observation_space else None


def rho_at(horizon: int) -> Measure:
    return lambda run: run.horizons[horizon].rho if horizon in run.horizons else None


def one_step_error(run: Result) -> float | None:
    return run.horizons[1].errors[max(run.errors)]


def jacobian_ratio(run: Result) -> float | None:
    """The shallowest exit's spectral norm over the deepest's."""
    shallow, deep = run.jacobian_norms.get(min(run.errors)), run.jacobian_norms.get(max(run.errors))
    return shallow / deep if shallow and deep else None


PREDICTORS: dict[str, Measure] = {
    "observation size": lambda run: run.observation_size,
    "action size": lambda run: run.action_size,
    "one-step error": one_step_error,
    "Jacobian ratio": jacobian_ratio,
}


def viable(plans: Plans) -> bool:
    return plans.reward_r2 is not None and plans.reward_r2 >= VIABLE_R2 and fmean(plans.deep) > fmean(plans.random)


def keeps(returns: Sequence[float], full: Sequence[float]) -> bool:
    """The paper's ratio, written so that it means the same where returns are negative."""
    return fmean(returns) >= fmean(full) - (1 - KEEPS) * abs(fmean(full))


def routing_passes(routed: Sequence[Routed], plans: Sequence[Plans]) -> bool:
    """On the means over the given seeds."""
    kept = keeps([fmean(each.returns) for each in routed], [fmean(each.deep) for each in plans])
    return kept and fmean(each.saved for each in routed) >= SAVES


class Reading(NamedTuple):
    value: float
    passed: bool


@dataclass(frozen=True)
class Findings:
    """An unhealthy model's ρ means nothing, so such runs count nowhere. None means that there is nothing to read."""

    results: Results

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(run.task for run in self.results.runs))

    def runs(self, task: str, k: int = 4, arm: Arm = "standard") -> list[Result]:
        return [run for run in self.results.runs if (run.task, run.k, run.arm) == (task, k, arm) and run.healthy]

    def values(self, task: str, measure: Measure = rho, k: int = 4, arm: Arm = "standard") -> dict[int, float]:
        """By seed."""
        return {run.seed: value for run in self.runs(task, k, arm) if (value := measure(run)) is not None}

    def mean(self, task: str, measure: Measure = rho, k: int = 4, arm: Arm = "standard") -> float | None:
        values = self.values(task, measure, k, arm)
        return fmean(values.values()) if values else None

    def label(self, task: str, measure: Measure = rho, arm: Arm = "standard") -> Regime:
        """From the seeds that have both twins, if any do: the paper adds seeds to cheetah at K=4 alone."""
        single, multi = (self.values(task, measure, k, arm) for k in (1, 4))
        paired = single.keys() & multi.keys()
        used = [[value for seed, value in each.items() if seed in paired or not paired] for each in (single, multi)]
        return regime(*(fmean(values) if values else None for values in used))

    def seed_labels(self, task: str) -> dict[int, Regime]:
        multi = self.values(task)
        return {seed: regime(single, multi.get(seed)) for seed, single in self.values(task, k=1).items()}

    def gate_1(self) -> Reading | None:
        """The share of tasks where multi-step training created the trade-off."""
        labels = [self.label(task) for task in self.results.gate_1 or self.tasks]
        if not labels or "undetermined" in labels:
            return None
        share = labels.count("created") / len(labels)
        return Reading(share, share >= GATE_1_SHARE)

    def gate_b(self, task: str) -> Reading | None:
        """The rise in ρ from the ablation, on the seeds that have both arms."""
        standard, ablated = self.values(task), self.values(task, arm="first_step_only")
        rises = [ablated[seed] - standard[seed] for seed in standard.keys() & ablated.keys()]
        return Reading(fmean(rises), fmean(rises) >= GATE_B_RISE) if rises else None

    def relabelled(self) -> list[str] | None:
        """Tasks whose label differs in observation space. The kill criterion fires if there are any."""
        labels = {task: {self.label(task), self.label(task, observed_rho)} for task in self.tasks}
        both = {task: found for task, found in labels.items() if "undetermined" not in found}
        return [task for task, found in both.items() if len(found) > 1] if both else None

    def spearman(self, measure: Measure) -> float | None:
        """Across tasks, against mean ρ at K=4."""
        means = [(self.mean(task, measure), self.mean(task)) for task in self.tasks]
        pairs = [pair for pair in means if None not in pair]
        if len(pairs) < 3 or any(len(set(column)) == 1 for column in zip(*pairs, strict=True)):
            return None
        return float(spearmanr(pairs).statistic)

    def plans(self, task: str) -> list[Plans]:
        return [run.planning for run in self.runs(task) if run.planning]

    def viable_plans(self, task: str) -> list[Plans]:
        return list(filter(viable, self.plans(task)))

    def depth_gain(self, task: str) -> float | None:
        gains = [fmean(each.deep) - fmean(each.shallow) for each in self.viable_plans(task)]
        return fmean(gains) if gains else None

    def p1(self, task: str) -> bool | None:
        """Whether depth helps planning just where the regime says. It says nothing of `boundary` or `created`."""
        gain, label = self.depth_gain(task), self.label(task)
        if gain is None or label not in ("intrinsic", "inversion", "flat"):
            return None
        return (gain > 0) == (label == "intrinsic")

    def p2(self, task: str, routing: Routing) -> bool | None:
        """P2, or with the calibrated threshold P2′. Both are about intrinsic tasks."""
        plans = self.viable_plans(task)
        if not plans or self.label(task) != "intrinsic":
            return None
        return routing_passes([getattr(each, routing) for each in plans], plans)


def with_gates(results: Results) -> Results:
    if results.factors:  # Its runs are under many readings, and a gate is about one.
        return results
    found = Findings(results)

    def by_task(read: Callable[[str], Any]) -> dict[str, Any]:
        return {task: value for task in found.tasks if (value := read(task)) is not None}

    def plain(reading: Reading | None) -> dict[str, Any] | None:
        return reading._asdict() if reading else None

    relabelled = found.relabelled()
    gates = {
        "thresholds": {
            "regime": [HELPS, NEUTRAL, HURTS],
            "gate_1": GATE_1_SHARE,
            "gate_b": GATE_B_RISE,
            "viable_r2": VIABLE_R2,
            "keeps": KEEPS,
            "saves": SAVES,
        },
        "seed_labels": by_task(lambda task: {str(seed): label for seed, label in found.seed_labels(task).items()}),
        "gate_1": plain(found.gate_1()),
        "gate_b": by_task(lambda task: plain(found.gate_b(task))),
        "kill_criterion": None if relabelled is None else {"fired": bool(relabelled), "tasks": relabelled},
        "spearman": {name: found.spearman(measure) for name, measure in PREDICTORS.items()},
        "viable_seeds": by_task(lambda task: len(found.viable_plans(task)) if found.plans(task) else None),
        "p1": by_task(found.p1),
        "p2": by_task(lambda task: found.p2(task, "routed")),
        "p2_prime": by_task(lambda task: found.p2(task, "calibrated")),
    }
    return results.model_copy(update={"regimes": by_task(found.label), "gates": gates})
