"""Between a robot's observations, in float64, and a model's frames, in float32. `Kinds` is the reference."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.kinds import Kinds
from rhoplan.runtime.jit import kernel

Reals = NDArray[np.float64]
Places = NDArray[np.int64]

EULER = ("roll", "pitch", "yaw", "tilt")  # What a quaternion adds to the columns that a task can name, in radians.
KINDS = "i8[::1], f8[::1], i8[::1], i8, i8[::1]"  # A kernel's types for `KindArrays`.


class KindArrays(NamedTuple):
    """`Kinds`, for kernels. `heading` is a place among the angles, or -1."""

    angles: Places
    turns: Reals
    quaternion: Places
    heading: int
    velocity: Places

    @classmethod
    def of(cls, kinds: Kinds) -> "KindArrays":
        angles, quaternion, velocity = (np.array(x, np.int64) for x in (kinds.angles, kinds.quaternion, kinds.velocity))
        heading = -1 if kinds.heading is None else kinds.angles.index(kinds.heading)
        return cls(angles, np.array(kinds.turns, np.float64), quaternion, heading, velocity)


@kernel(f"f4[:, :, ::1], f8[::1], f8[::1], {KINDS}, f8[::1], f8[:, :, ::1]")
def write_trajectory(
    frames: Floats,
    scale: Reals,
    offset: Reals,
    angles: Places,
    turns: Reals,
    quaternion: Places,
    heading: int,
    velocity: Places,
    start: Reals,
    out: Reals,
) -> None:
    """From `frames`, (steps, rows, size), to `out`, (columns, steps, rows). Frames of that size are observations.

    An angle and a quaternion go on from their `start`.
    """
    columns, steps, rows = out.shape
    framed = len(scale) > columns
    for step in range(steps):
        for row in range(rows):
            for column in range(columns):
                out[column, step, row] = frames[step, row, column] * scale[column] + offset[column]
    for index in range(len(angles)):
        column, at, turn = angles[index], columns + index, turns[index]
        for row in range(rows):
            before = start[column]
            for step in range(steps):
                angle = out[column, step, row]
                if framed:
                    sine, cosine = angle, frames[step, row, at] * scale[at] + offset[at]
                    angle = math.atan2(sine, cosine) * (turn / math.tau)
                    if index == heading and len(velocity):
                        ahead, left = out[velocity[0], step, row], out[velocity[1], step, row]
                        out[velocity[0], step, row] = cosine * ahead - sine * left
                        out[velocity[1], step, row] = sine * ahead + cosine * left
                if (
                    -0.50001 <= angle / turn <= 1.00001
                ):  # Beyond any range that it could have been wrapped into: as given.
                    angle -= turn * np.floor((angle - before) / turn + 0.5)
                out[column, step, row] = before = angle
    m, turned = np.empty(9), np.empty(3)
    for row in range(rows if len(quaternion) else 0):
        i, j, k, r = quaternion[0], quaternion[1], quaternion[2], quaternion[3]
        x, y, z, w = start[i], start[j], start[k], start[r]
        for step in range(steps):
            if framed:
                for entry in range(9):
                    at = quaternion[entry] if entry < 4 else len(scale) - 9 + entry
                    m[entry] = frames[step, row, at] * scale[at] + offset[at]
                for axis in range(len(velocity)):
                    turned[axis] = 0.0
                    for other in range(len(velocity)):
                        turned[axis] += m[3 * axis + other] * out[velocity[other], step, row]
                for axis in range(len(velocity)):
                    out[velocity[axis], step, row] = turned[axis]
                # The matrix gives q qᵀ. Times the quaternion before, that is q with the nearer sign.
                xy, xz, yz, xw, yw, zw = m[1] + m[3], m[2] + m[6], m[5] + m[7], m[7] - m[5], m[2] - m[6], m[3] - m[1]
                x, y, z, w = (
                    (1 + m[0] - m[4] - m[8]) * x + xy * y + xz * z + xw * w,
                    xy * x + (1 - m[0] + m[4] - m[8]) * y + yz * z + yw * w,
                    xz * x + yz * y + (1 - m[0] - m[4] + m[8]) * z + zw * w,
                    xw * x + yw * y + zw * z + (1 + m[0] + m[4] + m[8]) * w,
                )
            else:
                a, b, c, d = out[i, step, row], out[j, step, row], out[k, step, row], out[r, step, row]
                sign = math.copysign(1.0, a * x + b * y + c * z + d * w)
                x, y, z, w = sign * a, sign * b, sign * c, sign * d
            length = math.sqrt(x * x + y * y + z * z + w * w)
            x, y, z, w = x / length, y / length, z / length, w / length
            out[i, step, row], out[j, step, row], out[k, step, row], out[r, step, row] = x, y, z, w


@kernel("f8[::1], f8[::1], f8[::1]")
def tether(offset: Reals, present: Reals, leash: Reals) -> None:
    """Moves `offset` to within `leash` of `present`."""
    for column in range(len(leash)):
        offset[column] = min(max(offset[column], present[column] - leash[column]), present[column] + leash[column])


@kernel("f8[:, ::1], f4[:, ::1], f8[::1], f8[::1], f8[::1], i8, f8, f4[:, ::1]")
def write_states(
    frames: Reals, inputs: Floats, centre: Reals, radius: Reals, stride: Reals, changes: int, limit: float, out: Floats
) -> bool:
    """`StateLayout.states` at the last `len(out)` frames, where there is no body and nothing fades.

    Gives whether any of their past is not known.
    """
    frame, input_size, unknown = len(centre), inputs.shape[1], False
    first_input = frame * (1 + changes)
    for index in range(len(out)):
        row = len(frames) - len(out) + index
        for number in range(frame):
            newer = frames[row, number]
            out[index, number] = (newer - centre[number]) / radius[number]
            for age in range(1, changes + 1):
                older = frames[row - age, number] if row >= age else math.nan
                out[index, age * frame + number], newer = (newer - older) / stride[number], older
        for place in range(out.shape[1] - first_input):
            taken = row - 1 - place // input_size
            out[index, first_input + place] = inputs[taken, place % input_size] if taken >= 0 else math.nan
        for place in range(out.shape[1]):
            value = out[index, place]
            unknown |= value != value
            out[index, place] = limit if value > limit else -limit if value < -limit else value
    return unknown
