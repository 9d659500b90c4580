"""What a robot sends and receives, and how that becomes a model's input. Training and serving share it."""

import math
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rhoplan.bundle.episodes import Floats

# Standardised features are cut here, so that a wild but finite observation cannot overflow a graph.
FEATURE_LIMIT = 1e4
MAX_FRAMES = 65  # The most observations that a model may draw on, the newest included.


class Record(BaseModel):
    """A stored value: immutable, finite, and with no field that this release does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Entry(Record):
    """One named part of an observation. A scalar has the shape ()."""

    name: str
    shape: tuple[NonNegativeInt, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Interface(Record):
    observation: tuple[Entry, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_repeat: PositiveInt = 1
    period_s: PositiveFloat | None = None  # Of one decision, so with the repeat included.
    angles: tuple[NonNegativeInt, ...] = ()  # Positions in the flat observation; radians.
    frames: int = Field(1, ge=1, le=MAX_FRAMES)  # Observations that the encoder sees, the newest included.
    # Left out when empty, so that a data set without names keeps its hash, and with it its checkpoints.
    action_names: tuple[str, ...] = Field((), exclude_if=lambda names: not names)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.action_low) != len(self.action_high) or not self.action_low:
            raise ValueError("action_low and action_high need one number for each action")
        if any(low > high for low, high in zip(self.action_low, self.action_high, strict=True)):
            raise ValueError("action_low is above action_high")
        if self.action_names and len(self.action_names) != len(self.action_low):
            raise ValueError("action_names needs one name for each action")
        if any(index >= self.observation_size for index in self.angles):
            raise ValueError("an angle lies outside the observation")
        return self

    @property
    def observation_size(self) -> int:
        return sum([math.prod(entry.shape) for entry in self.observation])

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def frame_size(self) -> int:
        return self.observation_size + len(self.angles)

    @property
    def columns(self) -> list[str]:
        """A name for each number of the flat observation."""
        return [
            f"{entry.name}[{index}]" if entry.shape else entry.name
            for entry in self.observation
            for index in range(entry.size)
        ]

    @property
    def frame_columns(self) -> list[int]:
        """For each number of a frame, the column of the observation that it comes from."""
        return [*range(self.observation_size), *self.angles]

    def frame(self, observations: NDArray[np.floating]) -> NDArray[np.float64]:
        """(..., observation_size) to (..., frame_size): an angle becomes its sine, and its cosine is appended."""
        values = np.array(observations, dtype=np.float64)
        if not self.angles:
            return values
        angles = values[..., self.angles]
        values[..., self.angles] = np.sin(angles)
        return np.concatenate([values, np.cos(angles)], axis=-1)

    def unframe(self, frames: NDArray[np.floating]) -> NDArray[np.float64]:
        """The inverse of `frame`, with angles in [-π, π]."""
        size = self.observation_size
        values = np.array(frames[..., :size], dtype=np.float64)
        values[..., self.angles] = np.arctan2(values[..., self.angles], frames[..., size:])
        return values

    def features(self, observations: NDArray[np.floating]) -> NDArray[np.float64]:
        """Consecutive observations (T, size) to (T, frames × frame_size). The oldest repeats before the start.

        Earlier frames enter as differences: once standardised, those show velocity far better than
        nearly equal copies do.
        """
        newer = self.frame(observations)
        parts = [newer]
        for _ in range(self.frames - 1):
            older = np.concatenate([newer[:1], newer[:-1]])
            parts.append(newer - older)
            newer = older
        return np.concatenate(parts, axis=-1)

    @property
    def action_scaling(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The middle of the bounds, and half their range."""
        middle, half_range, _ = _action_scaling(self.action_low, self.action_high)
        return middle, half_range

    def unit_actions(self, actions: NDArray[np.floating]) -> NDArray[np.float64]:
        """The robot's units to the model's, in which the bounds are ±1. A fixed dimension maps to 0."""
        middle, _, divisor = _action_scaling(self.action_low, self.action_high)
        return (actions - middle) / divisor

    def robot_actions(self, unit: NDArray[np.floating]) -> NDArray[np.float64]:
        middle, half_range, _ = _action_scaling(self.action_low, self.action_high)
        return middle + unit * half_range


@lru_cache(maxsize=256)
def _action_scaling(low: tuple[float, ...], high: tuple[float, ...]) -> tuple[NDArray[np.float64], ...]:
    half_range = np.subtract(high, low) / 2
    return np.add(low, high) / 2, half_range, np.where(half_range > 0, half_range, np.inf)


@lru_cache(maxsize=1024)
def array_of(numbers: tuple[float, ...]) -> NDArray[np.float64]:
    """A record's numbers, converted once for all the requests that use them."""
    array = np.array(numbers, dtype=np.float64)
    array.flags.writeable = False
    return array


def varies(table: NDArray[np.floating]) -> NDArray[np.bool_]:
    """For each column, whether it changes by more than rounding, which must not be blown up to unit size."""
    spread, level = table.std(axis=0, dtype=np.float64), np.abs(table.mean(axis=0, dtype=np.float64))
    found = spread > 1e-7 * level + 1e-12
    for column in np.flatnonzero(~found & (spread > 1e-12 * (1 + level))):
        found[column] = len(np.unique(table[:, column])) > 16  # Such as a metre at a UTM northing, in float64.
    return found


class Normalisation(Record):
    """The mean and spread of each feature in the training data."""

    mean: tuple[float, ...]
    scale: tuple[PositiveFloat, ...]

    @classmethod
    def of(cls, features: NDArray[np.floating]) -> Self:
        mean, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        return cls(mean=mean.tolist(), scale=np.where(varies(features), spread, np.maximum(np.abs(mean), 1.0)).tolist())

    def apply(self, features: NDArray[np.floating]) -> Floats:
        """Standardise all features, or only the newest frame's, which come first."""
        size = features.shape[-1]
        standard = (features - array_of(self.mean)[:size]) / array_of(self.scale)[:size]
        return np.minimum(np.maximum(standard, -FEATURE_LIMIT), FEATURE_LIMIT).astype(np.float32)

    def undo(self, standard: NDArray[np.floating]) -> NDArray[np.float64]:
        size = standard.shape[-1]
        return standard * array_of(self.scale)[:size] + array_of(self.mean)[:size]
