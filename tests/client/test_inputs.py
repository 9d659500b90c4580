"""A controller's part in disturbances and discrete actions, against a scripted server."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

from rhoplan_client.errors import BadSetting, RequestError
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions
from scripted import ARM, DOWN, played, refused, scripted, searched

BOAT = ARM | {
    "observation": {"x": [], "y": [], "yaw": []},
    "action_names": ["gear"],
    "action_low": [0.0],
    "action_high": [2.0],
    "action_levels": [[0.0, 1.0, 2.0]],
    "angles": ["yaw"],
    "degrees": ["yaw"],
    "heading": "yaw",
    "position": ["x", "y"],
    "disturbance_names": ["wind", "tide"],
}
HELD = {"gear": 3}
CLASH = refused("held", errors=[{"pointer": "/min_hold"}, {"pointer": "/action_low"}])


def geared(*actions, **fields):
    return searched(*actions, action_levels=BOAT["action_levels"], action_names=["gear"], **fields)


def test_the_present_values_are_remembered_for_each_row_of_history():
    client, sent = scripted(*[searched(1, history_wanted=2)] * 4)
    controller, buffer = client.controller(), np.zeros(2)
    for step in range(4):
        buffer[:] = step, 9
        controller.act([step], disturbances={"wind": buffer, "tide": -step})
    assert "past_disturbances" not in sent[0] and sent[3]["disturbances"] == {"wind": [3, 9], "tide": -3}
    assert (sent[3]["history"], sent[3]["past_disturbances"]) == (
        [[1], [2]],
        [{"wind": 1, "tide": -1}, {"wind": 2, "tide": -2}],
    )


def test_the_constructors_forecast_moves_on_and_its_last_value_holds():
    client, sent = scripted(*[searched(1)] * 5)
    controller = client.controller(disturbances={"wind": np.arange(3), "tide": 7})
    played(controller, 4)
    controller.reset()
    played(controller, 1)
    assert [each["disturbances"]["wind"] for each in sent] == [[0, 1, 2], [1, 2], [2], [2], [0, 1, 2]]
    assert sent[3]["past_disturbances"] == [{"wind": 2, "tide": 7}]


def test_a_gap_is_an_outage_now_and_is_bridged_further_on(caplog):
    client, sent = scripted(searched(1, 2), searched(3))
    controller = client.controller()
    assert played(controller, 1, disturbances={"wind": [4, math.nan, None, 5, math.inf]}) == [(1, "planned")]
    assert sent[0]["disturbances"] == {"wind": [4, 4, 4, 5, 5]} and "forecast of wind has gaps" in caplog.text
    assert played(controller, 1, disturbances={"wind": [math.nan, 5]}) == [(2, "replayed")]
    assert "a disturbance holds a value" in str(controller.last_error)
    assert played(controller, 1, disturbances={"wind": 5}) == [(3, "planned")]
    assert sent[1].keys().isdisjoint(["history", "past_actions", "past_disturbances"])


def test_misnamed_disturbances_from_an_outage_are_forgotten():
    wrong = refused("no such name", errors=[{"pointer": "/past_disturbances/0"}])
    client, sent = scripted(searched(1, 2), DOWN, wrong, searched(3))
    controller = client.controller()
    found = [played(controller, 1, disturbances={name: 1})[0] for name in ("wind", "wnid", "wind")]
    assert found[2] == (3, "planned") and sent[3].keys().isdisjoint(["history", "past_disturbances"])


@pytest.mark.parametrize("name", ["fallback", "idle"])
def test_an_action_of_the_users_must_be_a_level(name):
    with pytest.raises(BadSetting, match=rf"{name}\[0\] is 0.5, and that action's levels are"):
        scripted(geared(1))[0].controller(**{name: [0.5]}).act([0])


@pytest.mark.parametrize(
    ("second", "replayed"),
    [
        ({}, [2, 2, 0, 0, 0]),
        ({"action_high": 1.5}, [1, 1, 1, 0, 0]),  # The bounds win, and the new level is held in its turn.
        ({"previous_action": [1]}, [1, 1, 0, 0, 0]),
        ({"min_hold": {"gear": 4}}, [2, 2, 0, 0, 0]),
    ],
)
def test_a_replay_keeps_to_levels_and_holds(second, replayed):
    controller = scripted(geared(2, 2, 2, 0, 0, 0), *[DOWN] * 5)[0].controller(min_hold=HELD)
    found = played(controller, 1) + played(controller, 1, **second) + played(controller, 4)
    assert found[1:] == [(level, "replayed") for level in replayed]


def test_a_run_is_counted_through_lost_readings():
    client, sent = scripted(geared(2, 2, 2, 0, history_wanted=3), geared(0))
    controller = client.controller(min_hold=HELD)
    assert [controller.act([reading])[0] for reading in (0, math.nan, math.nan, math.nan, 0)] == [2, 2, 2, 0, 0]
    assert sent[1]["past_actions"] == [[2], [2], [0]] and "history" not in sent[1]


def test_it_adapts_where_the_server_sees_fit_unless_told():
    client, sent = scripted(searched(1), searched(1))
    for options in ({}, {"adapt": False}):
        played(client.controller(**options), 1)
    assert [each["adapt"] for each in sent] == ["auto", False]


def test_a_fallback_outside_the_bounds_is_not_held():
    client, sent = scripted(geared(2), DOWN, CLASH, geared(1))
    found = played(client.controller(min_hold=HELD, fallback=[0]), 3, action_low=1)
    assert found == [(2, "planned"), (0, "fallback"), (1, "planned")] and sent[3]["min_hold"] == {"gear": 1}


def test_bounds_that_cut_a_run_short_are_refused_until_it_has_lasted():
    controller = scripted(geared(0), CLASH, CLASH, CLASH, geared(1))[0].controller(min_hold=HELD)
    controller.act([0])
    for _ in range(2):
        with pytest.raises(RequestError, match="held"):
            controller.act([0], action_low=1)
    assert played(controller, 1, action_low=1) == [(1, "planned")]


def record(folder):
    client, _ = scripted(*map(geared, (2, 0, 1, 1)), model=BOAT)
    with client.controller(record=folder, fallback=[0], delay=1, idle=[1]) as controller:
        for step, wind in enumerate([1, 2, math.nan, 4, 5]):
            controller.act([step, 0, 10 * step], disturbances={"tide": -step, "wind": [wind, 99]})
        controller.finish([5, 0, 50])
    return folder


@pytest.mark.parametrize("stored", [None, Path(__file__).parents[1] / "fixtures/recording-v3"])
def test_a_recording_holds_disturbances_and_kinds(tmp_path, monkeypatch, stored):
    ticks = itertools.count(50, 1e-5)  # A real clock might seem to keep the period, and miss a beat.
    monkeypatch.setattr("rhoplan_client.controller.time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
    corpus = read_corpus([stored or record(tmp_path)], LogOptions(), None)
    interface, kinds = corpus.interface, corpus.interface.kinds
    assert (kinds.degrees, kinds.heading, kinds.position, interface.action_levels) == ((2,), 2, (0, 1), ((0, 1, 2),))
    assert interface.disturbance_names == ["wind", "tide"]
    assert [each.actions.tolist() for each in corpus.decisions] == [[[1, 1, 0], [2, 2, -1]], [[0, 4, -3], [1, 5, -4]]]
    assert corpus.decisions[0].observations[:, 0].tolist() == [0, 1, 2]
