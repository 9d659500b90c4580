"""The manifest of a world model, and the names of its files."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rhoplan.bundle.calibration import Calibration
from rhoplan.bundle.check import Check
from rhoplan.bundle.extent import Extent
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.manifest import WEIGHTS_FILE, Manifest
from rhoplan.bundle.record import Record
from rhoplan.bundle.state import StateLayout

HELDOUT_FILE = "heldout.npz"
NETWORK_FILE = "network.safetensors"  # A trained model as torch had it.

# Optional graphs. A log without rewards has no `reward`; only an explorer gives `value` and `prior`.
Head = Literal["reward", "value", "prior", "termination"]

# state: the observation and a short memory. latent: the early-exit model of arXiv 2607.10203.
# graph: a user's own next-state graphs. derivative: a user's own graphs of the rate of change.
DynamicsKind = Literal["state", "latent", "graph", "derivative"]

# Beside its heads and a graph for each depth.
_OWN_GRAPHS: dict[DynamicsKind, tuple[str, ...]] = {
    "state": ("step", "router"),
    "latent": ("encoder", "target_encoder", "step", "decoder", "probe", "router"),
    "graph": (),
    "derivative": (),
}


def exit_graph(depth: int) -> str:
    return f"exit_{depth:02d}"


class Search(Record):
    """The parts of the planner that belong to the task rather than to a preset."""

    horizon: PositiveInt = 3  # Decisions.
    discount: float = Field(0.97, gt=0, le=1)  # A decision. The value head was trained for this one.
    spread: PositiveFloat = 0.3  # Of the first candidates, where the bounds are ±1.
    correlation: float = Field(0.5, ge=0, lt=1)  # Of the noise from one decision to the next.
    anchor: NonNegativeFloat = 0  # Reward that a decision gives up, for each unit of mean square from the prior's plan.
    smoothing: NonNegativeFloat = 0  # The default weight of the charge for changing the action.
    caution: NonNegativeFloat = 0  # And of the charge for leaving the training data.


class RunTime(Record):
    """What one run of a graph takes: `call_s`, and `row_s` more for each row."""

    call_s: NonNegativeFloat
    row_s: PositiveFloat

    def of(self, rows: float) -> float:
        return self.call_s + rows * self.row_s


class Twin(Record):
    """Held-out rollout errors of one trained model: latent space, horizon 10."""

    k: PositiveInt
    seed: int
    errors: dict[int, float | None] = Field(min_length=2)  # By depth; None where not finite.
    persistence_error: float | None
    healthy: bool

    @property
    def rho(self) -> float | None:
        shallow, full = self.errors[min(self.errors)], self.errors[max(self.errors)]
        return shallow / full if shallow is not None and full else None


class WorldModelManifest(Manifest):
    format_version: Literal[4] = 4
    kind: Literal["world_model"] = "world_model"
    dynamics: DynamicsKind = "latent"
    state: StateLayout | None = None  # Of the kind `state`, and only of that.
    tol: PositiveFloat | None = None  # Of the kind `derivative`, and only of that: the default for a request.
    interface: Interface
    normalisation: Normalisation
    latent_size: PositiveInt  # Of z, the state that the dynamics step.
    depths: tuple[PositiveInt, ...] = Field(min_length=1)
    heads: tuple[Head, ...]
    macs: dict[str, int]  # Multiply-accumulates a row, by graph.
    run_times: dict[str, RunTime] = {}  # Measured, for graphs whose multiply-accumulates say little of their time.
    search: Search
    goal_units: tuple[PositiveFloat, ...]  # A distance of 1 from a goal, for each number of a frame.
    extent: Extent | None = None  # None if the model came with no data.
    # The columns that were declared invariant. An import's graphs get them relative to the present.
    invariant: tuple[NonNegativeInt, ...] = Field((), exclude_if=lambda columns: not columns)
    env: str | None = None
    goal: tuple[float | None, ...] | None = None  # Flat, in the robot's units; used when a request has none.
    twins: tuple[Twin, ...] = ()  # The first is the served model.
    calibration: Calibration | None = None
    check: Check | None = None

    @property
    def imported(self) -> bool:
        """Whether the dynamics are a user's own, which rhoplan did not train."""
        return self.dynamics in ("graph", "derivative")

    @property
    def invariant_columns(self) -> tuple[int, ...]:
        """The columns whose level does not affect how the robot moves."""
        return self.extent.invariant if self.extent and self.extent.invariant else self.invariant

    @property
    def memory(self) -> tuple[int, int]:
        """How many past changes of the observation, and past actions, the model sees."""
        return (self.state.changes, self.state.actions) if self.state else (self.interface.frames - 1, 0)

    @property
    def fading(self) -> tuple[float, ...]:
        """The rates of its running averages of what is older still."""
        return self.state.fading if self.state else ()

    @property
    def has_learned_prior(self) -> bool:
        """An imported prior may be any controller, so a search owes it less trust."""
        return "prior" in self.heads and not self.imported

    @property
    def graphs(self) -> list[str]:
        recalls = ["encoder"] if self.state and self.state.history else []
        return [*recalls, *_OWN_GRAPHS[self.dynamics], *self.heads, *map(exit_graph, self.depths)]

    @property
    def required_files(self) -> list[str]:
        trained = [] if self.imported else [WEIGHTS_FILE, HELDOUT_FILE]
        return [*trained, *(f"{graph}.onnx" for graph in self.graphs)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        interface = self.interface
        if list(self.depths) != sorted(set(self.depths)):
            raise ValueError("depths must rise")
        features = interface.frames * interface.frame_size
        if not len(self.normalisation.mean) == len(self.normalisation.scale) == features:
            raise ValueError(f"normalisation needs {features} means and scales")
        if self.goal is not None and len(self.goal) != interface.observation_size:
            raise ValueError(f"goal needs {interface.observation_size} entries")
        if len(self.goal_units) != interface.frame_size:
            raise ValueError(f"goal_units needs {interface.frame_size} entries")
        if (self.state is None) == (self.dynamics == "state"):
            raise ValueError("state must be given for the dynamics `state`, and for no other")
        if bool(self.tol) != (self.dynamics == "derivative") or (self.tol and not interface.period_s):
            raise ValueError("tol must be given, with a period, for the dynamics `derivative`, and for no other")
        if self.state:
            self.state.check(interface, self.latent_size)
        if self.extent:
            self.extent.check(interface)
        if any(column >= interface.observation_size for column in self.invariant):
            raise ValueError("an invariant column lies outside the observation")
        if uncounted := set(self.graphs) - {"step"} - set(self.macs):
            raise ValueError(f"macs lacks {', '.join(sorted(uncounted))}")
        return self
