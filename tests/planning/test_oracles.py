"""Plans against answers that are known by other means."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import rhoplan
from plants import A, B, imported, linear_graph, simulate, write_graph
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.planning import samples
from rhoplan.planning.cem import correlated_noise
from rhoplan.planning.fidelity import exits_under
from rhoplan.planning.limits import ActionLimits

START, EFFORT = [1.2, -0.4], 0.3
QUADRATIC = {"costs": {"state": "x**2 + v**2", "effort": f"{EFFORT} * u**2"}, "seed": 0, "task_weight": 0}


def cost(actions):
    actions = np.reshape(actions, (-1, 1))
    return np.square(simulate(START, actions)).sum() + EFFORT * np.square(actions).sum()


def riccati(horizon):
    to_go, gains = np.eye(2), []
    for _ in range(horizon):
        gains.append(np.linalg.solve(EFFORT + B.T @ to_go @ B, B.T @ to_go @ A))
        to_go = np.eye(2) + A.T @ to_go @ (A - B @ gains[-1])
    state, actions = np.array(START), []
    for gain in reversed(gains):
        actions.append(-gain @ state)
        state = A @ state + B @ actions[-1]
    return np.array(actions)


@pytest.mark.parametrize("horizon", [1, 4, 20])
def test_a_quadratic_cost_reaches_the_riccati_optimum(linear, horizon):
    plan, optimum = linear.plan(START, horizon=horizon, **QUADRATIC), riccati(horizon)
    np.testing.assert_allclose(plan.actions, optimum, atol=2e-3)
    assert plan.predicted_return == pytest.approx(-cost(optimum), rel=1e-5)


@pytest.mark.parametrize("fields", [{}, {"depth": 1, "preset": "paper"}], ids=str)
def test_so_does_one_that_is_not_written_as_squares(linear, fields):
    costs = {"all": f"x*x + v*v + {EFFORT}*u*u"}
    plan = linear.plan(START, horizon=6, iterations=20, **QUADRATIC | fields | {"costs": costs})
    assert cost(plan.actions) == pytest.approx(cost(riccati(6)), rel=1e-3)


def quadratic_program(horizon, low=-2, slowest=-np.inf, change=np.inf):
    free = simulate(START, np.zeros((horizon, 1)))[:, 1]
    forced = np.array([simulate([0, 0], pulse[:, None])[:, 1] for pulse in np.eye(horizon)]).T
    steps = np.eye(horizon) - np.eye(horizon, k=-1)
    limits = [LinearConstraint(forced, slowest - free, 99), LinearConstraint(steps, -min(change, 99), min(change, 99))]
    found = minimize(
        cost, np.zeros(horizon), bounds=[(low, 2)] * horizon, constraints=limits, method="SLSQP", tol=1e-12
    )
    assert found.fun > 1.01 * cost(riccati(horizon)), "the limit must bind"
    return found.x[:, None]


@pytest.mark.parametrize(
    ("fields", "program"),
    [
        ({"action_low": -0.2}, {"low": -0.2}),
        ({"constraints": {"push": "u >= -0.2"}}, {"low": -0.2}),
        ({"constraints": {"speed": "-0.5 <= v <= 0.5"}}, {"slowest": -0.5}),
        ({"constraints": {"speed": "abs(v) <= 0.5"}}, {"slowest": -0.5}),
        ({"max_action_change": 0.1, "previous_action": [0]}, {"change": 0.1}),
    ],
    ids=str,
)
def test_a_limit_that_binds_is_met_as_a_quadratic_program_meets_it(linear, fields, program):
    plan, optimum = linear.plan(START, horizon=12, **QUADRATIC, **fields), quadratic_program(12, **program)
    assert plan.raw["feasible"]
    assert cost(plan.actions) == pytest.approx(cost(optimum), rel=1e-3)
    np.testing.assert_allclose(plan.actions[:4], optimum[:4], atol=0.02)


def test_the_reply_s_figures_follow_from_its_predicted_observations(linear):
    reference, wall = [[0.5, None], [0.2, 0.1], {"x": 0.0}], [1.5, 1.4, 1.3]
    reply = linear.plan(
        START,
        horizon=6,
        reference=reference,
        goal_weights=[2, 3],
        task_weight=1.5,
        smoothing=0.2,
        costs={"jerk": "0.1 * change[0]**2", "end": "final * abs(observation[1])"},
        constraints={"wall": "x <= wall", "band": "-0.8 < v < 0.7"},
        parameters={"wall": wall},
        pending_actions=[[0.3]],
        previous_action=[-1],
        predict=True,
    ).raw
    actions, (x, v) = np.array(reply["actions"]), np.transpose(reply["predicted_observations"])
    np.testing.assert_allclose(reply["predicted_observations"], simulate(START, [[0.3], *actions])[1:], atol=1e-5)
    changes = np.diff([0.3, *actions[:, 0]])
    costs = {"_smoothing": 1.5 * 0.2 * np.square(changes / 2).sum(), "jerk": 0.1 * changes @ changes, "end": abs(v[-1])}
    tracking = 2 * np.square(x - [0.5, 0.2, 0, 0, 0, 0]).sum() + 3 * (v[1] - 0.1) ** 2
    assert reply["costs"] == pytest.approx(costs)
    assert reply["predicted_return"] == pytest.approx(-1.5 * tracking - sum(costs.values()))
    margins = {"wall": min([*wall, 1.3, 1.3, 1.3] - x), "band": min(v.min() + 0.8, 0.7 - v.max())}
    assert reply["margins"] == pytest.approx(margins)
    assert (reply["source"], reply["feasible"]) == ("search", True)


@pytest.mark.parametrize("preset", ["full", "auto", "paper"])
def test_discounting_and_the_terminal_value_match_a_hand_computation(cartpole, preset):
    observation = np.array([0.1, 0.6, 0.8, 0.0, 1.0])
    plan = cartpole.plan(observation, preset=preset, seed=0)
    engine = cartpole._catalog.world_model(None)
    model, discount = engine.dynamics(), engine.bundle.manifest.search.discount
    z, expected = model.encode(observation[None], np.empty((0, 1), np.float32)), 0.0
    for index, action in enumerate(plan.actions.astype(np.float32)[:, None]):
        after = model.step(z, action, plan.settings.depth)
        z, expected = after, expected + discount**index * model.reward(z, action, after)[0]
    if preset != "paper":
        expected += discount**3 * model.value(z)[0]
    assert plan.predicted_return == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("depth", [12, "cascade"])
def test_no_plan_scores_under_its_own_start(cartpole, depth):
    engine = cartpole._catalog.world_model(None)
    for seed, observation in enumerate(engine.heldout[-1].observations[::12]):
        start = cartpole.plan(observation, preset="full", iterations=8, seed=seed)
        again = cartpole.plan(observation, preset="full", depth=depth, warm_start=start.actions, seed=seed + 1)
        assert again.predicted_return >= start.predicted_return - 1e-4


def test_constraints_that_cannot_hold_give_the_least_violation_within_every_limit(linear):
    limits = {"action_low": -0.5, "max_action_change": 0.2, "previous_action": [0]}
    reply = linear.plan(START, goal=[5, 0], constraints={"far": "x <= -100"}, horizon=5, seed=0, **limits).raw
    assert reply["feasible"] is False and reply["margins"]["far"] < -100
    np.testing.assert_allclose(reply["actions"], [[-0.2], [-0.4], [-0.5], [-0.5], [-0.5]], atol=1e-3)


@pytest.mark.parametrize("poison", ["sqrt(0.1 - u)", "0 * log(0.1 - u)", "-exp(1e6 * max(u - 0.1, 0)**0.01)"])
def test_a_value_that_is_not_finite_ranks_last(linear, poison):
    plan = linear.plan([0, 0], goal=[9, None], costs={"poison": poison}, horizon=4, seed=0)
    assert plan.action[0] > 0.05 and plan.actions.max() <= 0.1 + 1e-6


def test_an_angle_s_goal_is_reached_the_short_way_round(tmp_path):
    graph = linear_graph(tmp_path / "wheel.onnx", np.eye(2), [[0.1], [0.0]])
    plan = rhoplan.load(imported(tmp_path / "wheel", graph, angle="x")).plan([3, 0], goal={"x": -3}, seed=0)
    assert 3 + 0.1 * plan.actions.sum() == pytest.approx(2 * np.pi - 3, abs=0.05)


@pytest.fixture(scope="module")
def two_levels(tmp_path_factory):
    """The cheap graph misses a steady force."""
    folder = tmp_path_factory.mktemp("levels")
    graphs = linear_graph(folder / "cheap.onnx", offset=(0.0, 0.1)), linear_graph(folder / "true.onnx")
    return rhoplan.load(imported(folder / "levels", *graphs))


@pytest.mark.parametrize(("depth", "exact"), [(1, False), (2, True), ("corrected", True)])
def test_correction_gives_the_cheap_level_the_true_one_s_optimum(two_levels, depth, exact):
    plan = two_levels.plan(START, horizon=8, depth=depth, **QUADRATIC)
    assert np.allclose(plan.actions, riccati(8), atol=2e-3) == exact


def test_a_tapered_rollout_is_true_for_its_first_steps_only(two_levels):
    plan = two_levels.plan(START, horizon=8, depth="tapered", deep_steps=3, predict=True, **QUADRATIC)
    errors = np.abs(plan.predicted_observations - simulate(START, plan.actions)).max(axis=1)
    assert errors[:3].max() < 1e-5 and errors[3] == pytest.approx(0.1, rel=1e-3)


def test_a_cascade_s_plan_is_scored_by_the_deepest_level(two_levels):
    plan = two_levels.plan(START, horizon=8, depth="cascade", iterations=10, **QUADRATIC)
    assert plan.predicted_return == pytest.approx(-cost(plan.actions), rel=1e-5)
    assert cost(plan.actions) < 1.1 * cost(riccati(8))


def test_an_imported_prior_starts_the_search_and_answers_when_it_is_late(tmp_path):
    prior = write_graph(
        tmp_path / "p.onnx", "u = MatMul(s, k)", "float[rows, 2] s", "float[rows, 1] u", k=[[-1.0], [-1.5]]
    )
    model = rhoplan.load(imported(tmp_path / "guided", linear_graph(tmp_path / "plant.onnx"), prior=prior))
    assert model.plan(START, preset="policy").action == pytest.approx([-0.6])
    late = model.plan(START, goal=[0, 0], warm_start=[[2]], deadline_ms=1e-6)
    assert late.raw["source"] == "prior" and late.action == pytest.approx([-0.6])
    assert cost(model.plan(START, candidates=2, iterations=1, **QUADRATIC).actions) < 1.2 * cost(riccati(20))


def test_an_anchor_is_a_charge_on_the_distance_from_the_prior_s_plan():
    quadruped = rhoplan.load("quadruped-walk")
    engine = quadruped._catalog.world_model(None)
    fields = {"observation": engine.info().example_observation, "preset": "full", "seed": 0}
    prior = engine.plan(PlanRequest(**fields, candidates=1, iterations=1))
    pushed = engine.plan(PlanRequest(**fields, costs={"push": "-100 * action[0]"}))
    strayed = np.square(
        np.subtract(*map(engine.bundle.manifest.interface.unit_actions, map(np.array, (pushed.actions, prior.actions))))
    )
    anchor = engine.bundle.manifest.search.anchor
    assert pushed.costs["_anchor"] == pytest.approx(anchor * strayed.mean(axis=1).sum(), rel=1e-4) != 0


def test_noise_has_unit_variance_and_the_asked_correlation():
    noise = correlated_noise(np.random.default_rng(0), (5, 20_000, 1), 0.7)[..., 0]
    np.testing.assert_allclose(noise.std(axis=1), 1, atol=0.02)
    np.testing.assert_allclose(np.diag(np.corrcoef(noise), 1), 0.7, atol=0.02)


def test_a_row_takes_the_shallowest_exit_under_the_threshold():
    difficulty = np.array([[0.1, 0.0], [0.9, 0.2], [1.0, 1.0]], np.float32)
    assert exits_under(difficulty, 0.5).tolist() == [0, 1, 2]
    assert exits_under(difficulty, 0.0).tolist() == [2, 2, 2]
    assert exits_under(difficulty, 1.0).tolist() == [0, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_a_cold_search_tries_holding_an_action_in_every_part_of_the_bounds(seed):
    low, high = np.array([[-1, 0], [0.5, 1]], np.float64)
    held = samples.held(20, 24, ActionLimits(low, high), np.random.default_rng(seed))[0]
    counts = np.histogramdd(held, bins=3, range=np.array([low, high]).T)[0]
    assert counts.min() >= 1 and counts.sum() == len(held)
