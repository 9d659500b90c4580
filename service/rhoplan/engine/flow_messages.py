"""What `/infer` takes and gives, and what `/models` says of a flow network."""

import time
from collections.abc import Iterator
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, field_validator, model_validator

from rhoplan.bundle.flow_model import Label
from rhoplan.engine.messages import Compute, Matrix, Request, Timing

# States reach about 100, where float32's numbers are 7.6e-6 apart.
MIN_TOL = 1e-5
MAX_TOL = 1e6

_RESULTS_A_TURN = 128  # About half a millisecond's work.


def in_turns(count: int, traced: bool) -> Iterator[slice]:
    """Short runs of results, with the GIL given up between them.

    Otherwise a plan in another thread would wait 5 ms for it after each of its graph calls.
    """
    size = 1 if traced else _RESULTS_A_TURN
    for start in range(0, count, size):
        if start:
            time.sleep(0)
        yield slice(start, start + size)


class InferRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "moons", "inputs": [[0.1, 0.9], [1.0, -0.4]], "tol": 0.03}]}
    )

    model: str
    inputs: Matrix = Field(description="A row for each input, in the order of the model's `features`.")
    tol: float | None = Field(None, description="Render by step doubling, with this error allowed a step.")
    steps: PositiveInt | None = Field(
        None, description="Render on a uniform grid. With neither this nor `tol`, the trained grid."
    )
    extrapolate: bool = Field(
        False, description="With `tol`: subtract each step's estimated error. Pays from about 0.1 down."
    )
    max_evaluations: PositiveInt | None = Field(
        None, description="Forces allowed for each input. One that needs more ends with status `budget`."
    )
    trace: bool = Field(False, description="Add each input's trajectory to its result.")

    @field_validator("inputs")
    @classmethod
    def _not_empty(cls, inputs: list[list[float]]) -> list[list[float]]:
        if not inputs:
            raise ValueError("the list is empty; send at least one row")
        return inputs

    @field_validator("tol")
    @classmethod
    def _resolvable(cls, tol: float | None) -> float | None:
        if tol is None or MIN_TOL <= tol <= MAX_TOL:
            return tol
        fault = "is below what float32 can resolve" if tol > 0 else "is not positive"
        raise ValueError(f"{tol:g} {'is too large' if tol > MAX_TOL else fault}; use {MIN_TOL:g} to {MAX_TOL:g}")

    @model_validator(mode="after")
    def _one_render(self) -> Self:
        if self.tol is not None and self.steps is not None:
            raise ValueError("both tol and steps were given; use tol for step doubling or steps for a grid")
        if self.extrapolate and self.tol is None:
            raise ValueError("extrapolate needs tol: a uniform grid has no error estimate")
        return self


class Trace(BaseModel):
    """The start, and the state after each accepted step, for as long as it is finite."""

    t: list[float]
    q: list[list[float]]
    p: list[list[float]]
    force: list[float] = Field(description="The force's Euclidean length.")


class InferResult(BaseModel):
    label: Label | None = Field(description="Null unless `status` is `ok`.")
    probabilities: list[float] | None = Field(description="In the order of `labels`. Null with the label.")
    accepted_steps: int = Field(description="Step doubling keeps two half steps an accepted attempt.")
    rejected_steps: int = Field(description="Attempts.")
    field_evaluations: int = Field(description="Forces really evaluated for this input.")
    leapfrog_calls: int = Field(description="Three an attempt, or one a uniform step.")
    status: Literal["ok", "budget", "min_step", "non_finite"]
    trace: Trace | None = Field(None, exclude_if=lambda trace: trace is None)


_RESULTS = TypeAdapter(list[InferResult])


class InferReply(BaseModel):
    model: str
    version: str
    labels: list[Label]
    results: list[InferResult]
    compute: Compute
    timing: Timing

    def to_json(self) -> bytes:
        """The same document as `model_dump_json`, written in turns so that other threads keep running."""
        traced = any(result.trace for result in self.results[:1])
        runs = (_RESULTS.dump_json(self.results[turn])[1:-1] for turn in in_turns(len(self.results), traced))
        rest = self.model_dump_json(exclude={"results"}).encode()
        return b'%s,"results":[%s]}' % (rest[:-1], b",".join(runs))


class FlowInfo(BaseModel):
    name: str
    kind: Literal["flow"] = "flow"
    version: str
    input_size: int
    features: list[str]
    input_low: list[float] = Field(description="The least value of each feature in the training data.")
    input_high: list[float]
    labels: list[Label]
    steps: int = Field(description="The uniform grid that the model was trained on.")
    span: float = Field(description="The flow runs from time 0 to this.")
    state_size: int = Field(description="Of q, and of p.")
    min_tol: float = MIN_TOL
    heldout_accuracy: float | None
