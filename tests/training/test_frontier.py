import numpy as np
import pytest

from rhoplan.bundle.calibration import Planner, Row
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.latent_model import LatentModel
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.calibration.command import read_world_model
from rhoplan_training.calibration.trials import Venue
from rhoplan_training.frontier.controls import Oracle, OracleTrials, RandomTrials, every_exit_graph
from rhoplan_training.frontier.draw import savings
from rhoplan_training.frontier.measure import Point


@pytest.mark.parametrize(("tolerance", "depth"), [(0.0, 12), (np.inf, 2)])
def test_the_oracle_gives_and_is_charged_for_the_exit_it_picks(tolerance, depth):
    bundle = read_world_model("walker-walk")
    sessions, rng = Sessions(bundle, RuntimeOptions()), np.random.default_rng(0)
    z, actions = rng.normal(size=(5, 64)).astype(np.float32), np.zeros((5, 6), np.float32)
    oracle = Oracle(sessions, every_exit_graph(bundle.files), tolerance)
    np.testing.assert_allclose(
        oracle.step_each(z, actions, None), LatentModel(sessions).step(z, actions, depth), atol=1e-4
    )
    assert oracle.meter.exits == {depth: 5}


@pytest.mark.parametrize("trials", [RandomTrials, OracleTrials])
def test_a_control_spends_about_the_routers_depth(trials):
    control = trials(Venue(read_world_model("cartpole-swingup"), None, 2), {2: 0.5, 6: 0.5})
    outcomes = [control.run(Planner(depth="routed", threshold=0.0), seed) for seed in range(10)]
    blocks = sum(depth * calls for outcome in outcomes for depth, calls in outcome.exits.items())
    assert blocks / sum(sum(outcome.exits.values()) for outcome in outcomes) == pytest.approx(4, abs=1)


def test_a_saving_splits_into_search_and_depth():
    def point(planner, blocks):
        figures = {"trials": 2, "mean_return": 0, "kept": None, "kept_at_least": None, "plan_ms": 0, "exit_shares": {}}
        return Point(family="", row=Row(label="", planner=planner, blocks=blocks, **figures), returns=(0, 0))

    halved_and_a_third = point(Planner(depth=4, candidates=64), 200)
    assert savings(halved_and_a_third, point(Planner(depth=12), 1200)) == pytest.approx((1 / 2, 1 / 3))
