"""What a study's page shows. Each view is one table, and most are also one figure, of the same numbers."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

from rhoplan_training.models.network import DEPTHS
from rhoplan_training.research.study import gates
from rhoplan_training.research.study.config import Arm
from rhoplan_training.research.study.gates import Findings, Measure
from rhoplan_training.research.study.records import Plans


class Column(NamedTuple):
    measure: Measure = gates.rho
    k: int = 4
    arm: Arm = "standard"


class View(NamedTuple):
    """A view that compares another arm with the standard one has rows only for the tasks that ran it."""

    title: str
    caption: str
    columns: Mapping[str, Column]
    notes: Mapping[str, Callable[[Findings, str], object]] = {}  # Further columns, of words.
    figure: str | None = None  # The label of its axis.
    reference: float | None = 1.0  # Drawn as a line.

    def rows(self, found: Findings) -> dict[str, list[list[float]]]:
        """By task, each column's values over the seeds."""
        rows = {
            task: [list(found.values(task, *column).values()) for column in self.columns.values()]
            for task in found.tasks
        }
        varied = [index for index, column in enumerate(self.columns.values()) if column.arm != "standard"]
        return {task: row for task, row in rows.items() if any(row[index] for index in varied or range(len(row)))}


def _by_depth(measure: Callable[[int], Measure], k: int = 4) -> dict[str, Column]:
    return {f"Depth {depth}": Column(measure(depth), k) for depth in DEPTHS}


def relative_error(depth: int) -> Measure:
    return lambda run: error / full if (error := run.errors[depth]) and (full := run.errors[DEPTHS[-1]]) else None


def _planned(read: Callable[[Plans], float | None]) -> Column:
    return Column(lambda run: read(run.planning) if run.planning else None)


def _gate_b(found: Findings, task: str) -> str | None:
    gate = found.gate_b(task)
    return gate and f"Δ {gate.value:+.2f}, {'passes' if gate.passed else 'fails'}"


_SOURCES: tuple[tuple[str, Arm], ...] = (("States", "standard"), ("Pixels", "pixels"))

VIEWS = (
    View(
        "Taxonomy",
        "ρ in latent space at horizon 10.",
        {"K=1": Column(k=1), "K=4": Column()},
        {"Regime": Findings.label, "By seed": lambda found, task: ", ".join(found.seed_labels(task).values())},
        "ρ",
    ),
    View("Depth curves at K=1", "Each exit's error over the deepest's.", _by_depth(relative_error, 1), figure="ratio"),
    View("Depth curves at K=4", "Each exit's error over the deepest's.", _by_depth(relative_error), figure="ratio"),
    View(
        "Ablation",
        "ρ at K=4, when shallow exits are supervised at every step or only the first.",
        {"Standard": Column(), "First step only": Column(arm="first_step_only")},
        {"Gate B": _gate_b},
        "ρ",
    ),
    View(
        "Metric space",
        "ρ at K=4 in latent space, and in observation space through a linear probe.",
        {"Latent": Column(), "Observation": Column(gates.observed_rho), "Probe R²": Column(lambda run: run.probe_r2)},
        {"Regime": Findings.label, "In observation space": lambda found, task: found.label(task, gates.observed_rho)},
        "ρ and R²",
    ),
    View(
        "Horizon",
        "ρ at K=4, by the rollout's length.",
        {"10": Column(), "30": Column(gates.rho_at(30)), "50": Column(gates.rho_at(50))},
        figure="ρ",
    ),
    View(
        "Pixels",
        "ρ from states, and from pictures.",
        {f"{name} K={k}": Column(k=k, arm=arm) for k in (1, 4) for name, arm in _SOURCES},
        figure="ρ",
    ),
    View(
        "Pixel model quality",
        "The one-step error at K=1, in each model's own latent space.",
        {name: Column(gates.one_step_error, 1, arm) for name, arm in _SOURCES},
    ),
    View(
        "Jacobian norms",
        "The spectral norm of ∂z′/∂z at K=4.",
        _by_depth(lambda depth: lambda run: run.jacobian_norms.get(depth)),
        figure="norm",
    ),
    View(
        "Latent norms",
        "The latent's norm after 50 steps over that at the start, at K=4.",
        _by_depth(lambda depth: lambda run: run.latent_norms.get(depth)),
        figure="ratio",
    ),
    View(
        "Predictors",
        "What ρ at K=4 is correlated with.",
        {"ρ": Column(), **{name: Column(measure) for name, measure in gates.PREDICTORS.items()}},
    ),
    View(
        "Planning",
        "Returns at K=4, over all seeds. The gain and P1 are over the viable ones.",
        {
            "Random": _planned(lambda plans: fmean(plans.random)),
            "Depth 2": _planned(lambda plans: fmean(plans.shallow)),
            "Depth 12": _planned(lambda plans: fmean(plans.deep)),
        },
        {
            "Reward R²": lambda found, task: found.mean(task, _planned(lambda plans: plans.reward_r2).measure),
            "Viable seeds": lambda found, task: len(found.viable_plans(task)),
            "Gain from depth": Findings.depth_gain,
            "P1 holds": Findings.p1,
        },
        "return",
        None,
    ),
    View(
        "Routing",
        "Over the viable seeds. P2 and P2′ are read only on intrinsic tasks. Fixed depth 2 saves 0.833.",
        {
            "Depth 12": _planned(lambda plans: fmean(plans.deep) if plans.routed else None),
            "Depth 2": _planned(lambda plans: fmean(plans.shallow) if plans.routed else None),
            "Routed at 0.5": _planned(lambda plans: fmean(plans.routed.returns) if plans.routed else None),
            "Saved at 0.5": _planned(lambda plans: plans.routed.saved if plans.routed else None),
            "Calibrated": _planned(lambda plans: fmean(plans.calibrated.returns) if plans.calibrated else None),
            "Saved, calibrated": _planned(lambda plans: plans.calibrated.saved if plans.calibrated else None),
        },
        {
            "P2 holds": lambda found, task: found.p2(task, "routed"),
            "P2′ holds": lambda found, task: found.p2(task, "calibrated"),
        },
    ),
)
