import shutil
from pathlib import Path

import numpy as np
import pytest

from commands import refusal, train
from rhoplan.bundle.calibration import Planner, Row
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.latent_model import LatentModel
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.checks.calibration.trials import Venue
from rhoplan_training.research.frontier.controls import Oracle, OracleTrials, RandomTrials, every_exit_graph
from rhoplan_training.research.frontier.draw import savings
from rhoplan_training.research.frontier.measure import Point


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


def test_the_command_measures_every_planner_on_the_same_seeds_and_times_it(tmp_path, monkeypatch):
    monkeypatch.setattr("rhoplan_training.research.frontier.measure._TIMED_PLANS", 2)
    options = ["cartpole-swingup", "--docs", tmp_path, "--episodes", 2, "--decisions", 3, "--workers", 1, "--json"]
    points = train("frontier", *options, "--search", "32 x 1")["points"]
    rows = {(point["family"], point["row"]["label"]): point["row"] for point in points}
    assert rows["deepest exit", "depth 12, 128 × 3"]["kept"] in (1, None)
    assert rows["corrected", "corrected from 2, 32 × 1"]["exit_shares"].keys() == {"2", "12"}
    assert {len(point["returns"]) for point in points} == {2}
    untimed = {family for (family, _), row in rows.items() if not row["plan_ms"]}
    assert untimed == {"baseline", "random router", "oracle"}
    again = train("frontier", *options, "--retime")["points"]
    assert [point["returns"] for point in again] == [point["returns"] for point in points]
    written = {path.name for path in tmp_path.glob("*/*")}
    assert written == {"frontier-cartpole-swingup.json", "frontier-cartpole-swingup.png"}


def test_a_released_result_is_still_drawn(tmp_path):
    (tmp_path / "results").mkdir()
    stored = Path(__file__).parents[1] / "fixtures/frontier-v1.json"
    shutil.copy(stored, tmp_path / "results/frontier-cartpole-swingup.json")
    printed = train("frontier", "cartpole-swingup", "--docs", tmp_path, "--redraw")
    assert "| auto | depth 2, 16 × 1 | 865.4 ± 0.4 | 1.000 |  | 100 | 96% | 3% |" in printed
    assert (tmp_path / "figures/frontier-cartpole-swingup.png").stat().st_size


@pytest.mark.parametrize(
    ("option", "cause"),
    [(["--search", "32"], "candidates and iterations"), (["--search", "0x3"], "0x3"), (["--redraw"], "frontier-cart")],
)
def test_bad_options_are_refused(tmp_path, option, cause):
    assert cause in refusal("rhoplan-train", "frontier", "cartpole-swingup", "--docs", tmp_path, *option)
