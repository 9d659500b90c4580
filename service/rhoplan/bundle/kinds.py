"""The observed columns that are more than plain numbers. All that depends on a column's kind asks here.

A *frame* is an observation as a network sees it, with no jumps. An angle becomes its sine, and the cosines are
appended. A quaternion becomes the nine entries of its matrix, by rows: four in its own places, and five at the end.
A body's velocity is turned into the body's own axes.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, model_validator

from rhoplan.bundle import rotations
from rhoplan.bundle.record import Record
from rhoplan.bundle.rotations import Reals

Values = NDArray[np.floating]


class Kinds(Record):
    """Each field has places in the flat observation. Arrays of observations are (..., size)."""

    angles: tuple[NonNegativeInt, ...] = ()  # All that repeat every turn.
    degrees: tuple[NonNegativeInt, ...] = ()  # Those of them that are not in radians.
    heading: NonNegativeInt | None = None  # The one that turns the first axis of a body towards the world's second.
    quaternion: tuple[NonNegativeInt, ...] = ()  # x, y, z and w, from body to world.
    position: tuple[NonNegativeInt, ...] = ()  # In the world's axes. Gravity is along the third.
    velocity: tuple[NonNegativeInt, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not {*self.degrees, self.heading} <= {*self.angles, None}:
            raise ValueError("a heading, or a column in degrees, must be among the angles")
        if len(set(self.declared)) < len(self.declared):
            raise ValueError("a column can be only one of an angle, a quaternion, a position and a velocity")
        if len(self.quaternion) not in (0, 4):
            raise ValueError("a quaternion is four columns, in the order x, y, z, w")
        if not {len(self.position), len(self.velocity)} <= {0, 2, 3}:
            raise ValueError("a position or a velocity is two or three columns")
        if self.quaternion and self.heading is not None:
            raise ValueError("a body has a quaternion or a heading, but not both")
        if (self.position or self.velocity) and not self.is_body:
            raise ValueError("a position or a velocity needs a quaternion or a heading")
        return self

    @property
    def declared(self) -> tuple[int, ...]:
        return (*self.angles, *self.quaternion, *self.position, *self.velocity)

    @property
    def is_body(self) -> bool:
        """Whether the robot moves alike at any place and heading."""
        return self.heading is not None or bool(self.quaternion and (self.position or self.velocity))

    @cached_property
    def turns(self) -> tuple[float, ...]:
        """For each angle, a whole turn in its own unit."""
        return tuple(360.0 if angle in self.degrees else math.tau for angle in self.angles)

    @property
    def appended(self) -> tuple[int, ...]:
        """For each number that a frame has beyond an observation's, the column that it mostly comes from."""
        return (*self.angles, *(self.quaternion[at] for at in (2, 0, 1, 0, 3) if self.quaternion))

    def matrix_places(self, size: int) -> tuple[int, ...]:
        """Where a frame has the quaternion's matrix. `size` is an observation's."""
        first = size + len(self.angles)
        return (*self.quaternion, *range(first, first + 5)) if self.quaternion else ()

    def unfelt(self, size: int) -> tuple[int, ...]:
        """The numbers of a frame that say only where a body is, and which way it faces."""
        if self.heading is not None:
            return (*self.position, self.heading, size + self.angles.index(self.heading))
        return (*self.position, *self.matrix_places(size)[:6]) if self.is_body else ()

    def isotropic(self, sizes: Reals) -> Reals:
        """Of each column, made alike for those that a turn about the vertical mixes. Each group gets its largest."""
        sizes = sizes.copy()
        for group in filter(None, (self.position[:2], self.velocity[:2], self.quaternion)):
            sizes[..., group] = sizes[..., group].max(axis=-1, keepdims=True)
        return sizes

    def attitude(self, observations: Values) -> Reals:
        """Matrices, from body to world. There must be a quaternion or a heading."""
        if self.heading is None:
            return rotations.matrices(observations[..., self.quaternion].astype(np.float64))
        turn = self.turns[self.angles.index(self.heading)]
        return rotations.about_the_vertical(observations[..., self.heading].astype(np.float64) * (math.tau / turn))

    def frame(self, observations: Values) -> Reals:
        values = np.array(observations, dtype=np.float64)
        if not (self.angles or self.quaternion):
            return values
        radians = values[..., self.angles] * np.divide(math.tau, self.turns)
        appended = [np.cos(radians)]
        if self.quaternion or self.velocity:
            attitude, axes = self.attitude(values), len(self.velocity)
            values[..., self.velocity] = (values[..., None, self.velocity] @ attitude[..., :axes, :axes])[..., 0, :]
        if self.quaternion:
            entries = attitude.reshape(*attitude.shape[:-2], 9)
            values[..., self.quaternion] = entries[..., :4]
            appended.append(entries[..., 4:])
        values[..., self.angles] = np.sin(radians)
        return np.concatenate([values, *appended], axis=-1)

    def unframe(self, frames: Values) -> Reals:
        """The inverse of `frame`, with angles within half a turn of 0, and a quaternion's w at least 0."""
        size = frames.shape[-1] - len(self.appended)
        values = np.array(frames[..., :size], dtype=np.float64)
        radians = np.arctan2(values[..., self.angles], frames[..., size : size + len(self.angles)])
        values[..., self.angles] = radians * np.divide(self.turns, math.tau)
        if self.quaternion:
            entries = frames[..., self.matrix_places(size)].astype(np.float64)
            values[..., self.quaternion] = rotations.quaternions(entries.reshape(*entries.shape[:-1], 3, 3))
        if axes := len(self.velocity):
            turned = self.attitude(values)[..., :axes, :axes] @ values[..., self.velocity, None]
            values[..., self.velocity] = turned[..., 0]
        return values

    def difference(self, later: Values, earlier: Values) -> Reals:
        """An angle's is the short way round, and `later`'s quaternion takes the sign that is nearer."""
        change = np.subtract(later, earlier, dtype=np.float64)
        if self.angles:
            turns = np.array(self.turns)
            change[..., self.angles] = (change[..., self.angles] + turns / 2) % turns - turns / 2
        if self.quaternion:
            new, old = (np.asarray(each[..., self.quaternion], np.float64) for each in (later, earlier))
            change[..., self.quaternion] = rotations.aligned(new, old) - old
        return change

    def moved(self, observations: Values, change: Values) -> Reals:
        """By a `difference`, or a share of one. A quaternion keeps its unit length."""
        values = np.add(observations, change, dtype=np.float64)
        if self.quaternion:
            values[..., self.quaternion] /= np.linalg.norm(values[..., self.quaternion], axis=-1, keepdims=True)
        return values

    def unwrapped(self, observations: Values) -> Reals:
        """Consecutive ones, (..., time, size), with each angle and quaternion going on from the one before."""
        values = np.array(observations, dtype=np.float64)
        for angle, turn in zip(self.angles, self.turns, strict=True):
            values[..., angle] = np.unwrap(values[..., angle], period=turn)
        if self.quaternion:
            own = values[..., self.quaternion]
            flips = np.where((own[..., 1:, :] * own[..., :-1, :]).sum(axis=-1, keepdims=True) < 0, -1, 1)
            values[..., 1:, self.quaternion] *= np.cumprod(flips, axis=-2)
        return values
