"""The calibration table: which planners were tried, what each earned and cost, and which became presets."""

from typing import Literal

from pydantic import Field, PositiveInt

from rhoplan.bundle.interface import Record

Depth = int | Literal["routed", "cascade", "corrected"]


class Planner(Record):
    depth: Depth
    candidates: PositiveInt = 128
    iterations: PositiveInt = 3
    threshold: float | None = Field(None, ge=0, le=1)  # For routed depth.
    cascade_depth: PositiveInt | None = None  # The exit at which a cascade first scores its candidates.
    corrected_depth: PositiveInt | None = None  # The exit whose steps are corrected by the deepest.

    @property
    def label(self) -> str:
        depth = {
            "routed": f"routed at {self.threshold}",
            "cascade": f"cascade from {self.cascade_depth}",
            "corrected": f"corrected from {self.corrected_depth}",
        }
        return f"{depth.get(str(self.depth), f'depth {self.depth}')}, {self.candidates} × {self.iterations}"


class Row(Record):
    """One planner on one set of seeds. `kept` is (R − R_random) / (R_full − R_random) on those seeds."""

    label: str
    planner: Planner | None  # None for the random policy and the prior alone.
    trials: int  # Episodes, or held-out states when offline.
    mean_return: float
    kept: float | None
    kept_at_least: float | None  # A lower confidence bound.
    blocks: float  # A plan.
    plan_ms: float = 0.0  # The median, on the machine that calibrated.
    exit_shares: dict[int, float]


class Choice(Record):
    planner: Planner
    target: float | None  # The share of the return to keep; None under a time budget.
    qualified: bool  # False when nothing met the target, and `planner` is `full`.
    reason: str
    check: Row | None = None  # The frozen choice on seeds that played no part in choosing it.


class Calibration(Record):
    mode: Literal["closed_loop", "offline"]
    env: str | None
    controls: bool | None  # Whether `full` beat a random policy. Offline calibration cannot tell.
    prior_suffices: bool  # Whether the prior alone met `auto`'s target.
    shallow_suffices: bool | None  # Whether `full` at the shallowest exit did. None: too close to call.
    budget_ms: float | None = None
    auto: Choice
    router: Choice
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    outdated: bool = False  # Measured with a search that this model no longer plans with.
