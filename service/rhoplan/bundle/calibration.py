"""The calibration table: which planners were tried, what each earned and cost, and which became presets."""

from typing import Literal

from pydantic import Field, PositiveInt

from rhoplan.bundle.record import Record

Depth = int | Literal["routed", "cascade", "corrected", "tapered"]


class Planner(Record):
    depth: Depth
    candidates: PositiveInt = 128
    iterations: PositiveInt = 3
    threshold: float | None = Field(None, ge=0, le=1)  # For routed depth.
    cascade_depth: PositiveInt | None = None  # The exit at which a cascade first scores its candidates.
    corrected_depth: PositiveInt | None = None  # The exit whose steps are corrected by the deepest.
    # For tapered depth: how many of a rollout's decisions take the deepest exit, and the exit of the rest.
    deep_steps: PositiveInt | None = Field(None, exclude_if=lambda steps: steps is None)
    tapered_depth: PositiveInt | None = Field(None, exclude_if=lambda depth: depth is None)

    @property
    def label(self) -> str:
        depth = {
            "routed": f"routed at {self.threshold}",
            "cascade": f"cascade from {self.cascade_depth}",
            "corrected": f"corrected from {self.corrected_depth}",
            "tapered": f"tapered to {self.tapered_depth} after {self.deep_steps}",
        }
        return f"{depth.get(str(self.depth), f'depth {self.depth}')}, {self.candidates} × {self.iterations}"


class Row(Record):
    """One planner on one set of seeds. `kept` is (R − R_baseline) / (R_full − R_baseline) on those seeds.

    The baseline is a random policy or doing nothing, whichever does better. On goals and references, the return is
    minus the mean distance from the target, in goal units.
    """

    label: str
    planner: Planner | None  # None for the baselines and the prior alone.
    trials: int
    mean_return: float
    kept: float | None
    kept_at_least: float | None  # A lower confidence bound.
    blocks: float  # A plan.
    plan_ms: float = 0.0  # The median, on the machine that calibrated.
    exit_shares: dict[int, float]
    error_ratio: float | None = None  # On goals and references: its error over `full`'s, as a geometric mean.
    worst_ratio: float | None = None  # The same, on the kind of task where it is greatest.


class Choice(Record):
    planner: Planner
    target: float | None  # The share of the return to keep; None under a time budget, or with no reward.
    error_target: float | None = None  # The most error on goals and references, as a multiple of `full`'s.
    qualified: bool  # False when nothing met the targets, or nothing that did fits the period.
    reason: str
    check: Row | None = None  # The frozen choice on seeds that played no part in choosing it.


class Calibration(Record):
    mode: Literal["closed_loop", "offline"]
    env: str | None
    controls: bool | None  # Whether `full` beat both baselines. Offline calibration cannot tell.
    prior_suffices: bool  # Whether the prior alone met `auto`'s target.
    shallow_suffices: bool | None  # Whether `full` at the shallowest exit did. None: too close to call.
    budget_ms: float | None = None
    auto: Choice
    router: Choice
    rows: tuple[Row, ...]  # Every planner tried: on the model's own task or, with none, on goals and references.
    goal_rows: tuple[Row, ...] = ()  # On goals and references, for a model that was also tried on its own task.
    checks: tuple[Row, ...] = ()  # The presets and baselines, on the trials of each choice's `check`.
    fits_period: bool | None = None  # Whether nine in ten of `auto`'s plans took less than a decision lasts.
    notes: tuple[str, ...] = ()
    outdated: bool = False  # Measured with a search that this model no longer plans with.
