"""The signals of a rollout: all that a task can read of it, as (signals, decisions, plans), in the robot's units."""

import math
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.kinds import Kinds
from rhoplan.runtime.frame_kernels import EULER, KINDS, KindArrays, Places, Reals
from rhoplan.runtime.jit import kernel


class Signals(NamedTuple):
    """The places of each kind, in order. A goal's *columns* are the observed ones, and then a quaternion's angles."""

    actions: range
    changes: range
    observations: range
    observed: slice  # The same.
    columns: slice
    aimed: tuple[int, ...]  # The columns with each angle as its sine, and then the cosines.
    frame: tuple[int, ...]  # For each number of the model's frame. A matrix and a body's velocity come last.
    size: int
    kinds: Kinds  # Of the columns: only their angles.
    arrays: KindArrays

    @classmethod
    def of(cls, interface: Interface) -> "Signals":
        own, actions, size = interface.kinds, interface.action_size, interface.observation_size
        euler = range(size, size + len(EULER) * bool(own.quaternion))
        kinds, columns = Kinds(angles=(*own.angles, *euler), degrees=own.degrees), range(2 * actions + euler.stop)
        cosines = range(columns.stop + len(kinds.angles), columns.stop + 2 * len(kinds.angles))
        aimed = [*columns[2 * actions :], *cosines]
        for place, angle in enumerate(kinds.angles, columns.stop):
            aimed[angle] = place
        frame, turned = [*aimed[:size], *cosines[: len(own.angles)]], (*own.matrix_places(size), *own.velocity)
        frame += [0] * (interface.frame_size - len(frame))
        for place, number in enumerate(turned, cosines.stop):
            frame[number] = place
        angles = KindArrays.of(kinds)
        return cls(
            actions=range(actions),
            changes=range(actions, 2 * actions),
            observations=range(2 * actions, 2 * actions + size),
            observed=slice(2 * actions, 2 * actions + size),
            columns=slice(2 * actions, columns.stop),
            aimed=tuple(aimed),
            frame=tuple(frame),
            size=cosines.stop + len(turned),
            kinds=kinds,
            arrays=KindArrays.of(own)._replace(angles=angles.angles, turns=angles.turns),
        )

    def complete(self, actions: Floats, middle: Reals, half: Reals, previous: Reals, euler: int, out: Reals) -> None:
        """Writes all but the observed columns, which are there. `previous` is empty if no action came before.

        `euler` has a bit for each of a quaternion's angles that is needed. The others are 0.
        """
        _complete(actions, middle, half, previous, *self.arrays, self.columns.stop, euler, out)

    def columns_of(self, observations: Reals) -> Reals:
        """From rows of observations."""
        if not len(self.arrays.quaternion):
            return observations
        out, none = np.empty((self.size, len(observations), 1)), np.zeros(len(self.actions))
        out[self.observed, :, 0] = observations.T
        self.complete(np.zeros((len(observations), 1, len(none)), np.float32), none, none, none, -1, out)
        return out[self.columns, :, 0].T.copy()


@kernel(f"f4[:, :, ::1], f8[::1], f8[::1], f8[::1], {KINDS}, i8, i8, f8[:, :, ::1]")
def _complete(
    actions: Floats,
    middle: Reals,
    half: Reals,
    previous: Reals,
    angles: Places,
    turns: Reals,
    quaternion: Places,
    heading: int,
    velocity: Places,
    sines: int,
    euler: int,
    out: Reals,
) -> None:
    steps, plans, size = actions.shape
    for which in range(size):
        for step in range(steps):
            for plan in range(plans):
                action = out[which, step, plan] = middle[which] + actions[step, plan, which] * half[which]
                before = out[which, step - 1, plan] if step else previous[which] if len(previous) else action
                out[size + which, step, plan] = action - before
    first, cosines, own = 2 * size, sines + len(angles), len(out) - len(velocity)
    for step in range(steps if len(quaternion) else 0):
        for plan in range(plans):
            x, y = out[first + quaternion[0], step, plan], out[first + quaternion[1], step, plan]
            z, w = out[first + quaternion[2], step, plan], out[first + quaternion[3], step, plan]
            xx, yy, zz, xy, xz, yz, xw, yw, zw = x * x, y * y, z * z, x * y, x * z, y * z, x * w, y * w, z * w
            m = (0.5 - yy - zz, xy - zw, xz + yw, xy + zw, 0.5 - xx - zz, yz - xw, xz - yw, yz + xw, 0.5 - xx - yy)
            for entry in range(9):
                out[own - 9 + entry, step, plan] = 2 * m[entry]
            for axis in range(len(velocity)):
                out[own + axis, step, plan] = 0.0
                for other in range(len(velocity)):
                    out[own + axis, step, plan] += 2 * m[3 * other + axis] * out[first + velocity[other], step, plan]
            rises = m[7], -m[6], m[3], math.sqrt(m[6] * m[6] + m[7] * m[7])
            runs = m[8], math.sqrt(m[7] * m[7] + m[8] * m[8]), m[0], m[8]
            for which in range(4):
                angle = math.atan2(rises[which], runs[which]) if euler >> which & 1 else 0.0
                out[sines - 4 + which, step, plan] = angle
    for index in range(len(angles)):
        for step in range(steps):
            for plan in range(plans):
                angle = out[first + angles[index], step, plan] * (math.tau / turns[index])
                sine, cosine = (math.sin(angle), math.cos(angle)) if angle else (0.0, 1.0)
                out[sines + index, step, plan], out[cosines + index, step, plan] = sine, cosine
                if index == heading and len(velocity):
                    east, north = out[first + velocity[0], step, plan], out[first + velocity[1], step, plan]
                    out[len(out) - 1, step, plan] = out[first + velocity[len(velocity) - 1], step, plan]
                    out[own, step, plan] = cosine * east + sine * north
                    out[own + 1, step, plan] = cosine * north - sine * east
