"""Between a robot's observations, in float64, and a model's frames, in float32."""

import math

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.jit import kernel, subroutine

Reals = NDArray[np.float64]
Places = NDArray[np.int64]


@kernel("f4[:, :, ::1], f8[::1], f8[::1], i8[::1], f8[::1], f8[:, :, ::1]")
def write_trajectory(frames: Floats, scale: Reals, offset: Reals, angles: Places, start: Reals, out: Reals) -> None:
    """From `frames`, (steps, rows, size), to `out`, (columns, steps, rows). An angle goes on from its `start`.

    Frames that are longer than an observation hold each angle's sine, and end with the cosines.
    """
    columns, steps, rows = out.shape
    for step in range(steps):
        for row in range(rows):
            for column in range(columns):
                out[column, step, row] = frames[step, row, column] * scale[column] + offset[column]
    for index in range(len(angles)):
        column, cosine = angles[index], columns + index
        for row in range(rows):
            before = start[column]
            for step in range(steps):
                angle = out[column, step, row]
                if len(scale) > columns:
                    angle = math.atan2(angle, frames[step, row, cosine] * scale[cosine] + offset[cosine])
                if -3.1416 <= angle <= 6.2832:  # Beyond any range that it could have been wrapped into, it is as given.
                    angle -= math.tau * np.floor((angle - before) / math.tau + 0.5)
                out[column, step, row] = before = angle


@kernel("f8[::1], f8[::1], f8[::1]")
def tether(offset: Reals, present: Reals, leash: Reals) -> None:
    """Moves `offset` to within `leash` of `present`."""
    for column in range(len(leash)):
        offset[column] = min(max(offset[column], present[column] - leash[column]), present[column] + leash[column])


@subroutine
def _frame(observations: Reals, row: int, number: int, angles: Places) -> float:
    columns = observations.shape[1]
    if row < 0:
        return math.nan
    if number >= columns:
        return math.cos(observations[row, angles[number - columns]])
    for angle in angles:
        if angle == number:
            return math.sin(observations[row, number])
    return observations[row, number]


@kernel("f8[:, ::1], f4[:, ::1], i8[::1], f8[::1], f8[::1], f8[::1], i8, f8, f4[:, ::1]")
def write_states(
    observations: Reals,
    actions: Floats,
    angles: Places,
    centre: Reals,
    radius: Reals,
    stride: Reals,
    changes: int,
    limit: float,
    out: Floats,
) -> bool:
    """`StateLayout.states` at the last `len(out)` observations. Gives whether any of their past is not known."""
    frame, action_size, unknown = len(centre), actions.shape[1], False
    first_action = frame * (1 + changes)
    for index in range(len(out)):
        row = len(observations) - len(out) + index
        for number in range(frame):
            newer = _frame(observations, row, number, angles)
            out[index, number] = (newer - centre[number]) / radius[number]
            for age in range(1, changes + 1):
                older = _frame(observations, row - age, number, angles)
                out[index, age * frame + number], newer = (newer - older) / stride[number], older
        for place in range(out.shape[1] - first_action):
            taken = row - 1 - place // action_size
            out[index, first_action + place] = actions[taken, place % action_size] if taken >= 0 else math.nan
        for place in range(out.shape[1]):
            value = out[index, place]
            unknown |= value != value
            out[index, place] = limit if value > limit else -limit if value < -limit else value
    return unknown
