"""The state-keeping model: z holds the observation itself, and a memory of the last few changes and actions."""

import math
from collections import Counter
from collections.abc import Generator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.body import frame_changes
from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import FEATURE_LIMIT
from rhoplan.runtime import network_kernel
from rhoplan.runtime.dynamics import Reals, total_offsets
from rhoplan.runtime.early_exit import EarlyExit
from rhoplan.runtime.frame_kernels import write_states
from rhoplan.runtime.graph import interrupt
from rhoplan.runtime.sessions import KernelCosts, Sessions
from rhoplan.runtime.step_control import finish

_CALL_S = 0.001  # The longest that one call of the kernel should take, on a nominal core.
_NOTHING = np.empty((0, 0), np.float32)
_AGREEMENT = 1e-2  # Between the kernel and the graphs, in z. Rounding is far under it, and other weights far over.


class StateModel(EarlyExit):
    """Steps by its graphs."""

    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        assert self.manifest.state is not None
        self._layout = self.manifest.state
        self._history = self._layout.history

    @property
    def history(self) -> int:
        return self._history

    def encode(self, observations: Reals, actions: Floats, first: int = 0) -> Floats:
        """The encoder only fills in a past that is not known, so it does not run when all is."""
        readout, layout = self._readout, self._layout
        if observations.shape[1:] != readout.leash.shape or len(actions) < len(observations) - 1:
            raise ValueError("the observations or actions do not fit the model")  # The kernel checks none.
        frames, inputs = np.ascontiguousarray(self.kinds.frame(observations)), np.array(actions, np.float32, order="C")
        if layout.fading or self.kinds.is_body:
            known = self._states(frames, inputs, first)
            unknown = math.isnan(known.sum())
        else:
            known = np.empty((len(frames) - first, self.manifest.latent_size), np.float32)
            scales = self._offset, readout.scale, readout.stride
            unknown = write_states(frames, inputs, *scales, layout.changes, FEATURE_LIMIT, known)
        return self._run("encoder", known) if unknown and self._history else known

    def _states(self, frames: Reals, inputs: Floats, first: int) -> Floats:
        count, size = len(frames) - 1, frames.shape[1]
        past = np.full((count + 1, size + inputs.shape[1]), np.nan)  # Its last row stands for all that is not known.
        past[:count, :size], past[:count, size:] = frame_changes(frames, self.manifest.interface), inputs[:count]
        windows = past[np.maximum(np.arange(first, count + 1)[:, None] - np.arange(1, self._history + 1), -1)]
        present = frames[first:] - self._offset + self._readout.offset
        return self._layout.states(present, windows[..., :size], windows[..., size:])

    def frames(self, z: Floats) -> Floats:
        return z


class CompiledStateModel(StateModel):
    """Steps by the kernel, and counts as its graphs would."""

    def step_each(self, z: Floats, actions: Floats, exits: NDArray[np.integer]) -> Floats:
        after = np.empty_like(z)
        for index in set(exits.tolist()):
            rows = (exits == index).nonzero()[0]
            after[rows] = self.step(z.take(rows, 0), actions.take(rows, 0), self.depths[index])
        return after

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        return finish(self.roll_out_at(z, np.array(actions[None], np.float32, order="C"), (depth,)))[1]

    def roll_out(
        self, z: Floats, actions: Floats, depth: int, *offsets: Floats | None
    ) -> Generator[None, None, Floats]:
        return self.roll_out_at(z, actions, (depth,) * len(actions), *offsets)

    def roll_out_at(
        self, z: Floats, actions: Floats, depths: tuple[int, ...], *offsets: Floats | None
    ) -> Generator[None, None, Floats]:
        sessions, meter, (horizon, rows, _) = self._sessions, self.meter, actions.shape
        assert sessions.network is not None and len(depths) == horizon
        states = np.empty((horizon + 1, rows, z.shape[1]), np.float32)
        states[0], added = z, total_offsets(horizon, z.shape[1], *offsets)
        schedule, calls = _calls(sessions.kernel_costs, depths, rows)
        for first, last, exits, macs in calls:
            yield
            if check := interrupt.get():
                check()
            meter.macs += macs
            for depth, count in exits:
                meter.exits[depth] += count
            extra = _NOTHING if added is None else added
            network_kernel.roll_out(*sessions.network, states, actions, schedule, extra, first, last)
        return states

    def warm(self) -> None:
        """Also checks the kernel, which reads the stored network, against the graphs."""
        super().warm()
        rng, rows = np.random.default_rng(0), len(self.depths)
        z = rng.uniform(-0.3, 0.3, (rows, self.manifest.latent_size)).astype(np.float32)
        actions = rng.uniform(-1, 1, (rows, self.manifest.interface.input_size)).astype(np.float32)
        expected = super().step_each(z, actions, np.arange(rows))
        gap = np.abs(self.step_each(z, actions, np.arange(rows)) - expected).max()
        if gap > _AGREEMENT * max(1, np.abs(expected).max()):
            raise ValueError("its stored network and its graphs disagree")


class _Call(NamedTuple):
    """One call of the kernel: its steps, and its account."""

    first: int
    last: int
    exits: tuple[tuple[int, int], ...]
    macs: int


@lru_cache(maxsize=256)
def _calls(costs: KernelCosts, depths: tuple[int, ...], rows: int) -> tuple[NDArray[np.int64], list[_Call]]:
    by_depth = {depth: (macs, row_s) for depth, macs, row_s in costs}
    steps, calls = max(1, int(_CALL_S / ((1 + rows) * by_depth[max(depths)][1]))), []
    for first in range(0, len(depths), steps):
        taken = depths[first : first + steps]
        exits = tuple((depth, count * rows) for depth, count in Counter(taken).items())
        calls.append(_Call(first, first + len(taken), exits, rows * sum(by_depth[depth][0] for depth in taken)))
    return np.array(depths, np.int64), calls
