"""The state of a state-keeping model, and how a robot's recent past becomes one. Training and serving share it."""

import math
from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat

from rhoplan.bundle.body import Body, body_of
from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import FEATURE_LIMIT, MAX_FRAMES, Interface, array_of
from rhoplan.bundle.record import Record
from rhoplan.bundle.rotations import Reals

FADING_HISTORY = MAX_FRAMES - 2  # A controller keeps one more row, from which the last transition is judged.


class StateLayout(Record):
    """A state is a frame, its last `changes` changes, and the last `actions` inputs, each newest first. Then, for each
    rate in `fading`, it has a running average of the older changes and one of the older inputs.

    Those reach a slow mode, such as a wall's heat, with few numbers. See `Kinds` for frames, and `body` for changes.
    Units are chosen so that the training data lie a little inside ±1, which lets one clamp in a graph keep the
    network's input near what it has seen.
    """

    changes: int = Field(ge=0, le=MAX_FRAMES - 1)
    actions: int = Field(ge=0, le=MAX_FRAMES - 1)
    centre: tuple[float, ...]  # Of each number of a frame, in the robot's units.
    radius: tuple[PositiveFloat, ...]  # What 1 stands for in a frame.
    stride: tuple[PositiveFloat, ...]  # What 1 stands for in a change.
    # For each input, how many of its newest values, the present one included, cannot have had an effect yet.
    dead: tuple[NonNegativeInt, ...] = ()
    fading: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field((), max_length=8)  # The newest value's share.

    def check(self, interface: Interface, size: int) -> None:
        if not len(self.centre) == len(self.radius) == len(self.stride) == interface.frame_size:
            raise ValueError(f"state needs {interface.frame_size} numbers each in centre, radius and stride")
        if self.size(interface.input_size) != size:
            raise ValueError(f"state describes {self.size(interface.input_size)} numbers, and latent_size is {size}")

    @property
    def lags(self) -> int:
        return max(self.changes, self.actions)

    @property
    def history(self) -> int:
        """The earlier decisions that a whole state draws on."""
        return max(self.lags, FADING_HISTORY * bool(self.fading))

    def size(self, inputs: int) -> int:
        frame = len(self.centre)
        return frame * (1 + self.changes) + inputs * self.actions + len(self.fading) * (frame + inputs)

    def ages(self, inputs: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """For each number of a state, the earlier decisions that it needs; and whether it is of the inputs."""
        frame = len(self.centre)
        parts = [(age, frame, 0) for age in range(self.changes + 1)]
        parts += [(age, inputs, 1) for age in range(1, self.actions + 1)]
        for rate in self.fading:
            parts += [(self.changes + _needed(rate), frame, 0), (self.actions + _needed(rate), inputs, 1)]
        ages, counts, of_inputs = np.array(parts).T
        return ages.repeat(counts), of_inputs.repeat(counts) > 0

    def dead_places(self, inputs: int) -> list[int]:
        """In a state that is joined to its inputs."""
        first = len(self.centre) * (1 + self.changes)
        lagged = range(first, first + inputs * self.actions)
        return [
            place
            for which, dead in enumerate(self.dead)
            for place in [self.size(inputs) + which, *lagged[which::inputs]][:dead]
        ]

    def body(self, interface: Interface) -> Body | None:
        """In a state's units."""
        body = body_of(interface)
        return body and body.scaled(array_of(self.centre), array_of(self.radius), array_of(self.stride))

    def ratios(self, interface: Interface) -> Reals:
        """What a change of 1 adds to each number of a frame. 0 for those that a body's geometry moves."""
        ratios = np.divide(self.stride, self.radius)
        if body := body_of(interface):
            ratios[body.own] = 0
        return ratios

    def states(self, frame: Reals, changes: Reals, inputs: NDArray[np.floating]) -> Floats:
        """(rows, size), with NaN wherever the past is not known.

        `frame` is (rows, size) and `changes` (rows, history, size), in the robot's units. `inputs` is (rows, history,
        size), with the bounds at ±1. Both are newest first, and NaN where unknown.
        """
        changes = changes / array_of(self.stride)
        lagged = changes[:, : self.changes], inputs[:, : self.actions]
        parts = [(frame - array_of(self.centre)) / array_of(self.radius), *lagged]
        if self.fading:
            older = (changes[:, self.changes :], True), (inputs[:, self.actions :], False)
            parts.append(np.concatenate([faded(self.fading, *each) for each in older], axis=2))
        joined = np.concatenate([part.reshape(len(frame), -1) for part in parts], axis=1)
        return joined.clip(-FEATURE_LIMIT, FEATURE_LIMIT).astype(np.float32)

    def frames(self, states: NDArray[np.floating]) -> NDArray[np.float64]:
        """The frame that each state keeps, in the robot's units."""
        return states[..., : len(self.centre)] * np.array(self.radius) + self.centre


def _needed(rate: float) -> int:
    """With fewer values, a running average is mostly of what is not known."""
    return math.ceil(1 / rate - 1e-6)


def faded(rates: tuple[float, ...], values: NDArray[np.floating], are_changes: bool) -> Reals:
    """(rows, rates, size), from values that are newest first."""
    known = values[..., 0] == values[..., 0]
    counts = np.logical_and.accumulate(known, axis=1).sum(axis=1)
    return _weights(rates, values.shape[1], are_changes)[counts] @ np.where(known[..., None], values, 0)


@lru_cache(maxsize=64)
def _weights(rates: tuple[float, ...], most: int, are_changes: bool) -> Reals:
    """(count of known values, rates, age). What lies before them is taken to be like their average.

    For changes that is the average of the levels. The oldest reading would otherwise stand for all before it, with
    its noise.
    """
    rate, ages, counts = np.array(rates)[:, None], np.arange(most), np.arange(most + 1)[:, None, None]
    tails = (1 - rate) ** np.maximum(counts, 1)
    weights = rate * ((1 - rate) ** ages - tails * are_changes) / (1 - tails) * (ages < counts)
    return np.where(counts >= np.array([[_needed(each)] for each in rates]), weights, np.nan)
