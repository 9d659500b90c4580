"""Tasks that a plain search gets wrong while its replies look right."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from examples.drone_tasks import TASKS, Task, figures, fly

import rhoplan
from plants import drive, imported, linear_graph, unicycle
from rhoplan_client import RequestError
from rhoplan_client.envs import make_env

SEED = 4_000_000


def flight(drone, start, goal, seconds=5, **fields):
    return fly(drone, "drone", Task(start, goal, fields, seconds), SEED)


@pytest.mark.parametrize("horizon", [1, 6])
def test_a_short_horizon_still_controls(drone, horizon):
    point, eight = (replace(TASKS[name], seconds=4) for name in ("point", "eight"))
    flown = fly(drone, "drone", point, SEED, horizon=horizon)
    assert figures(point, flown)["final_error"] < 0.02 and len(flown.plans[-1].actions) == horizon
    assert figures(eight, fly(drone, "drone", eight, SEED, horizon=horizon))["rms_error"] < 0.01


def test_a_goal_on_a_model_with_a_value_is_within_its_horizon(cartpole):
    env, fields = make_env("dmc:cartpole-swingup"), {"goal": {"position": [0.8, None, None]}}
    controller, seen = cartpole.controller(seed=0, **fields), env.reset(SEED)
    for _ in range(60):
        action = controller.act(seen)
        for _ in range(controller.last_plan.action_repeat):
            seen = env.step(action).observation
    assert seen[0] == pytest.approx(0.8, abs=0.1)


def test_a_far_goal_does_not_swamp_the_other_columns(drone):
    states = flight(drone, (0, 2), (1000, 2), 12, constraints={"speed": "abs(vx) <= 1"}).states
    assert np.abs(states[:, 1] - 2).max() < 0.5 and states[-1, 0] > 10.5 and states[:, 3].max() < 1


def test_the_score_of_a_far_goal_is_still_the_stated_one(drone):
    plan = drone.plan([0, 2, 0, 0, 0, 0], goal={"x": 1000}, constraints={"speed": "vx <= 1"}, predict=True)
    unit = drone._catalog.world_model(None).bundle.manifest.goal_units[0]
    distance = np.square((plan.predicted_observations[:, 0] - 1000) / unit).sum()
    assert plan.predicted_return == pytest.approx(-distance - sum(plan.costs.values()), rel=1e-9)


def test_a_far_goal_is_not_pursued_slowly_for_want_of_data(tmp_path):
    """Without data a goal unit is 1, and this plant moves by thousands."""
    model = rhoplan.load(imported(tmp_path / "fast", linear_graph(tmp_path / "g.onnx", np.eye(2), [[100.0], [0]])))
    assert model.plan([0, 0], goal={"x": 3000}, smoothing=0, predict=True).predicted_observations[-1, 0] > 2990


def test_a_constraint_that_cannot_hold_does_not_make_the_robot_forget_its_goal(drone):
    flown = flight(drone, (0, 2), (3, 2), 6, constraints={"level": "1.995 <= z <= 2.005"})
    assert abs(flown.states[-1, 0] - 3) < 0.05 and np.abs(flown.states[:, 1] - 2).max() < 0.03
    assert not all(plan.feasible for plan in flown.plans)


def test_units_do_not_decide_which_constraint_gives_way(linear):
    def action(scale):
        limits = {"low": f"{scale} * u >= {scale}", "high": "u <= -1", "also": "u <= -1"}
        return linear.plan([0, 0], goal=[0, 0], constraints=limits, seed=0).action[0]

    assert [action(1e-4), action(1e4)] == pytest.approx([-1, -1], abs=0.01)


@pytest.mark.parametrize(
    "band",
    [
        "f - 0.02 <= u <= f + 0.02",
        "abs(u - f) <= 0.02",
        "max(u - f, f - u) <= 0.02",
        "(u - f)**2 - 0.0004 <= 0",
        "(u - f) * (u - f) <= 0.0004",
        "(u - f)**4 <= 1.6e-7",
        "hypot(u - f, 0.01) <= 0.025",
        "exp(50 * abs(u - f)) <= 2.7",
    ],
)
def test_a_band_is_kept_however_it_is_written(linear, band):
    moving = {"f": np.linspace(1, -1.5, 20) + 0.3 * (np.arange(20) % 2)}
    for seed in range(3):
        assert linear.plan([0, 0], goal=[1, 0], constraints={"band": band}, parameters=moving, seed=seed).feasible


def test_constraints_with_too_many_sides_to_list_are_still_kept(linear):
    limits = {str(k): f"abs(x) + abs(v) + abs(u) + abs(x - v) <= {1 + k}" for k in range(9)}
    plan = linear.plan([0, 0], goal=[5, 0], constraints=limits, seed=0)
    assert plan.feasible and plan.margins["0"] < 0.05


def test_a_norm_is_kept_from_rest(drone):
    limit = {"speed": "sqrt(vx**2 + vz**2) <= 1"}
    states = flight(drone, (0, 0), (3, 3), 7, constraints=limit).states
    assert np.hypot(states[:, 3], states[:, 4]).max() < 1.05 and np.hypot(*(states[-1, :2] - 3)) < 0.05


@pytest.mark.parametrize("fields", [{}, {"candidates": 20, "iterations": 1}], ids=str)
def test_a_unicycle_manoeuvres_sideways_and_says_where_it_gives_up(wheeled, fields):
    controller = wheeled.controller(goal={"x": 0, "y": 0.6, "yaw": 0}, seed=0, **fields)
    (_, y, _), _ = drive(controller, [0, 0, 0], 70)
    assert 0.35 < y < 0.55 and controller.last_plan.warnings == {"stuck": ["_smoothing"]}


def test_what_the_goal_leaves_free_comes_to_rest(wheeled):
    controller = wheeled.controller(goal={"x": 0, "y": 0.3}, seed=0)
    state, action = drive(controller, [0, 0, 0], 120)
    assert np.hypot(state[0], state[1] - 0.3) < 0.01 and np.abs(action).max() < 0.03
    assert not controller.last_plan.warnings


def test_a_goal_of_moving_on_is_not_braked(linear):
    controller, state = linear.controller(goal={"v": 3}, seed=0), np.zeros(2)
    for _ in range(80):
        state = np.array([0, 0.9 * state[1] + 0.4 * controller.act(state)[0]])
    assert state[1] == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"constraints": {"fence": "x <= 1", "floor": "z >= -5"}}, ["fence"]),
        ({"costs": {"spring": "(x - 1)**2"}}, ["spring"]),
    ],
    ids=str,
)
def test_a_robot_that_rests_short_says_what_holds_it(drone, fields, names):
    plans = flight(drone, (0, 2), (3, 2), **fields).plans
    assert "stuck" not in plans[0].warnings and plans[-1].warnings["stuck"] == names


def test_a_bound_can_hold_a_robot_short(linear):
    plan = linear.plan([0, 2], goal={"v": 5}, action_high=0.5, seed=0)
    assert plan.warnings == {"stuck": ["action_high"]}


def test_a_search_that_ends_too_soon_says_so(wheeled):
    task = {"costs": {"far": "exp(3 * hypot(x + 1, y - 1)) + (yaw - 3)**2"}, "task_weight": 0, "seed": 0}
    lost = wheeled.plan([0, 0, 0], warm_start=[[1, -1]] * 20, candidates=1, iterations=1, **task)
    assert lost.warnings == {"unconverged": []}
    assert not wheeled.plan([0, 0, 0], iterations=10, **task).warnings


def test_an_observation_that_breaks_a_constraint_is_named(drone):
    limits = {"floor": "z >= 2.1", "speed": "abs(vx) <= 1", "push": "throttle >= 0.1", "end": "final * x >= 1"}
    assert drone.plan([0, 2, 0, 0, 0, 0], goal={"z": 3}, constraints=limits).warnings["broken"] == ["floor"]


def test_a_fence_holds_at_any_coordinate(drone):
    near, far = (flight(drone, (x, 2), (x + 3, 2), constraints={"fence": f"x <= {x + 2}"}) for x in (0, 5e5))
    assert far.states[:, 0].max() - 5e5 < 2.02 and far.plans[-1].margins["fence"] < 0.05
    np.testing.assert_allclose(far.states[:, 0] - 5e5, near.states[:, 0], atol=0.02)
    assert np.median([plan.surprise for plan in far.plans[1:]]) < 2


def test_a_wild_column_is_not_cut_off_in_the_forecast(drone):
    plan = drone.plan([0, 2, 0, 1e6, 0, 0], goal={"z": 2}, constraints={"speed": "vx <= 5e5"})
    assert plan.feasible is False and plan.unfamiliar == ["vx"]


def test_an_import_moves_at_any_coordinate_if_it_is_invariant_and_is_refused_if_not(wheeled, tmp_path):
    start, goal = [0, 3_948_996, np.pi / 2], {"x": 0, "y": 3_948_999}
    with pytest.raises(RequestError, match="--invariant y"):
        wheeled.plan(start, goal=goal)
    state, _ = drive(rhoplan.load(unicycle(tmp_path / "far", invariant="x,y")).controller(goal=goal), start, 70)
    assert np.hypot(state[0], state[1] - goal["y"]) < 0.01


def test_a_large_column_that_is_constant_is_no_cause_to_refuse(tmp_path):
    model = rhoplan.load(imported(tmp_path / "set", linear_graph(tmp_path / "g.onnx", np.eye(2), [[0], [0.4]])))
    assert model.plan([1e6, 0], costs={"off": "(v - x / 1e6)**2"}, task_weight=0).action[0] > 1


@pytest.fixture(scope="module")
def turning():
    """Learned: `x` moves by 0.1 cos(`heading`), which turns by half of `rate`. Its reward is −x²."""
    return rhoplan.load(Path(__file__).parents[1] / "fixtures/world-model-v3-state")


@pytest.mark.parametrize("pending", [0, 20])
def test_a_learned_angle_goes_on_from_the_one_that_was_sent(turning, pending):
    spin = {"action_low": 1, "action_high": 1, "pending_actions": [[1]] * pending, "predict": True}
    plan = turning.plan([0, 6.5, 1], constraints={"cable": "heading <= 7"}, **spin)
    turned = 6.5 + 0.5 * np.arange(pending + 1, pending + 21)
    np.testing.assert_allclose(plan.predicted_observations[:, 1], turned, atol=0.5)
    assert plan.feasible is False


def test_so_a_limit_on_it_can_be_kept(turning):
    plan = turning.plan([0, 6, 0], goal={"rate": 1}, constraints={"cable": "heading <= 7"}, predict=True, seed=0)
    assert plan.feasible and 6.8 < plan.predicted_observations[:, 1].max() <= 7


@pytest.mark.parametrize("side", [-1, 1])
def test_a_learned_reward_still_sees_an_invariant_column(turning, side):
    plan = turning.plan([side, np.pi / 2, 0], predict=True, seed=0)
    assert abs(plan.predicted_observations[-1, 0]) < 0.3


def test_a_goal_s_column_counts_unless_its_weight_is_0_or_null(drone):
    def actions(goal, weights):
        return drone.plan([0, 2, 0, 0, 0, 0], goal=goal, goal_weights=weights, seed=0).actions

    np.testing.assert_array_equal(actions({"x": 1, "z": 3}, {"x": 2}), actions({"x": 1, "z": 3}, {"x": 2, "z": 1}))
    for ignored in (0, None):
        np.testing.assert_array_equal(actions({"x": 1, "z": 3}, {"x": 2, "z": ignored}), actions({"x": 1}, {"x": 2}))
