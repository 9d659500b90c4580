"""A robot that moves alike at any place and heading. Its network predicts in its own axes, and geometry does the rest.

A frame's *change* is otherwise a plain difference. A body's has the move and the change of velocity along the axes
that it had before, and its turn as a Gibbs vector: the axis, times twice the tangent of half the angle. That gives a
rotation with no trigonometry, and is the angle itself for a small turn.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.interface import Interface
from rhoplan.bundle.rotations import Reals

Places = NDArray[np.int64]

# What one step reads of a frame, reads of a change, and adds to a frame.
READ, PUSHED, WRITTEN = slice(0, 12), slice(12, 21), slice(21, 36)


class Body(NamedTuple):
    """Each number is `values[place] × factor + offset`. One that the robot lacks, as in a plane, has a factor of 0.

    In order: the matrix and the velocity; the move, the change of velocity and the turn; and where a step adds to the
    position, the velocity and the matrix.
    """

    places: Places
    factors: Reals
    offsets: Reals

    @property
    def own(self) -> Places:
        """The numbers of a frame that geometry moves."""
        return self.places[WRITTEN][self.factors[WRITTEN] != 0]

    def scaled(self, centre: Reals, radius: Reals, stride: Reals) -> "Body":
        """For frames and changes in a state's units."""
        read, pushed, written = (self.places[part] for part in (READ, PUSHED, WRITTEN))
        offsets = self.offsets.copy()
        offsets[READ] += self.factors[READ] * centre[read]
        return Body(self.places, self.factors * np.r_[radius[read], stride[pushed], 1 / radius[written]], offsets)


@lru_cache(maxsize=64)
def body_of(interface: Interface) -> Body | None:
    kinds, size = interface.kinds, interface.observation_size
    if not kinds.is_body:
        return None

    def axes(places: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(place, 1) for place in places] + [(0, 0)] * (3 - len(places))

    offsets, none = np.zeros(WRITTEN.stop), (0, 0)
    if kinds.heading is None:
        read = written = [(place, 1) for place in kinds.matrix_places(size)]
        turn = read[:3]
    else:
        sine, cosine = kinds.unfelt(size)[-2:]
        read, offsets[8] = [(cosine, 1), (sine, -1), none, (sine, 1), (cosine, 1), *[none] * 4], 1
        written, turn = [(cosine, 1), none, none, (sine, 1), *[none] * 5], [none, none, (sine, 1)]
    position, velocity = axes(kinds.position), axes(kinds.velocity)
    places, factors = np.array([*read, *velocity, *position, *velocity, *turn, *position, *velocity, *written]).T
    return Body(places.astype(np.int64), factors.astype(np.float64), offsets)


def frame_changes(frames: Reals, interface: Interface) -> Reals:
    """Between consecutive frames, (..., time, size)."""
    changes = frames[..., 1:, :] - frames[..., :-1, :]
    if (body := body_of(interface)) is None:
        return changes
    read = frames[..., body.places[READ]] * body.factors[READ] + body.offsets[READ]
    attitudes, velocities = read[..., :9].reshape(*read.shape[:-1], 3, 3), read[..., 9:, None]
    into_body = attitudes[..., :-1, :, :].swapaxes(-1, -2)
    turns = into_body @ attitudes[..., 1:, :, :]
    places, factors = body.places[PUSHED], body.factors[PUSHED]
    moves = into_body @ (changes[..., places[:3]] * factors[:3])[..., None]
    pushes = turns @ velocities[..., 1:, :, :] - velocities[..., :-1, :, :]
    skew = turns[..., [2, 0, 1], [1, 2, 0]] - turns[..., [1, 2, 0], [2, 0, 1]]
    gibbs = 2 * skew / np.maximum(1 + turns.trace(axis1=-2, axis2=-1), 1e-6)[..., None]
    changes[..., body.own] *= 0  # What is not known stays NaN.
    changes[..., places[factors != 0]] = np.concatenate([moves[..., 0], pushes[..., 0], gibbs], -1)[..., factors != 0]
    return changes
