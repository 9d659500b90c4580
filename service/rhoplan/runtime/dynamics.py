"""What planning, ρ and calibration know of a model, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.world_model import RunTime
from rhoplan.runtime.frame_kernels import write_trajectory
from rhoplan.runtime.meter import Meter
from rhoplan.runtime.sessions import Sessions

Reals = NDArray[np.float64]


def total_offsets(steps: int, size: int, *offsets: Floats | None) -> Floats | None:
    """What is added to each step's result, (steps, size), or None if nothing is."""
    total = None
    for each in offsets:
        if each is None:
            continue
        if total is None:
            total = np.empty((steps, size), np.float32)
            total[:] = each
        else:
            total += each
    return total


def stepwise(
    step: Callable[[Floats, Floats], Floats], z: Floats, actions: Floats, *offsets: Floats | None
) -> Generator[None, None, Floats]:
    """`Dynamics.roll_out`, by one call of `step` for each decision."""
    states = np.empty((len(actions) + 1, actions.shape[1], z.shape[1]), np.float32)
    states[0] = z
    added = total_offsets(len(actions), z.shape[1], *offsets)
    for index, action in enumerate(actions):
        yield
        after = step(states[index], action)
        states[index + 1] = after if added is None else after + added[index]
    return states


class Dynamics(ABC):
    """One request's view of a model. A kind of model gives `encode`, `step` and `frames`; the heads are optional.

    Arrays are (rows, size). z is the model's own state. Observations are in the robot's units. Actions have their
    bounds at ±1, and any disturbances follow them in the same rows. `depths` are the fidelities, cheapest first.
    """

    def __init__(self, sessions: Sessions) -> None:
        self.manifest, self.meter = sessions.manifest, Meter()
        self.depths, self.heads = sessions.manifest.depths, sessions.manifest.heads
        self._sessions, self._readout = sessions, sessions.readout
        self.action_scaling = sessions.action_scaling
        self._offset, self.kinds = sessions.readout.offset, sessions.manifest.interface.kinds

    def centre_on(self, present: Reals) -> None:
        """Before `encode`: count from this observation whatever the dynamics allow. See `Readout`."""
        self._offset = self._readout.near(present)

    @property
    def history(self) -> int:
        """How many earlier observations, and actions from them, `encode` uses."""
        return self.manifest.interface.frames - 1

    @abstractmethod
    def encode(self, observations: Reals, actions: Floats, first: int = 0) -> Floats:
        """z at each of consecutive `observations`, from row `first` on. Each z depends only on its row and earlier.

        `actions` has a row fewer: the decision that ran from each observation, or NaN where that is not known.
        """

    @abstractmethod
    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        """Advance every row by one decision."""

    @abstractmethod
    def frames(self, z: Floats) -> Floats:
        """(..., size) for z of any shape. Each starts with the frame that z stands for, in the model's units."""

    def observe(self, z: Floats) -> Reals:
        """The flat observation that each z stands for. A learned model's angles are within half a turn of 0."""
        scale = self._readout.scale
        frames = self.frames(z)[:, : len(scale)] * scale + self._offset
        return self.kinds.unframe(frames) if len(scale) > len(self._readout.leash) else frames

    def trajectory(self, states: Floats, start: Reals, out: Reals) -> None:
        """Writes the observations of `states`, (steps, rows, size), to `out`, (columns, steps, rows).

        An angle or a quaternion goes on from its value in `start`, the observation before the first.
        """
        write_trajectory(self.frames(states), self._readout.scale, self._offset, *self._readout.kinds, start, out)

    def stepping(self, z: Floats, actions: Floats, depth: int) -> Generator[None, None, Floats]:
        """`step`, for a caller that works in slices. It yields only if the kind's steps can be long."""
        yield from ()
        return self.step(z, actions, depth)

    def admit(self, present: Reals, calls: int, tol: float | None) -> None:  # noqa: B027
        """Before a plan of `calls` steps from the observation `present`: raises if the kind knows it cannot be made."""

    def vouch(self, states: Floats) -> None:  # noqa: B027
        """Before a reply that rests on these z: raises if the kind knows that it failed to work them out."""

    def roll_out(
        self, z: Floats, actions: Floats, depth: int, *offsets: Floats | None
    ) -> Generator[None, None, Floats]:
        """From z and actions (horizon, rows, size) to (horizon + 1, rows, size), yielding before each run of a graph.

        z has one row, or one for each. Each of `offsets`, (size,) or (horizon, size), is added to every step's result.
        """
        return stepwise(lambda states, held: self.step(states, held, depth), z, actions, *offsets)

    def roll_out_at(
        self, z: Floats, actions: Floats, depths: tuple[int, ...], *offsets: Floats | None
    ) -> Generator[None, None, Floats]:
        """`roll_out`, with a depth for each step."""
        if len(set(depths)) == 1:
            return (yield from self.roll_out(z, actions, depths[0], *offsets))
        states = np.empty((len(actions) + 1, actions.shape[1], z.shape[1]), np.float32)
        states[0], first, added = z, 0, total_offsets(len(actions), z.shape[1], *offsets)
        for depth, run in groupby(depths):
            last = first + len(list(run))
            share = None if added is None else added[first:last]
            states[first : last + 1] = yield from self.roll_out(states[first], actions[first:last], depth, share)
            first = last
        return states

    def reward(self, z: Floats, actions: Floats, next_z: Floats) -> Floats:
        return self._run("reward", self._placed(z), actions, self._placed(next_z))[:, 0]

    def value(self, z: Floats) -> Floats:
        return self._run("value", self._placed(z))[:, 0]

    def prior(self, z: Floats) -> Floats:
        """The action of a policy that is good at the model's own task."""
        return self._run("prior", self._placed(z))[:, : self.manifest.interface.action_size]

    def termination(self, z: Floats) -> Floats:
        """The probability that the episode has ended in this state."""
        return self._run("termination", self._placed(z))[:, 0]

    def step_time(self, depth: int) -> RunTime:
        return self._sessions.run_times[self._sessions.exit_names[depth]]

    @property
    def routed_time(self) -> RunTime:
        """Of a step in which each row takes its own exit, at most."""
        return self._sessions.routed_time

    def row_s(self, *graphs: str) -> float:
        """The time that one more row adds to those of these graphs that the model has."""
        return sum(self._sessions.run_times[name].row_s for name in graphs if name in self._sessions.graphs)

    def warm(self) -> None:
        """Run every graph once: the first run is slow, and is where a wrong shape shows."""
        interface = self.manifest.interface
        typical = interface.unframe(np.array(self.manifest.normalisation.mean[: interface.frame_size]))
        actions = np.zeros((2, interface.input_size), np.float32)
        z = self.encode(np.array([typical, typical]), actions[:1])
        for depth in self.depths:
            after = self.step(z, actions, depth)
            if after.shape != z.shape or self.observe(after).shape != (2, interface.observation_size):
                raise ValueError(f"depth {depth} does not predict {interface.observation_size} observed numbers")
        for name in self.heads:
            self._run(name, *((z, actions, z) if name == "reward" else (z,)))

    def _placed(self, z: Floats) -> Floats:
        """z as a head knows it. A reward or a policy may depend on a position, though the motion does not."""
        scale, moved = self._readout.scale, self._offset - self._readout.offset * (not self.manifest.imported)
        if not moved.any():
            return z
        placed = z.copy()
        placed[:, : len(scale)] += moved / scale
        return placed

    def _run(self, name: str, *inputs: Floats) -> Floats:
        self.meter.macs += len(inputs[0]) * self.manifest.macs[name]
        return self._sessions.graphs[name](*inputs)

    def _run_exit(self, z: Floats, actions: Floats, depth: int) -> Floats:
        self.meter.exits[depth] += len(z)
        return self._run(self._sessions.exit_names[depth], z, actions)
