"""A world model's graphs, with one verb for each learned function."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest, exit_graph
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan.runtime.meter import Meter

_MAX_ROWS = 256  # In one run of the step graph, whose buffers are pooled. More would not run any faster.


class Sessions:
    """The graphs that planning needs. One set serves every request, from any thread."""

    def __init__(self, bundle: Bundle[WorldModelManifest], options: RuntimeOptions) -> None:
        self.manifest = bundle.manifest
        names = ["encoder", "step", "decoder", "router", *self.manifest.heads]
        self.exit_macs = {depth: self.manifest.macs[exit_graph(depth)] for depth in self.manifest.depths}
        self.graphs = {name: Graph(bundle.files, name, options, pooled=name == "step") for name in names}


class WorldModel:
    """One request's view of the sessions. Arrays are (rows, size), and actions have their bounds at ±1."""

    def __init__(self, sessions: Sessions) -> None:
        self.meter = Meter()
        self.depths, self.heads = sessions.manifest.depths, sessions.manifest.heads
        self._graphs, self._macs = sessions.graphs, sessions.manifest.macs
        self._manifest, self._exit_macs = sessions.manifest, sessions.exit_macs

    def warm(self) -> None:
        """Run every graph once: the first run is slow, and is where a wrong shape shows."""
        rows = len(self.depths)
        z = self.encode(np.zeros((rows, len(self._manifest.normalisation.mean)), np.float32))
        actions = np.zeros((rows, self._manifest.interface.action_size), np.float32)
        self.step_each(z, actions, np.arange(rows))
        self.difficulty(z, actions)
        for name in ("decoder", *self.heads):
            self._run(name, *((z, actions, z) if name == "reward" else (z,)))

    def encode(self, features: Floats) -> Floats:
        return self._run("encoder", features)

    def decode(self, z: Floats) -> Floats:
        """The newest frame, standardised."""
        return self._run("decoder", z)

    def reward(self, z: Floats, actions: Floats, next_z: Floats) -> Floats:
        return self._run("reward", z, actions, next_z)[:, 0]

    def value(self, z: Floats) -> Floats:
        return self._run("value", z)[:, 0]

    def prior(self, z: Floats) -> Floats:
        return self._run("prior", z)

    def termination(self, z: Floats) -> Floats:
        """The probability that the episode has ended in this state."""
        return self._run("termination", z)[:, 0]

    def difficulty(self, z: Floats, actions: Floats) -> Floats:
        """From 0 to 1 for each shallow exit: how large the router expects its error to be."""
        return self._run("router", z, actions)

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        """Advance every row through the same exit."""
        return self._step(z, actions, [len(z) if each == depth else 0 for each in self.depths])

    def step_each(self, z: Floats, actions: Floats, exits: NDArray[np.integer]) -> Floats:
        """Advance each row through its own exit, given as an index into `depths`."""
        deepest_first = np.argsort(-exits, kind="stable")
        leaving = np.bincount(exits, minlength=len(self.depths)).tolist()
        result = np.empty_like(z)
        result[deepest_first] = self._step(z.take(deepest_first, 0), actions.take(deepest_first, 0), leaving)
        return result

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
                self.meter.macs += rows * self._exit_macs[depth]
        return self._graphs["step"](z, actions, np.array(splits[:-2], dtype=np.int64))

    def _run(self, name: str, *inputs: Floats) -> Floats:
        self.meter.macs += len(inputs[0]) * self._macs[name]
        return self._graphs[name](*inputs)
