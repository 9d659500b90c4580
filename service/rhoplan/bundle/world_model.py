"""The manifest of a world model, and the names of its files."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rhoplan.bundle.calibration import Calibration
from rhoplan.bundle.interface import Interface, Normalisation, Record
from rhoplan.bundle.manifest import WEIGHTS_FILE, Manifest

HELDOUT_FILE = "heldout.npz"

# Optional graphs. A log without rewards has no `reward`; only an explorer gives `value` and `prior`.
Head = Literal["reward", "value", "prior", "termination"]


def exit_graph(depth: int) -> str:
    return f"exit_{depth:02d}"


class Search(Record):
    """The parts of the planner that belong to the task rather than to a preset."""

    horizon: PositiveInt = 3  # Decisions.
    discount: float = Field(0.97, gt=0, le=1)  # A decision. The value head was trained for this one.
    spread: PositiveFloat = 0.3  # Of the first candidates, where the bounds are ±1.
    correlation: float = Field(0.5, ge=0, lt=1)  # Of the noise from one decision to the next.
    anchor: NonNegativeFloat = 0  # Reward that a decision gives up, for each unit of mean square from the prior's plan.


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
    kind: Literal["world_model"] = "world_model"
    interface: Interface
    normalisation: Normalisation
    latent_size: PositiveInt
    depths: tuple[PositiveInt, ...] = Field(min_length=2)
    heads: tuple[Head, ...]
    macs: dict[str, int]  # Multiply-accumulates a row, by graph.
    search: Search
    env: str | None = None
    goal: tuple[float | None, ...] | None = None  # Flat, in the robot's units; used when a request has none.
    twins: tuple[Twin, ...] = ()  # The first is the served model.
    calibration: Calibration | None = None

    @property
    def graphs(self) -> list[str]:
        always = ["encoder", "target_encoder", "step", "decoder", "probe", "router"]
        return [*always, *self.heads, *map(exit_graph, self.depths)]

    @property
    def required_files(self) -> list[str]:
        return [WEIGHTS_FILE, HELDOUT_FILE, *(f"{graph}.onnx" for graph in self.graphs)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if list(self.depths) != sorted(set(self.depths)):
            raise ValueError("depths must rise")
        features = self.interface.frames * self.interface.frame_size
        if not len(self.normalisation.mean) == len(self.normalisation.scale) == features:
            raise ValueError(f"normalisation needs {features} means and scales")
        if self.goal is not None and len(self.goal) != self.interface.observation_size:
            raise ValueError(f"goal needs {self.interface.observation_size} entries")
        if uncounted := set(self.graphs) - {"step"} - set(self.macs):
            raise ValueError(f"macs lacks {', '.join(sorted(uncounted))}")
        return self
