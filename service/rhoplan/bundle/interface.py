"""What a robot sends and receives, and how that becomes a model's input. Training and serving share it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.kinds import Kinds
from rhoplan.bundle.record import Record

# Standardised features are cut here, so that a wild but finite observation cannot overflow a graph.
FEATURE_LIMIT = 1e4
MAX_FRAMES = 65  # The most observations that a model may draw on, the newest included.
MAX_LEVELS = 64  # Of a discrete action.


class Entry(Record):
    """One named part of an observation. A scalar has the shape ()."""

    name: str
    shape: tuple[NonNegativeInt, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Disturbance(Record):
    """A measured input that no plan can influence. `low` and `high` are what the model calls ±1, and no limits."""

    name: str
    low: float = -1
    high: float = 1


class Interface(Record):
    """A model's *inputs* are its actions and then its disturbances. An episode's `actions` hold both."""

    observation: tuple[Entry, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_repeat: PositiveInt = 1
    period_s: PositiveFloat | None = None  # Of one decision, so with the repeat included.
    kinds: Kinds = Kinds()
    frames: int = Field(1, ge=1, le=MAX_FRAMES)  # Observations that the encoder sees, the newest included.
    action_names: tuple[str, ...] = ()
    action_levels: tuple[tuple[float, ...], ...] = ()  # Empty, or for each action its levels: none if it is continuous.
    disturbances: tuple[Disturbance, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.action_low) != len(self.action_high) or not self.action_low:
            raise ValueError("action_low and action_high need one number for each action")
        if any(low > high for low, high in zip(self.action_low, self.action_high, strict=True)):
            raise ValueError("action_low is above action_high")
        if self.action_names and len(self.action_names) != len(self.action_low):
            raise ValueError("action_names needs one name for each action")
        if self.action_levels and (len(self.action_levels) != len(self.action_low) or not any(self.action_levels)):
            raise ValueError("action_levels needs a list for each action, and levels in at least one")
        for levels, low, high in zip(self.action_levels, self.action_low, self.action_high, strict=False):
            if levels and (list(levels) != sorted(set(levels)) or (levels[0], levels[-1]) != (low, high)):
                raise ValueError("an action's levels must rise from its lower bound to its upper one")
            if len(levels) > MAX_LEVELS:
                raise ValueError(f"an action has {len(levels)} levels, and the limit is {MAX_LEVELS}")
        if any(each.low >= each.high for each in self.disturbances):
            raise ValueError("a disturbance's low must be under its high")
        if any(index >= self.observation_size for index in self.kinds.declared):
            raise ValueError("a column of some kind lies outside the observation")
        return self

    @property
    def observation_size(self) -> int:
        return sum([math.prod(entry.shape) for entry in self.observation])

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def input_size(self) -> int:
        return len(self.action_low) + len(self.disturbances)

    @property
    def frame_size(self) -> int:
        return self.observation_size + len(self.kinds.appended)

    @property
    def columns(self) -> list[str]:
        """A name for each number of the flat observation."""
        return [
            f"{entry.name}[{index}]" if entry.shape else entry.name
            for entry in self.observation
            for index in range(entry.size)
        ]

    @property
    def action_labels(self) -> list[str]:
        """The names, or else those that expressions use."""
        return list(self.action_names) or [f"action[{at}]" for at in range(self.action_size)]

    @property
    def disturbance_names(self) -> list[str]:
        return [each.name for each in self.disturbances]

    @property
    def frame_columns(self) -> list[int]:
        """For each number of a frame, the column of the observation that it comes from."""
        return [*range(self.observation_size), *self.kinds.appended]

    @property
    def attitude_places(self) -> list[int]:
        """The numbers of a frame that hold a quaternion or a heading."""
        return list(self.kinds.matrix_places(self.observation_size) or self.kinds.unfelt(self.observation_size)[-2:])

    def blind(self, invariant: Sequence[int]) -> list[int]:
        """The numbers of a frame that a network is not shown, given the invariant columns.

        An angle's sine changes by its cosine, so any but a body's heading is shown, though the robot ignores it.
        """
        turning = {*self.kinds.angles, *self.kinds.quaternion}
        return sorted({*invariant} - turning | {*self.kinds.unfelt(self.observation_size)})

    def isotropic(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        """As `Kinds.isotropic`, for each number of a frame."""
        units, attitude = self.kinds.isotropic(units), self.attitude_places
        units[attitude] = units[attitude].max(initial=0)
        return units

    def frame(self, observations: NDArray[np.floating]) -> NDArray[np.float64]:
        """(..., observation_size) to (..., frame_size). See `Kinds`."""
        return self.kinds.frame(observations)

    def unframe(self, frames: NDArray[np.floating]) -> NDArray[np.float64]:
        return self.kinds.unframe(frames)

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
        middle, half_range, _ = self._scaling(self.action_size)
        return middle, half_range

    def unit_actions(self, actions: NDArray[np.floating]) -> NDArray[np.float64]:
        """Actions, or whole inputs, in the model's units: the bounds are ±1, and a fixed action is 0."""
        middle, _, divisor = self._scaling(actions.shape[-1])
        return (actions - middle) / divisor

    def bounded_inputs(self, inputs: NDArray[np.floating]) -> Floats:
        """`unit_actions` for a model to step by, which has seen no action beyond its bounds."""
        limit = np.where(np.arange(inputs.shape[-1]) < self.action_size, 1, 1e30)
        return np.clip(self.unit_actions(inputs), -limit, limit).astype(np.float32)

    def robot_actions(self, unit: NDArray[np.floating]) -> NDArray[np.float64]:
        middle, half_range, _ = self._scaling(unit.shape[-1])
        return middle + unit * half_range

    def on_levels(self, actions: NDArray[np.floating]) -> NDArray[np.float64]:
        """Actions, or whole inputs, with each discrete one at its nearest level."""
        values = np.array(actions, dtype=np.float64)
        for which, levels in enumerate(map(array_of, self.action_levels)):
            if len(levels):
                values[..., which] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values[..., which])]
        return values

    def _scaling(self, inputs: int) -> tuple[NDArray[np.float64], ...]:
        return _scaling(self.action_low, self.action_high, self.disturbances if inputs > self.action_size else ())


@lru_cache(maxsize=256)
def _scaling(
    low: tuple[float, ...], high: tuple[float, ...], disturbances: tuple[Disturbance, ...]
) -> tuple[NDArray[np.float64], ...]:
    low, high = (*low, *(each.low for each in disturbances)), (*high, *(each.high for each in disturbances))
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
