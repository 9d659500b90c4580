"""The graphs that an audit runs. Each exit graph holds its own copy of the weights, so none is kept loaded."""

from collections.abc import Mapping

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.world_model import exit_graph
from rhoplan.runtime.graph import Graph, RuntimeOptions


class Exits:
    """For one thread. It keeps only the latest exit, so ask for one depth after another."""

    def __init__(self, files: Mapping[str, bytes], options: RuntimeOptions) -> None:
        self._files, self._options = files, options
        self.encode = Graph(files, "encoder", options)
        self.encode_target = Graph(files, "target_encoder", options)
        self._exit: Graph | None = None

    def step(self, z: Floats, actions: Floats, depth: int) -> Floats:
        if self._exit is None or self._exit.name != exit_graph(depth):
            self._exit = Graph(self._files, exit_graph(depth), self._options)
        return self._exit(z, actions)
