"""What all requests and replies share: strict parsing, limits, and the account of compute and time."""

import time
from itertools import chain
from operator import not_
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from rhoplan.errors import InvalidRequest

# Stopping at the first wrong value keeps a body full of them cheap to refuse.
Vector = Annotated[list[float], Field(fail_fast=True)]
Matrix = Annotated[list[Vector], Field(fail_fast=True)]

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Limits(BaseModel):
    """The work that one request may ask for."""

    max_predictor_calls: PositiveInt = 250_000
    max_inputs: PositiveInt = 10_000
    max_field_evaluations: PositiveInt = 5_000_000
    max_trace_inputs: PositiveInt = 100


class Request(BaseModel):
    # Strict, because lax parsing takes `true` and "1.5" for numbers.
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)

    @classmethod
    def parse(cls, body: bytes | str | dict[str, Any]) -> Self:
        """From JSON text, or from the plain lists and numbers that it would hold."""
        try:
            return cls.model_validate(body) if isinstance(body, dict) else cls.model_validate_json(body)
        except ValidationError as error:
            raise InvalidRequest.of(error, cls.model_fields) from None


class Compute(BaseModel):
    """Counted from the rows that really ran."""

    blocks: int = 0
    baseline_blocks: int = 0
    predictor_calls: int = 0
    exits: dict[int, int] = {}
    field_evaluations: int = 0
    macs: int = 0
    abandoned: int = Field(0, exclude_if=not_, description="Rollouts of a derivative that could not meet `tol`.")


class Timing(BaseModel):
    queue_ms: float
    compute_ms: float

    @classmethod
    def since(cls, arrived: float, started: float) -> Self:
        """Both are `time.perf_counter()` readings."""
        return cls(queue_ms=1000 * (started - arrived), compute_ms=1000 * (time.perf_counter() - started))


def as_vector(values: list[float], size: int, field: str) -> NDArray[np.float64]:
    if len(values) != size:
        raise InvalidRequest(f"{field} has {len(values)} numbers; this model expects {size}", field=field)
    return within_float32(np.array(values, dtype=np.float64), field)


def as_matrix(rows: list[list[float]], width: int, field: str) -> NDArray[np.float64]:
    if not rows:
        return np.empty((0, width))
    if set(map(len, rows)) != {width}:
        index = next(index for index, row in enumerate(rows) if len(row) != width)
        place = f"{field}[{index}]"
        raise InvalidRequest(f"{place} has {len(rows[index])} numbers; this model expects {width}", field=place)
    numbers = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * width)
    return within_float32(numbers.reshape(len(rows), width), field)


def within_float32(values: NDArray[np.float64], field: str) -> NDArray[np.float64]:
    """JSON allows 1e39, which becomes infinite in a graph."""
    if np.vdot(values, values) < _FLOAT32_MAX:  # The quickest way to see that all are far within it.
        return values
    beyond = np.abs(values) > _FLOAT32_MAX
    if np.count_nonzero(beyond):
        place = field + "".join(f"[{index}]" for index in np.argwhere(beyond)[0])
        raise InvalidRequest(
            f"{place} is {values[beyond][0]:g}, beyond float32's range of ±{_FLOAT32_MAX:.1e}", field=place
        )
    return values
