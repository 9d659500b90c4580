"""Two routers to hold the learned one against: a random one, and an oracle."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Floats
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan.runtime.latent_model import LatentModel
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.checks.calibration.trials import LIMITS, OWN_TASK, Arm, Course, Outcome, Trials, Venue
from rhoplan_training.support import seeds

_MATCHING_PLANS = 24


class RandomRouter(LatentModel):
    """Draws each row's exit at random, from the learned router's overall mix."""

    def __init__(self, sessions: Sessions, rng: np.random.Generator, shares: Mapping[int, float]) -> None:
        super().__init__(sessions)
        self._rng, self._shares = rng, [shares.get(depth, 0.0) for depth in self.depths]

    def step_each(self, z: Floats, actions: Floats, exits: NDArray[np.integer]) -> Floats:
        return super().step_each(z, actions, self._rng.choice(len(self.depths), len(z), p=self._shares))


class Oracle(LatentModel):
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
        for index in chosen:
            self.meter.exits[self.depths[index]] += 1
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


class _Controlled(WorldModelEngine):
    """An engine whose dynamics route by a control."""

    def __init__(self, venue: Venue, control: Callable[[Sessions], LatentModel]) -> None:
        self._control = control
        super().__init__(venue.bundle, RuntimeOptions(), LIMITS)

    def dynamics(self) -> LatentModel:
        return self._control(self.sessions)


class RandomTrials(Trials):
    def __init__(self, venue: Venue, shares: Mapping[int, float]) -> None:
        self._rng = np.random.default_rng(0)
        super().__init__(venue, _Controlled(venue, lambda sessions: RandomRouter(sessions, self._rng, shares)))

    def run(self, arm: Arm, seed: int, course: Course = OWN_TASK) -> Outcome:
        self._rng = np.random.default_rng(seed)
        return super().run(arm, seed, course)


class OracleTrials(Trials):
    def __init__(self, venue: Venue, shares: Mapping[int, float]) -> None:
        every_exit = every_exit_graph(venue.bundle.files)
        tolerance = self._tolerance(venue, every_exit, sum(depth * share for depth, share in shares.items()))
        super().__init__(venue, _Controlled(venue, lambda sessions: Oracle(sessions, every_exit, tolerance)))

    @staticmethod
    def _tolerance(venue: Venue, every_exit: Graph, mean_depth: float) -> float:
        """The error at which the oracle spends `mean_depth` blocks a call, on held-out states."""
        oracle = Oracle(Sessions(venue.bundle, RuntimeOptions()), every_exit, 0.0)
        trials = Trials(venue, _Controlled(venue, lambda _: oracle))
        oracle.errors.clear()  # Those of warming up.
        for seed in range(seeds.CHOOSING, seeds.CHOOSING + _MATCHING_PLANS):
            trials.engine.plan(trials.heldout_request(Planner(depth="routed"), seed))
        errors, depths = np.concatenate(oracle.errors, axis=1), np.array(oracle.depths)
        options = np.quantile(errors[:-1], np.linspace(0, 1, 400))
        return float(min(options, key=lambda each: abs(depths[(errors <= each).argmax(axis=0)].mean() - mean_depth)))
