"""Actions on levels. The plant is a cold store with a compressor of three levels, and a fan."""

from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rhoplan
from plants import imported, linear_graph
from rhoplan_client import RequestError

LEVELS = (0.0, 0.3, 1.1)
TASK = {"task_weight": 0, "costs": {"bill": "price * pump + fan**2"}, "constraints": {"cold": "T <= 5"}, "seed": 0}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, shapes = tmp_path_factory.mktemp("store"), ("float[rows, 1] s, float[rows, 2] u", "float[rows, 1] next")
    graph = linear_graph(folder / "g.onnx", [[0.95]], [[-1.0, -0.1]], [0.75], inputs=shapes[0], outputs=shapes[1])
    flags = {"observation": "T", "action": "pump,fan", "action_low": 0, "action_high": "1.1,1"}
    return rhoplan.load(imported(folder / "store", graph, discrete="pump=0:0.3:1.1", **flags))


def cooled(start, actions):
    return np.array([start := 0.95 * start + 0.75 - pump - 0.1 * fan for pump, fan in actions])


def runs(values):
    return [len(list(run)) for _, run in groupby(values)]


@given(
    start=st.floats(0, 8),
    hold=st.integers(1, 5),
    before=st.lists(st.sampled_from(LEVELS), min_size=1, max_size=6),
    pending=st.integers(0, 2),
    preset=st.sampled_from(["auto", "paper"]),
    deadline=st.sampled_from([None, 1e-3]),
)
def test_every_plan_is_on_levels_keeps_its_holds_and_has_its_own_figures(
    store, start, hold, before, pending, preset, deadline
):
    taken, past = [[level, 0] for level in before], max(0, len(before) - pending)
    fields = {"history": [[start]] * past, "past_actions": taken[:past], "pending_actions": taken[past:]}
    fields |= {"min_hold": {"pump": hold}, "parameters": {"price": [1, 3, 1, 1, 2]}, "deadline_ms": deadline}
    plan = store.plan([start], horizon=9, preset=preset, predict=True, risk=0.5, **fields, **TASK)
    pumps = plan.actions[:, 0].tolist()
    assert set(pumps) <= set(LEVELS) and (plan.source == "search") == (deadline is None)
    assert min(runs([*before[-runs(before)[-1] :], *pumps])[:-1], default=hold) >= hold
    if plan.source == "search":
        expected = cooled(start, [*taken[past:], *plan.actions])[-9:]
        np.testing.assert_allclose(plan.predicted_observations[:, 0], expected, atol=1e-4)
        assert plan.margins["cold"] == pytest.approx(5 - expected.max(), abs=1e-4)
        bill = np.take([1, 3, 1, 1, 2], range(9), mode="clip") @ pumps + np.square(plan.actions[:, 1]).sum()
        assert plan.costs["bill"] == pytest.approx(bill, abs=1e-4)


@pytest.mark.parametrize("hold", [1, 3])
def test_the_plan_is_near_the_best_of_all_on_levels(store, hold):
    gaps = []
    for seed in range(6):
        prices = np.random.default_rng(seed).uniform(1, 3, 8)
        plans = [each for each in product(LEVELS, repeat=8) if min(runs(each)[:-1], default=hold) >= hold]
        best = min(prices @ each for each in plans if cooled(4.5, [(pump, 0) for pump in each]).max() <= 5)
        limits = {"action_high": [1.1, 0], "min_hold": {"pump": hold}}
        plan = store.plan([4.5], horizon=8, parameters={"price": prices}, **limits, **TASK)
        assert plan.feasible
        gaps.append(plan.costs["bill"] / best)
    assert min(gaps) >= 1 - 1e-6 and np.mean(gaps) < 1.05


def test_a_continuous_action_is_chosen_beside_the_levels_that_run(store):
    plan = store.plan([4], goal=[4], horizon=6, smoothing=0, action_high=[0.3, 1], costs={"fan": "1e-3 * fan"}, seed=0)
    assert (plan.actions[:, 0] == 0.3).all() and plan.actions[0, 1] == 1  # It needs 0.55.
    plan = store.plan([8], goal=[8], horizon=6, smoothing=0, predict=True, seed=0)  # It needs 0.35.
    np.testing.assert_allclose(plan.predicted_observations, 8, atol=0.01)


def test_a_change_limit_makes_it_step_through_the_levels(store):
    plan = store.plan([15], goal=[0], horizon=4, previous_action=[0, 0], max_action_change=0.8, seed=0)
    assert plan.actions[:2, 0].tolist() == [0.3, 1.1]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"min_hold": {"fan": 2}}, "'fan', which is not a discrete action; this model's are: pump"),
        ({"min_hold": {"pump": 65}}, "less than or equal to 64"),
        ({"action_low": 0.4, "action_high": 1}, "'pump' has no level from 0.4 to 1"),
        ({"min_hold": {"pump": 3}, "previous_action": [1.1, 0], "action_high": 0.5}, "must stay at 1.1 for 2 more"),
        ({"previous_action": [0.7, 0], "max_action_change": 0.1}, "leaves 'pump' no level"),
    ],
)
def test_limits_that_leave_no_level_are_refused(store, fields, cause):
    with pytest.raises(RequestError, match=cause):
        store.plan([4], goal=[4], **fields)


def test_a_hold_asks_for_the_history_that_shows_it(store):
    assert store.plan([4], goal=[4], min_hold={"pump": 7}).history_wanted == 7
