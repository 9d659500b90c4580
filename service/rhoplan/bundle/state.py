"""The state of a state-keeping model, and how a robot's recent past becomes one. Training and serving share it."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import FEATURE_LIMIT, MAX_FRAMES, Interface
from rhoplan.bundle.record import Record


class StateLayout(Record):
    """A state is a frame, that frame's last `changes` changes, and the last `actions` actions, each newest first.

    A frame is an observation with each angle as its sine and cosine. Units are chosen so that the training data lie
    a little inside ±1, which lets one clamp in a graph keep the network's input near what it has seen.
    """

    changes: int = Field(ge=0, le=MAX_FRAMES - 1)
    actions: int = Field(ge=0, le=MAX_FRAMES - 1)
    centre: tuple[float, ...]  # Of each number of a frame, in the robot's units.
    radius: tuple[PositiveFloat, ...]  # What 1 stands for in a frame.
    stride: tuple[PositiveFloat, ...]  # What 1 stands for in a change.
    # For each action, how many of its newest values, the present one included, cannot have had an effect yet.
    dead: tuple[NonNegativeInt, ...] = Field((), exclude_if=lambda dead: not dead)

    def check(self, interface: Interface, size: int) -> None:
        if not len(self.centre) == len(self.radius) == len(self.stride) == interface.frame_size:
            raise ValueError(f"state needs {interface.frame_size} numbers each in centre, radius and stride")
        if self.size(interface.action_size) != size:
            raise ValueError(f"state describes {self.size(interface.action_size)} numbers, and latent_size is {size}")

    @property
    def history(self) -> int:
        """The earlier decisions that a whole state draws on."""
        return max(self.changes, self.actions)

    def size(self, action_size: int) -> int:
        return len(self.centre) * (1 + self.changes) + action_size * self.actions

    def states(self, frames: NDArray[np.floating], actions: NDArray[np.floating]) -> Floats:
        """(rows, size), with NaN wherever the past is not known.

        `frames` is (rows, history + 1, frame size) in the robot's units, and `actions` (rows, history, action size)
        with the bounds at ±1. Both are oldest first, and NaN where unknown.
        """
        rows, frames, actions = len(frames), frames[:, ::-1], actions[:, ::-1]
        changes = (frames[:, : self.changes] - frames[:, 1 : self.changes + 1]) / self.stride
        parts = (frames[:, 0] - self.centre) / self.radius, changes, actions[:, : self.actions]
        joined = np.concatenate([part.reshape(rows, -1) for part in parts], axis=1)
        return joined.clip(-FEATURE_LIMIT, FEATURE_LIMIT).astype(np.float32)

    def frames(self, states: NDArray[np.floating]) -> NDArray[np.float64]:
        """The frame that each state keeps, in the robot's units."""
        return states[..., : len(self.centre)] * np.array(self.radius) + self.centre
