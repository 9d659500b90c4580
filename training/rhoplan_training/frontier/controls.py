"""Two routers to hold the learned one against: a random one, and an oracle."""

from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import NDArray

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan.runtime.world_model import Sessions, WorldModel
from rhoplan_training.calibration.trials import Arm, Outcome, Trials, Venue
from rhoplan_training.support import seeds

_MATCHING_PLANS = 24


class RandomRouter(WorldModel):
    """Draws each row's exit at random, from the learned router's overall mix."""

    def __init__(self, sessions: Sessions, rng: np.random.Generator, shares: Mapping[int, float]) -> None:
        super().__init__(sessions)
        self._rng, self._shares = rng, [shares.get(depth, 0.0) for depth in self.depths]

    def step_each(self, z: Floats, actions: Floats, exits: NDArray[np.integer]) -> Floats:
        return super().step_each(z, actions, self._rng.choice(len(self.depths), len(z), p=self._shares))


class Oracle(WorldModel):
    """Runs every exit, and is charged only for the shallowest whose true error is within `tolerance`.

    The error is the one that the router learns to predict: the distance from the deepest exit's result.
    """

    def __init__(self, sessions: Sessions, every_exit: Graph, tolerance: float) -> None:
        super().__init__(sessions)
        self._every_exit, self._tolerance = every_exit, tolerance
        self.errors: list[Floats] = []

    def step_each(self, z: Floats, actions: Floats, exits: NDArray[np.integer]) -> Floats:
        count = len(self.depths)
        outcome = results = z + self._every_exit(z, actions).reshape(count, len(z), -1)[::-1]
        if "value" in self.heads:
            flat = results.reshape(count * len(z), -1)
            score = self.reward(np.tile(z, (count, 1)), np.tile(actions, (count, 1)), flat) + self.value(flat)
            outcome = score.reshape(count, len(z), 1)
        self.errors.append(np.square(outcome - outcome[-1]).mean(axis=-1))
        chosen = (self.errors[-1] <= self._tolerance).argmax(axis=0)
        self.meter.exits.update(self.depths[index] for index in chosen)
        return results[chosen, np.arange(len(z))]


def every_exit_graph(files: Mapping[str, bytes]) -> Graph:
    """The step graph without its splits: each exit's change in z for every row, deepest exit first."""
    model = onnx.load_model_from_string(files["step.onnx"])
    graph = model.graph
    nodes: list[onnx.NodeProto] = []
    for node in graph.node[1:-2]:  # Not the node that reads `splits`, nor those that add z to make the output.
        copies = [onnx.helper.make_node("Identity", node.input[:1], [name]) for name in node.output]
        nodes += copies if node.op_type == "Split" else [node]
    output = onnx.helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph.CopyFrom(onnx.helper.make_graph(nodes, "every_exit", graph.input[:2], [output], graph.initializer))
    return Graph({**files, "every_exit.onnx": model.SerializeToString()}, "every_exit", RuntimeOptions())


class RandomTrials(Trials):
    def __init__(self, venue: Venue, shares: Mapping[int, float]) -> None:
        super().__init__(venue)
        self._shares = shares

    def run(self, arm: Arm, seed: int) -> Outcome:
        rng = np.random.default_rng(seed)
        self.engine.view = lambda sessions: RandomRouter(sessions, rng, self._shares)
        return super().run(arm, seed)


class OracleTrials(Trials):
    def __init__(self, venue: Venue, shares: Mapping[int, float]) -> None:
        super().__init__(venue)
        self._every_exit = every_exit_graph(venue.bundle.files)
        tolerance = self._tolerance(sum(depth * share for depth, share in shares.items()))
        self.engine.view = lambda sessions: Oracle(sessions, self._every_exit, tolerance)

    def _tolerance(self, mean_depth: float) -> float:
        """The error at which the oracle spends `mean_depth` blocks a call, on held-out states."""
        oracle = Oracle(self.engine.sessions, self._every_exit, 0.0)
        self.engine.view = lambda _: oracle
        for seed in range(seeds.CHOOSING, seeds.CHOOSING + _MATCHING_PLANS):
            self.engine.plan(self.heldout_request(Planner(depth="routed"), seed))
        errors, depths = np.concatenate(oracle.errors, axis=1), np.array(oracle.depths)
        options = np.quantile(errors[:-1], np.linspace(0, 1, 400))
        return float(min(options, key=lambda each: abs(depths[(errors <= each).argmax(axis=0)].mean() - mean_depth)))
