"""The manifest of a flow network: a leapfrog classifier."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.manifest import WEIGHTS_FILE, Manifest
from rhoplan.bundle.record import Record

# encoder: standardised input → (q, p). force: q → −∇V(q). readout: (q, p) → a logit for each label.
FLOW_GRAPHS = ("encoder", "force", "readout")

Label = int | str


class Feature(Record):
    """One number of an input, and its range in the training data."""

    name: str
    low: float
    high: float


class FlowManifest(Manifest):
    format_version: Literal[1] = 1
    kind: Literal["flow"] = "flow"
    features: tuple[Feature, ...] = Field(min_length=1)
    normalisation: Normalisation
    labels: tuple[Label, ...] = Field(min_length=2)
    size: PositiveInt  # Of q, and of p.
    span: PositiveFloat  # The flow runs from time 0 to this.
    steps: PositiveInt  # The uniform grid that it was trained on.
    macs: dict[str, int]  # Multiply-accumulates a row, by graph.
    heldout_accuracy: float | None = Field(None, ge=0, le=1)  # On that grid.

    @property
    def required_files(self) -> list[str]:
        return [WEIGHTS_FILE, *(f"{graph}.onnx" for graph in FLOW_GRAPHS)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.normalisation.mean) == len(self.normalisation.scale) == len(self.features):
            raise ValueError(f"normalisation needs {len(self.features)} means and scales")
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("a label is listed twice")
        if uncounted := set(FLOW_GRAPHS) - set(self.macs):
            raise ValueError(f"macs lacks {', '.join(sorted(uncounted))}")
        return self
