"""A predictor that can stop early, and the router that says where."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Dynamics

_MAX_ROWS = 256  # In one run of a graph whose buffers are pooled. More would not run any faster.


class EarlyExit(Dynamics):
    """Dynamics with a step graph, in which each row can take an exit of its own."""

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        if len(z) <= _MAX_ROWS and self._sessions.exit_names[depth] in self._sessions.graphs:
            return self._run_exit(z, actions, depth)
        return self._step(z, actions, [len(z) if each == depth else 0 for each in self.depths])

    def step_each(self, z: Floats, actions: Floats, exits: NDArray[np.integer]) -> Floats:
        """Advance each row through its own exit, given as an index into `depths`."""
        deepest_first = np.argsort(-exits, kind="stable")
        leaving = np.bincount(exits, minlength=len(self.depths)).tolist()
        result = np.empty_like(z)
        result[deepest_first] = self._step(z.take(deepest_first, 0), actions.take(deepest_first, 0), leaving)
        return result

    def difficulty(self, z: Floats, actions: Floats) -> Floats:
        """From 0 to 1 for each shallow exit: how large the router expects its error to be."""
        return self._run("router", self._placed(z), actions)

    def warm(self) -> None:
        super().warm()
        rows = len(self.depths)
        z = np.zeros((rows, self.manifest.latent_size), np.float32)
        actions = np.zeros((rows, self.manifest.interface.input_size), np.float32)
        self.step_each(z, actions, np.arange(rows))
        self.difficulty(z, actions)

    def _step(self, z: Floats, actions: Floats, leaving: Sequence[int]) -> Floats:
        if len(z) > _MAX_ROWS:
            exits = np.repeat(np.arange(len(leaving)), leaving)[::-1]
            parts = [slice(start, start + _MAX_ROWS) for start in range(0, len(z), _MAX_ROWS)]
            return np.concatenate([self.step_each(z[part], actions[part], exits[part]) for part in parts])
        splits, staying = [], len(z)
        for depth, rows in zip(self.depths, leaving, strict=True):
            staying -= rows
            splits += [staying, rows]
            if rows:
                self.meter.exits[depth] += rows
                self.meter.macs += rows * self.manifest.macs[self._sessions.exit_names[depth]]
        return self._sessions.graphs["step"](z, actions, np.array(splits[:-2], dtype=np.int64))
