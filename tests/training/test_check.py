"""The check before the robot moves, and the horizon that a build chooses. The plants' answers are known."""

import numpy as np
import pytest

import rhoplan
from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.store import write_bundle
from rhoplan.planning import qp
from rhoplan.runtime.state_model import CompiledStateModel
from rhoplan_training.checks.arrival import _with, checked, tuned
from rhoplan_training.config import make_config
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.episodes.logs.split import hold_out
from rhoplan_training.models.state.trainer import StateTrainer
from rhoplan_training.rounds.first import FirstRound, Source

SMALL = Planner(depth=2, candidates=28, iterations=1)
# Each is the matrices A and B, and what is observed of the state.
LAG = [[0.9]], [[0.2, 0.1]], [[1]]
WRONG_WAY = np.diag([0.97, 0.8]), [[0.03], [0.2]], [[1.6, -1], [0, 1]]
STORE = [[1, 0], [0.5, 0]], [[0.02], [1]], np.eye(2)  # A charge, and a voltage that rises with it.
CARTS = np.kron(np.eye(2), [[1, 0.1], [0, 0.9]]), np.kron(np.eye(2), [[0], [0.1]]), np.eye(4)


def built(folder, plant, choose=lambda seen, shake: shake, **search):
    (a, b, c), rng = map(np.array, plant), np.random.default_rng(0)
    states, actions = [np.zeros(len(a))], []
    for shake in np.repeat(rng.uniform(-1, 1, (100, b.shape[1])), rng.integers(2, 40, 100), axis=0):
        actions.append(choose(c @ states[-1], shake))
        states.append(a @ states[-1] + b @ actions[-1] + rng.normal(0, 1e-3, len(a)))
    names = ["u", "w"][: b.shape[1]]
    bounds = {"action_low": [-1] * len(names), "action_high": [1] * len(names), "action_names": names}
    interface = Interface(observation=[Entry(name=name) for name in "xvys"[: len(c)]], **bounds)
    dataset = Dataset(interface, *hold_out([Episode(np.array(states) @ c.T, np.array(actions))], 1))
    settings = {"twin": False, "fit": {"steps": 1}, "heads": {"steps": 1}, "search": search}
    config = make_config("compact", settings, {"calibrate": {"states": 2}}).for_state_model()
    return tuned(FirstRound(StateTrainer, Source("log", dataset), config, folder).bundle("m"), dataset.train, config)


def check_of(bundle):
    return checked(bundle, [SMALL], 4)[0]


def test_a_well_excited_plant_passes_with_its_true_gains(tmp_path):
    check = check_of(built(tmp_path, LAG))
    assert check.passed and check.arrived == check.trials
    assert [each.gain for each in check.responses] == pytest.approx([2, 1], rel=0.03)


@pytest.mark.parametrize(
    "choose",
    [lambda seen, shake: [shake[0], 0.3], lambda seen, shake: [shake[0], -0.4 * seen[0]]],
    ids=["held still", "feedback alone"],
)
def test_an_action_that_the_log_cannot_tell_is_named(tmp_path, choose):
    check = check_of(built(tmp_path, LAG, choose, horizon=20, smoothing=0.05))
    assert not check.passed and "cannot tell what 'w' does" in check.causes[0]
    assert [each.told for each in check.responses] == [True, False]


def test_a_plant_that_first_answers_the_wrong_way_gets_a_longer_horizon(tmp_path):
    bundle = built(tmp_path, WRONG_WAY, smoothing=0.05)
    assert bundle.manifest.search.horizon >= 50 and check_of(bundle).passed


def test_a_horizon_that_is_too_short_fails_and_a_better_one_is_named(tmp_path):
    check = check_of(built(tmp_path, WRONG_WAY, horizon=4, smoothing=0.05))
    assert not check.passed and "give --horizon" in check.causes[0]


def test_no_horizon_is_named_at_which_the_model_runs_away(tmp_path, monkeypatch):
    bundle, step = built(tmp_path, WRONG_WAY, horizon=4, smoothing=0.05), CompiledStateModel.step
    monkeypatch.setattr("rhoplan_training.checks.arrival._Flights.passes", lambda _, horizon, *rest: horizon > 20)
    assert "give --horizon 25" in check_of(bundle).causes[0]
    monkeypatch.setattr(CompiledStateModel, "warm", lambda _: None)
    monkeypatch.setattr(CompiledStateModel, "step", lambda *given, **named: 1.2 * step(*given, **named))
    assert "No longer horizon helps" in check_of(bundle).causes[-1]


def test_a_store_that_took_the_whole_log_to_fill_is_given_goals_that_it_can_reach(tmp_path):
    bundle = built(tmp_path, STORE, lambda _, shake: 0.4 + 0.6 * shake, horizon=20, smoothing=0.05)
    assert check_of(bundle).passed


def test_a_default_goal_that_cannot_be_reached_fails(tmp_path):
    bundle = built(tmp_path, LAG, horizon=20, smoothing=0.05)  # It can rest at 3 at the most.
    near, far = (check_of(_with(bundle, goal=(goal,))) for goal in (1.0, 30.0))
    assert near.passed and not far.passed


def test_a_spare_joint_comes_inside_its_data_unless_it_is_steered(tmp_path, monkeypatch):
    def within_stops(seen, shake):
        return np.clip(shake - 0.5 * seen[::2] - seen[1::2], -1, 1)

    write_bundle(tmp_path / "m", bundle := built(tmp_path / "run", CARTS, within_stops, horizon=20, smoothing=0.05))
    model, edge = rhoplan.load(tmp_path / "m"), bundle.manifest.extent.high[2]
    spare, steered = (
        model.plan([0, 0, edge, 0], goal=goal, predict=True, seed=0).predicted_observations[-1, 2]
        for goal in ({"x": 0}, {"x": 0, "y": edge})
    )
    assert spare < 0.93 * edge and steered == pytest.approx(edge, rel=0.01)

    sizes, solved = [], qp._solved
    monkeypatch.setattr(
        qp, "_solved", lambda *program: (sizes.append(np.count_nonzero(program[4])), solved(*program))[1]
    )
    far = model.plan([0, 0, edge, 0], goal={"x": 0}, horizon=200, predict=True, seed=0)
    assert far.predicted_observations[100:, 2].max() < 0.93 * edge and 0 < max(sizes) < 100
