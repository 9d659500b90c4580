"""Forecasts in a request. The plant is a room: T += 0.1 × (outside − T) + 0.5 × heat + 0.2 × sun."""

import msgpack
import numpy as np
import pytest

import rhoplan
from plants import imported, linear_graph
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.server.openpi import unpack_request
from rhoplan_client import RequestError

WEATHER = {"outside": [5.0, 3, 0, -4, -8], "sun": 2e5}  # A sun far beyond any scale that the model has seen.
HELD = {"action_low": 1, "action_high": 1, "horizon": 8, "smoothing": 0, "predict": True, "seed": 0}


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder, shapes = tmp_path_factory.mktemp("room"), ("float[rows, 1] s, float[rows, 3] u", "float[rows, 1] next")
    graph = linear_graph(folder / "g.onnx", [[0.9]], [[0.5, 0.1, 0.2]], [0.0], inputs=shapes[0], outputs=shapes[1])
    flags = {"observation": "T", "action": "heat", "disturbance": "outside,sun", "action_low": 0, "action_high": 8}
    return rhoplan.load(imported(folder / "room", graph, **flags))


def warmed(temperature, heats, outside, sun=2e5):
    for heat, cold in zip(heats, np.take(outside, range(len(heats)), mode="clip"), strict=True):
        yield (temperature := 0.9 * temperature + 0.5 * heat + 0.1 * cold + 0.2 * sun)


@pytest.mark.parametrize("pending", [0, 2])
def test_the_first_value_is_the_present_one_and_the_last_repeats(room, pending):
    plan = room.plan([20], goal=[20], disturbances=WEATHER, pending_actions=[[3]] * pending, **HELD)
    expected = list(warmed(20, [3] * pending + [1] * 8, WEATHER["outside"]))[pending:]
    np.testing.assert_allclose(plan.predicted_observations[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(("pending", "total"), [(0, 5 + 3 + 0 - 4 - 8 * 4), (3, -4 - 8 * 7)])
def test_an_expression_sees_the_value_during_its_own_action(room, pending, total):
    costs = {"named": "heat * outside", "placed": "disturbance[0] * price"}
    fields = {"costs": costs, "parameters": {"price": 2}, "pending_actions": [[0]] * pending}
    plan = room.plan([20], goal=[20], disturbances=WEATHER, **fields, **HELD)
    assert plan.costs == pytest.approx({"named": total, "placed": 2 * total})


def test_a_cold_spell_is_met_before_it_comes(room):
    task = {"task_weight": 0, "costs": {"bill": "heat"}, "constraints": {"warm": "T >= 20"}, "horizon": 12}
    outside = [10.0] * 6 + [-40]  # It takes 2 to stay at 20, and then 12, which is more than there is.
    plan = room.plan([20], disturbances={"outside": [*outside, 10], "sun": 0}, seed=0, **task)
    np.testing.assert_allclose(plan.actions[:4, 0], 2, atol=0.02)
    assert plan.actions[5, 0] > 6 and min(warmed(20, plan.actions[:7, 0], outside, 0)) > 19.999


@pytest.mark.parametrize(
    ("fields", "cause", "pointer"),
    [
        ({}, "lacks 'outside'; this model's disturbances are outside, sun", "/disturbances/outside"),
        ({"disturbances": {"outside": 1}}, "lacks 'sun'", "/disturbances/sun"),
        ({"disturbances": {"Outside": 1, "sun": 0}}, "unknown name 'Outside'", "/disturbances/Outside"),
        ({"disturbances": {"outside": [], "sun": 0}}, "'outside' is empty", "/disturbances/outside"),
        ({"disturbances": {"outside": [1, 1e39], "sun": 0}}, "beyond float32", "/disturbances/outside/1"),
        ({"disturbances": WEATHER, "parameters": {"sun": 1}}, "'sun' is taken", "/parameters"),
        ({"disturbances": WEATHER, "past_disturbances": [[1, 2]]}, "history has 0", "/past_disturbances"),
        (
            {"disturbances": WEATHER, "history": [[20]], "past_disturbances": [[1]]},
            "expects 2",
            "/past_disturbances/0",
        ),
    ],
)
def test_a_wrong_forecast_is_refused_with_its_cause(room, fields, cause, pointer):
    with pytest.raises(RequestError, match=cause) as refusal:
        room.plan([20], goal=[20], **fields)
    assert (refusal.value.status, refusal.value.errors[0]["pointer"]) == (422, pointer)


def test_a_forecast_that_is_not_finite_is_refused():
    with pytest.raises(RequestError, match=r"disturbances\.outside\.1: .*finite"):
        PlanRequest.parse({"observation": [0], "disturbances": {"outside": [1, float("nan")]}})


def test_a_model_without_disturbances_does_not_ignore_them(linear):
    with pytest.raises(RequestError, match="this model has no disturbances"):
        linear.plan([0, 0], goal=[0, 0], disturbances={"wind": 1})


def test_the_websocket_carries_a_forecast():
    message = {"state": [20.0], "disturbances": WEATHER, "history": [[19.0]], "past_disturbances": [[5.0, 0.0]]}
    request = unpack_request(msgpack.packb(message))
    assert (request.disturbances, request.past_disturbances) == (WEATHER, [[5, 0]])


def test_diagnose_needs_an_episodes_disturbances(room):
    heats, outside = np.arange(12) % 5, 5.0 * np.cos(np.arange(12))
    episode = {"observations": np.c_[[20, *warmed(20, heats, outside, 0)]], "actions": np.c_[heats]}
    with pytest.raises(RequestError, match=r"episodes\[0\]\.disturbances has 0 rows"):
        room.diagnose(horizon=5, episodes=[episode])
    found = room.diagnose(horizon=5, episodes=[episode | {"disturbances": np.c_[outside, 0 * outside]}])
    assert found.errors[1] < 1e-9 * found.persistence_error
