"""`min_hold` in closed loop, with a real planner: no run is cut short, whatever befalls the controller."""

from itertools import groupby, pairwise

import numpy as np
import pytest

import rhoplan
from plants import A, imported, linear_graph
from rhoplan_client import Controller, Unavailable

HOLD, LEVELS = 4, (-1, 0, 2)
B = np.array([[0.05, 0.0], [0.3, 0.05]])  # The second action is continuous, and weak.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("held")
    graph = linear_graph(folder / "g.onnx", b=B, inputs="float[rows, 2] s, float[rows, 2] u")
    return rhoplan.load(imported(folder / "m", graph, action="gear,trim", discrete="gear=-1:0:2", horizon=9))


class Patchy:
    """A planner that is out of reach in spells, some of them longer than a plan."""

    def __init__(self, model, rng):
        self._model, self._rng, self._left = model, rng, 0

    def plan(self, observation, model=None, **fields):
        self._left = self._left - 1 if self._left else self._rng.choice([0, 2, 5, 12], p=[0.85, 0.07, 0.05, 0.03])
        if self._left:
            raise Unavailable("out of reach")
        return self._model.plan(observation, **fields)


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_no_planned_or_replayed_run_is_shorter_than_min_hold(model, delay):
    switches, statuses = 0, set()
    for seed in range(4):
        rng, state = np.random.default_rng([seed, delay]), np.zeros(2)
        options = {"min_hold": {"gear": HOLD}, "fallback": [0, 0], "idle": [0, 0], "delay": delay, "seed": seed}
        controller, ran = Controller(Patchy(model, rng), **options), [([0, 0], "idle")] * delay
        once = {}
        for step in range(100):
            reading = state + (np.nan if rng.random() < 0.05 else 0)
            action = controller.act(reading, {"x": 3 * np.sin(step / 5 + seed)}, **once)
            ran.append((action, controller.status))
            once = {}
            if not delay and rng.random() < 0.04:  # A safety filter steps in.
                once["previous_action"] = [rng.choice(LEVELS), action[1]]
                ran[-1] = once["previous_action"], "given"
            state = A @ state + B @ ran[step][0]
        runs = [list(run) for _, run in groupby(ran, lambda each: each[0][0])]
        assert {run[0][0][0] for run in runs} <= set(LEVELS)
        for run, following in pairwise(runs):
            assert len(run) >= HOLD or following[0][1] in ("fallback", "given") or run[0][1] == "idle"
        switches, statuses = switches + len(runs), statuses | {run[0][1] for run in runs}
    assert switches > 40 and statuses >= {"planned", "replayed", "fallback"}
