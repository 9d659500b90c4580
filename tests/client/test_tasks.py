"""What the controller sends for a task, and what it makes of doubtful replies."""

import numpy as np
import pytest

from rhoplan_client import Infeasible, PlanExhausted, RequestError
from scripted import DOWN, played, refused, reply, scripted, searched, unsearched

ROWS = np.arange(1000.0)[:, None]


def test_a_field_for_one_decision_is_not_sent_again():
    client, sent = scripted(*[searched(1)] * 3)
    controller = client.controller(goal=[5], costs={"a": "1"})
    controller.act([0], costs={"b": "2"}, predict=True, reference=[[7]])
    controller.act([0], [6])
    controller.act([0], goal=None)
    assert [(each.get("goal"), each.get("reference"), each["costs"], each.get("predict")) for each in sent] == [
        (None, [[7]], {"b": "2"}, True),
        ([6], None, {"a": "1"}, None),
        ([5], None, {"a": "1"}, None),
    ]


@pytest.mark.parametrize("delay", [0, 2])
def test_the_window_keeps_time_through_replays_fallbacks_and_errors(delay):
    client, sent = scripted(searched(1, 2, horizon=3), DOWN, DOWN, refused("no"), searched(1, horizon=3))
    controller = client.controller(fallback=[0], delay=delay, idle=[0], goal=[-1])
    controller.follow(ROWS)
    played(controller, 3)
    with pytest.raises(RequestError):
        controller.act([0])
    controller.act([0])
    assert sent[0]["reference"] == ROWS[delay : delay + 200].tolist()  # The horizon is not known yet.
    assert [each["reference"] for each in sent[1:]] == [ROWS[delay + at :][:3].tolist() for at in range(1, 5)]
    assert not any("goal" in each for each in sent)


def test_a_trajectory_starts_when_it_is_set_holds_its_end_and_gives_way():
    client, sent = scripted(*[searched(1, 2)] * 8)
    controller, rows = client.controller(goal=[-1]), [{"x": 0}, {"x": 1}, {"x": 2}]
    controller.act([0])
    controller.follow(rows)
    rows[0]["x"] = 9
    controller.act([0])
    controller.act([0], goal=[5])
    played(controller, 2)
    controller.follow(None)
    controller.act([0])
    controller.follow(rows)
    controller.reset()
    controller.act([0])
    whole, end = [{"x": 0}, {"x": 1}, {"x": 2}], [{"x": 2}]
    assert [each.get("reference") or each["goal"] for each in sent] == [[-1], whole, [5], end, end, [-1], [-1]]
    assert not any({"goal", "reference"} <= each.keys() for each in sent)


def test_one_short_plan_does_not_shorten_later_windows():
    client, sent = scripted(
        searched(1, horizon=2), searched(1, horizon=10), searched(1, horizon=20), *[searched(1)] * 2
    )
    controller = client.controller()
    controller.follow(ROWS)
    for fields in ({"horizon": 2}, {"preset": "paper"}, {}, {}, {"horizon": 2}):
        controller.act([0], **fields)
    assert [len(each["reference"]) for each in sent] == [200, 200, 200, 20, 2]


@pytest.mark.parametrize("rows", [[], [1, 2], {"x": [1, 2]}, [[0], [np.nan]], [[0], [0, 1]], [{"x": "up"}], 3])
def test_a_bad_trajectory_is_refused_before_it_is_followed(rows):
    with pytest.raises(ValueError, match="row"):
        scripted()[0].controller().follow(rows)


@pytest.mark.parametrize(("delay", "ran"), [(0, [1, 2, -1, 3]), (2, [9, 9, 1, 2])])
def test_past_actions_are_what_ran_from_each_row(delay, ran):
    client, sent = scripted(searched(1, 2, history=3), DOWN, DOWN, *[searched(3, history=3)] * 3)
    played(client.controller(fallback=[-1], delay=delay, idle=[9]), 6)
    assert (sent[4]["history"], sent[4]["past_actions"]) == ([[0], [1], [2], [3]], [[value] for value in ran])
    assert sent[5]["history"] == [[1], [2], [3], [4]]


@pytest.mark.parametrize(("history", "rows"), [(0, 1), (64, 64)])
def test_from_one_to_64_rows_are_sent(history, rows):
    client, sent = scripted(*[searched(1, history=history)] * 70)
    played(client.controller(), 70)
    assert len(sent[-1]["history"]) == len(sent[-1]["past_actions"]) == rows


def test_the_caller_can_say_what_ran_instead():
    client, sent = scripted(*[searched(1, history=2)] * 3)
    controller = client.controller()
    for fields in ({}, {"previous_action": [0.5]}, {}):
        controller.act([0], **fields)
    assert (sent[2]["past_actions"], sent[2]["previous_action"]) == ([[0.5], [1]], [1])


def test_history_stops_where_what_ran_is_not_known():
    client, sent = scripted(searched(1, history=9), DOWN, *[searched(2, history=9)] * 3)
    controller = client.controller(delay=1, idle=[0])
    controller.act([0])
    with pytest.raises(PlanExhausted):
        controller.act([1])
    for step in (2, 3, 4):
        controller.act([step])
    assert [each.get("past_actions") for each in sent[2:]] == [[[0], [1]], None, [[2]]]
    assert sent[4]["history"] == [[3]]


def test_adaptation_goes_back_as_it_came_until_a_reset():
    state = {"bias": [0.1, None], "of": "1"}
    client, sent = scripted(searched(1, 2, adaptation=state), DOWN, *[searched(1, adaptation=state)] * 3)
    controller = client.controller()
    played(controller, 2)
    controller.act([0], adapt=False)
    controller.act([0])
    assert [each.get("adaptation") for each in sent] == [None, state, state, state]
    controller.reset()
    controller.act([0])
    assert sent[4] == sent[0]


def test_what_was_remembered_is_dropped_by_a_refusals_data_and_never_by_its_words():
    blamed = refused("no", errors=[{"pointer": "/history/0", "detail": "no"}])
    client, sent = scripted(searched(1), blamed, searched(2), refused("history is wrong"))
    controller = client.controller()
    assert played(controller, 2) == [(1, "planned"), (2, "planned")]
    assert ["history" in each for each in sent] == [False, True, False]
    with pytest.raises(RequestError, match="history is wrong"):
        controller.act([0])


def test_a_field_that_the_caller_refills_is_sent_as_it_now_is():
    client, sent = scripted(*[searched(1)] * 2)
    goal, parameters = np.zeros(1), {"limit": np.float32(1)}
    controller = client.controller(goal=goal, parameters=parameters)
    controller.act([0])
    goal[0], parameters["limit"] = 5, 2
    controller.act([0])
    assert [(each["goal"], each["parameters"]) for each in sent] == [([0], {"limit": 1}), ([5], {"limit": 2})]


LATE = [unsearched(7, 7, source="warm_start"), unsearched(7, 7, source="middle")]


@pytest.mark.parametrize("late", LATE)
@pytest.mark.parametrize(("fallback", "last"), [([0], (0, "fallback")), (None, (7, "late"))])
def test_a_reply_with_no_search_is_the_last_resort(late, fallback, last, caplog):
    client, _ = scripted(searched(1, 2), late, late, late, unsearched(5, source="prior"))
    found = played(client.controller(fallback=fallback), 5)
    assert found == [(1, "planned"), (2, "replayed"), last, last, (5, "planned")]
    assert f"status is now {last[1]}" in caplog.text


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("play", [(3, "infeasible"), (4, "replayed")]), ("fallback", [(0, "fallback"), (0, "fallback")])],
)
def test_an_infeasible_plan(choice, expected, caplog):
    client, _ = scripted(searched(1, 2), searched(3, 4, feasible=False, margins={"mast": -0.1, "speed": 1}), DOWN)
    assert played(client.controller(fallback=[0], on_infeasible=choice), 3)[1:] == expected
    assert "keeps mast." in caplog.text


def test_an_infeasible_plan_can_raise():
    client, _ = scripted(searched(3, 4, feasible=False, margins={"mast": -0.1}), DOWN)
    controller = client.controller(fallback=[0], on_infeasible="raise")
    with pytest.raises(Infeasible, match="mast") as raised:
        controller.act([0])
    assert raised.value.plan.margins == {"mast": -0.1}
    assert played(controller, 1) == [(0, "fallback")]


def test_new_fields_are_typed_and_absent_ones_are_none():
    client, _ = scripted(searched(1, predicted_observations=[[1, 2]], costs={"a": None}, surprise=1.5), reply(1))
    new, bare = client.plan([0]), client.plan([0])
    assert (new.predicted_observations.shape, new.costs, new.surprise) == ((1, 2), {"a": None}, 1.5)
    assert (bare.feasible, bare.margins, bare.predicted_observations, bare.warnings) == (None, None, None, {})
    assert client.models()[0].action_names == ["torque"]
