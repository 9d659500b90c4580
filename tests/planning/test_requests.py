import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan_client import RequestError

HANGING, UPRIGHT = [0.0, -1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0, 0.0]
SMALL = {"preset": "full", "depth": 2, "candidates": 16, "iterations": 2}
LATE = {"preset": "full", "deadline_ms": 1e-6}


def test_a_seed_fixes_the_plan_and_a_drawn_one_is_reported(cartpole):
    first = cartpole.plan(UPRIGHT, **SMALL)
    np.testing.assert_array_equal(cartpole.plan(UPRIGHT, seed=first.seed, **SMALL).actions, first.actions)
    assert not np.array_equal(cartpole.plan(UPRIGHT, seed=first.seed + 1, **SMALL).actions, first.actions)


@given(st.permutations(["orientations", "height", "velocity"]))
def test_keys_may_come_in_any_order(walker, order):
    flat = np.linspace(-1, 1, 24)
    parts = {"orientations": flat[:14], "height": flat[14], "velocity": flat[15:]}
    keyed = walker.plan({key: parts[key] for key in order}, preset="policy")
    np.testing.assert_array_equal(keyed.action, walker.plan(flat, preset="policy").action)


@pytest.mark.parametrize("fields", [{}, LATE, {"constraints": {"track": "position[0] < 1"}, "predict": True}], ids=str)
def test_a_reply_in_process_is_the_server_s(cartpole, fields):
    raw = cartpole.plan(HANGING, history=[HANGING], past_actions=[[0]], adapt=True, **fields).raw
    assert raw == json.loads(PlanReply.model_validate(raw).model_dump_json())


def test_presets(cartpole):
    paper, policy = cartpole.plan(HANGING, preset="paper"), cartpole.plan(HANGING, preset="policy")
    assert paper.compute.exits == {12: (256 * 2 + 1) * 10} and len(paper.actions) == 10
    assert (policy.compute.blocks, policy.predicted_return, len(policy.actions)) == (0, None, 1)
    assert policy.stopped == paper.stopped == "done"


def test_calibrated_is_said_only_of_what_calibration_measured(cartpole):
    assert cartpole.plan(HANGING).settings.calibrated
    assert not cartpole.plan(HANGING, horizon=2).settings.calibrated
    assert cartpole.plan(HANGING, action_low=-1, action_high=[5], smoothing=0, predict=True).settings.calibrated
    assert not cartpole.plan([0, -1, 0, 500, 0]).settings.calibrated


@pytest.mark.parametrize(
    "fields",
    [
        {"goal": UPRIGHT},
        {"reference": [UPRIGHT]},
        {"costs": {"effort": "action[0]**2"}},
        {"constraints": {"track": "position[0] < 1"}},
        {"task_weight": 2},
        {"smoothing": 0.1},
        {"caution": 0.1},
        {"action_low": -0.5},
        {"action_high": [0.5]},
        {"max_action_change": 0.5},
    ],
    ids=str,
)
def test_with_a_prior_a_task_that_was_not_measured_gets_full(cartpole, fields):
    settings = cartpole.plan(HANGING, **fields).settings
    assert (settings.calibrated, settings.depth, settings.candidates) == (False, 12, 128)


def test_a_new_field_is_uncalibrated_until_it_is_declared_otherwise(cartpole):
    class Later(PlanRequest):
        novelty: float | None = None

    engine = cartpole._catalog.world_model(None)
    assert engine.plan(Later(observation=HANGING, novelty=None)).settings.calibrated
    assert not engine.plan(Later(observation=HANGING, novelty=0)).settings.calibrated


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("depth", [12, "routed", "cascade"])
def test_a_goal_pushes_the_cart_its_way(cartpole, side, depth):
    plan = cartpole.plan(HANGING, goal={"velocity": [2.0 * side, None]}, depth=depth, seed=0)
    assert side * plan.action[0] > 0.5


def test_a_zero_weight_is_the_same_as_not_caring(cartpole):
    weighted = cartpole.plan(HANGING, goal=[1, 1, 0, 2, 0], goal_weights=[1, 0, None, 1, 0], seed=0, **SMALL)
    partial = cartpole.plan(HANGING, goal=[1, None, None, 2, None], seed=0, **SMALL)
    np.testing.assert_array_equal(weighted.actions, partial.actions)


@pytest.mark.parametrize("push", [-1, 1])
def test_pending_actions_are_planned_for(cartpole, push):
    """Asked to stand still, the plan must undo a push that is already on its way."""
    plan = cartpole.plan(HANGING, goal={"velocity": [0, None]}, pending_actions=[[push], [push]], seed=0)
    assert push * plan.action[0] < -0.5


def test_with_no_time_the_answer_is_the_prior_then_the_warm_start_then_the_middle(cartpole):
    guided = cartpole.plan(HANGING, warm_start=[[0.25], [0.5]], **LATE)
    assert (guided.stopped, guided.iterations_done, guided.raw["source"]) == ("deadline", 0, "prior")
    assert [guided.raw[name] for name in ("predicted_return", "costs", "margins", "feasible")] == [None] * 4
    assert guided.action == cartpole.plan(HANGING, preset="policy").action
    warm = cartpole.plan(HANGING, goal=UPRIGHT, warm_start=[[0.25], [0.5]], **LATE)
    assert (warm.raw["source"], warm.actions.tolist()) == ("warm_start", [[0.25]] + [[0.5]] * 19)
    cut = cartpole.plan(HANGING, goal=UPRIGHT, warm_start=[[0.25]] * 5, horizon=2, **LATE)
    assert cut.actions.tolist() == [[0.25]] * 2
    middle = cartpole.plan(HANGING, goal=UPRIGHT, action_low=[0.5], **LATE)
    assert (middle.raw["source"], middle.actions.tolist()) == ("middle", [[0.75]] * 20)


def six(low, high):
    return st.lists(st.floats(low, high), min_size=6, max_size=6).map(np.array)


@given(
    observation=st.lists(st.floats(-3e38, 3e38), min_size=24, max_size=24),
    corners=st.tuples(six(-1, 1), six(-1, 1)),
    place=six(0, 1),
    change=st.floats(0, 3) | six(0, 3),
    pending=st.booleans(),
    warm=st.none() | st.lists(six(-1e30, 1e30), max_size=4),
    mode=st.sampled_from(
        [SMALL, SMALL | {"depth": "routed"}, SMALL | {"depth": "cascade"}, LATE, {"preset": "policy"}]
    ),
)
def test_no_reply_breaks_the_bounds_or_the_change_limit(
    walker, observation, corners, place, change, pending, warm, mode
):
    low, high = np.minimum(*corners), np.maximum(*corners)
    previous = np.clip(low + place * (high - low), low, high) + 0.5 * change * (place > 0.8)
    before = {"pending_actions": [previous], "previous_action": -previous} if pending else {"previous_action": previous}
    limits = {"action_low": low, "action_high": high, "max_action_change": change}
    actions = walker.plan(observation, warm_start=warm, seed=0, **limits, **before, **mode).actions
    assert np.all((low <= actions) & (actions <= high))
    assert np.all(np.abs(np.diff([previous, *actions], axis=0)) <= change)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"observation": [0.0] * 4}, 422, "has 4 numbers; this model expects 5"),
        ({"observation": [0, 0, float("nan"), 0, 0]}, 422, "observation.2: Input should be a finite number"),
        ({"observation": [0, 1e39, 0, 0, 0]}, 422, "observation[1] is 1e+39"),
        ({"observation": [0, True, 0, 0, 0]}, 422, "valid number"),
        ({"observation": {"position": [0, 0, 0]}}, 422, "lacks 'velocity'"),
        ({"observation": {"position": [0, 0, 0], "speed": [0, 0]}}, 422, "unknown key 'speed'"),
        ({"dept": 2}, 422, "dept: unknown field"),
        ({"depth": 3}, 422, "there are 2, 4, 6, 8, 10, 12"),
        ({"depth": 2, "threshold": 0.5}, 422, "threshold needs depth 'routed'"),
        ({"preset": "policy", "goal": UPRIGHT}, 422, "cannot use goal"),
        ({"goal": [None] * 5}, 422, "cares about nothing"),
        ({"goal": UPRIGHT, "goal_weights": [1, 1, -1, 1, 1]}, 422, "negative for position[2]"),
        ({"goal_weights": UPRIGHT}, 422, "needs a goal"),
        ({"goal": UPRIGHT, "reference": [UPRIGHT]}, 422, "cannot both be given"),
        ({"reference": []}, 422, "at least 1 item"),
        ({"reference": [UPRIGHT, [0, 1]]}, 422, "reference[1] has 2 numbers"),
        ({"reference": [{"position": UPRIGHT[:3]}, {"speed": 1}]}, 422, "reference[1] has the unknown key 'speed'"),
        ({"reference": [{"velocity": [0, 1e39]}]}, 422, "reference[0].velocity[1] is 1e+39"),
        ({"reference": [{}, {}]}, 422, "the reference cares about nothing"),
        ({"task_weight": 0}, 422, "nothing to plan for"),
        ({"task_weight": -1}, 422, "task_weight: Input should be greater than or equal to 0"),
        ({"preset": "policy", "constraints": {"track": "position[0] < 1"}}, 422, "cannot use constraints"),
        ({"history": [HANGING], "past_actions": [[0], [0]]}, 422, "past_actions has 2 rows, and history has 1"),
        ({"depth": 2, "corrected_depth": 2}, 422, "corrected_depth needs depth 'corrected'"),
        ({"depth": "corrected", "corrected_depth": 3}, 422, "corrected_depth 3 does not exist"),
        ({"deep_steps": 2}, 422, "deep_steps needs depth 'tapered'"),
        ({"depth": "tapered", "tapered_depth": 3}, 422, "tapered_depth 3 does not exist"),
        ({"warm_start": [[0, 0]]}, 422, "warm_start[0] has 2 numbers"),
        ({"history": [[0.0]]}, 422, "history[0] has 1 numbers"),
        ({"action_low": [0.5], "action_high": [0.2]}, 422, "leave nothing"),
        ({"action_low": [0.5], "previous_action": [0], "max_action_change": 0.1}, 422, "cannot both hold"),
        ({"max_action_change": -1}, 422, "expected 0 or more"),
        ({"candidates": 10**6}, 413, "limit is 250,000"),
        ({"horizon": 10**400}, 413, "limit is 200"),
        ({"model": "other"}, 404, "the models are cartpole-swingup"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(cartpole, fields, status, cause):
    with pytest.raises(RequestError) as refused:
        cartpole.plan(**{"observation": HANGING, **fields})
    assert refused.value.status == status
    assert cause in refused.value.detail
