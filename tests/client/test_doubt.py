"""What the controller does with warnings, unchecked plans and readings that cannot be used."""

import numpy as np
import pytest

import rhoplan_client
from rhoplan_client import Infeasible, PlanExhausted, RequestError, Unavailable
from scripted import DOWN, played, refused, scripted, searched, unsearched
from servers import HANGING

STALE = {"stale": ["z"]}
LIMIT = {"constraints": {"low": "z >= 1"}}
NO_SCORE = refused("no finite score", errors=[{"pointer": "/costs/a", "detail": "", "code": "no_finite_score"}])


@pytest.mark.parametrize("code", ["unfamiliar", "surprised"])
def test_on_doubt(code):
    script = searched(1, 2), searched(3, 4, warnings={code: ["vx"]}), DOWN
    assert played(scripted(*script)[0].controller(fallback=[0]), 3)[1:] == [(3, "doubtful"), (4, "replayed")]
    assert played(scripted(*script)[0].controller(fallback=[0], on_doubt="fallback"), 3)[1:] == [(0, "fallback")] * 2
    with pytest.raises(rhoplan_client.Doubtful, match=f"{code}.*vx") as raised:
        played(scripted(*script)[0].controller(on_doubt="raise"), 2)
    assert raised.value.plan.warnings == {code: ["vx"]}


@pytest.mark.parametrize("code", ["broken", "stuck", "unconverged", "of_a_newer_server"])
def test_other_codes_are_only_logged(code, caplog):
    controller = scripted(searched(1, warnings={code: ["mast"]}))[0].controller(on_doubt="raise")
    assert played(controller, 1) == [(1, "planned")]
    assert code in caplog.text and "mast" in caplog.text


def test_each_code_is_logged_once_a_spell(caplog):
    one, two = {"surprised": ["vz"]}, {"surprised": ["vz", "z"], "stuck": ["mast"]}
    played(scripted(*(searched(1, warnings=each) for each in ({}, one, one, two, two, {}, one)))[0].controller(), 7)
    logged = [[code for code in two if code in record.message] for record in caplog.records]
    assert logged == [["surprised"], ["stuck"], ["surprised"]]


@pytest.mark.parametrize("on_infeasible", ["play", "fallback", "raise"])
@pytest.mark.parametrize("on_doubt", ["play", "fallback", "raise"])
def test_the_stricter_choice_wins_for_a_plan_with_both_faults(on_infeasible, on_doubt):
    client, _ = scripted(searched(3, feasible=False, warnings={"unfamiliar": ["z"]}))
    controller = client.controller(fallback=[0], on_infeasible=on_infeasible, on_doubt=on_doubt)
    if "raise" in (on_infeasible, on_doubt):
        with pytest.raises(Infeasible if on_infeasible == "raise" else rhoplan_client.Doubtful):
            controller.act([0])
    else:
        assert played(controller, 1) == [(3, "infeasible") if on_infeasible == on_doubt == "play" else (0, "fallback")]


def test_a_stale_reading_is_an_outage():
    client, _ = scripted(searched(1, 2), *[searched(7, 8, warnings=STALE)] * 2, searched(5))
    controller = client.controller(fallback=[0])
    assert played(controller, 3) == [(1, "planned"), (2, "replayed"), (0, "fallback")]
    assert "frozen: z" in str(controller.last_error)
    assert played(controller, 1) == [(5, "planned")]


def test_with_no_fallback_the_plan_from_a_stale_reading_is_played_as_doubtful():
    script = searched(1, 2), searched(7, 8, warnings=STALE)
    assert played(scripted(*script)[0].controller(), 2) == [(1, "planned"), (7, "doubtful")]
    with pytest.raises(rhoplan_client.Doubtful, match="stale"):
        played(scripted(*script)[0].controller(on_doubt="raise"), 2)


def test_as_much_history_is_sent_as_the_last_reply_wanted():
    client, sent = scripted(*[searched(1, history_wanted=rows) for rows in (1, 1, 1, 3, 20, 1, 1)])
    played(client.controller(), 7)
    assert [len(each.get("history", [])) for each in sent] == [0, 1, 1, 1, 3, 5, 1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e38, None, 10**400])
@pytest.mark.parametrize("keyed", [False, True])
def test_a_reading_that_is_not_finite_is_an_outage(cartpole, value, keyed):
    bad = {"position": [0, -1, value], "velocity": np.zeros(2)} if keyed else [0, -1, value, 0, 0]
    controller = cartpole.controller(fallback=[0.25], horizon=2)
    controller.act(HANGING)
    expected = [(controller.last_plan.actions[1, 0], "replayed"), (0.25, "fallback")]
    assert [(controller.act(bad)[0], controller.status) for _ in range(2)] == expected
    assert isinstance(controller.last_error, Unavailable)
    controller.act(HANGING)
    assert controller.status == "planned"
    with pytest.raises(PlanExhausted, match="not finite"):
        cartpole.controller().act(bad)


def test_a_reading_that_is_malformed_still_raises(cartpole):
    with pytest.raises(RequestError, match="observation"):
        cartpole.controller(fallback=[0]).act([0, -1, "0", 0, 0])


def test_a_model_that_goes_away_is_an_outage_but_one_that_never_answered_is_a_mistake():
    away = [refused("there is no model 'arm'", 404) for _ in range(4)]
    controller = scripted(away[0], searched(1, 2), *away[1:], searched(3))[0].controller(fallback=[0])
    with pytest.raises(RequestError, match="no model"):
        controller.act([0])
    assert played(controller, 3) == [(1, "planned"), (2, "replayed"), (0, "fallback")]
    controller.reset()
    assert played(controller, 2) == [(0, "fallback"), (3, "planned")]


def test_no_finite_score_is_an_outage_only_while_there_is_something_to_play():
    assert played(scripted(NO_SCORE)[0].controller(fallback=[0]), 1) == [(0, "fallback")]
    controller = scripted(searched(1, 2), NO_SCORE, NO_SCORE)[0].controller()
    assert played(controller, 2) == [(1, "planned"), (2, "replayed")]
    with pytest.raises(RequestError, match="no finite score"):
        controller.act([0])


@pytest.mark.parametrize("source", ["prior", "middle", "warm_start"])
def test_a_plan_whose_constraints_nothing_checked_is_infeasible(source):
    client, _ = scripted(*[unsearched(7, 8, source=source)] * 4)
    assert played(client.controller(**LIMIT), 1) == [(7, "infeasible")]
    assert played(client.controller(fallback=[0], on_infeasible="fallback", **LIMIT), 1) == [(0, "fallback")]
    with pytest.raises(Infeasible, match="nothing checked low"):
        client.controller(on_infeasible="raise").act([0], **LIMIT)
    assert played(client.controller(on_infeasible="raise"), 1) == [(7, "planned" if source == "prior" else "late")]


def test_the_walker_does_not_play_its_prior_under_an_impossible_constraint(walker):
    controller = walker.controller(constraints={"tall": "height >= 9"}, deadline_ms=1e-3, on_infeasible="raise")
    with pytest.raises(Infeasible, match="tall"):
        controller.act(walker.models()[0].raw["example_observation"])


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_the_change_limit_counts_from_idle_in_every_episode(cartpole, delay):
    controller = cartpole.controller(idle=[0.5], delay=delay, max_action_change=0.02, seed=0)
    for _ in range(2):
        actions = [0.5, *(controller.act(HANGING)[0] for _ in range(5))]
        assert np.abs(np.diff(actions)).max() <= 0.02 + 1e-12
        controller.reset()


def test_an_idle_of_the_wrong_length_is_named(cartpole):
    with pytest.raises(ValueError, match="idle has 2 numbers"):
        cartpole.controller(idle=[0, 0]).act(HANGING)


@pytest.mark.parametrize(
    ("delay", "ran", "pending"), [(0, [0.5, 2, 3], []), (1, [0.5, 1, 2], [3]), (2, [0.5, 9, 1], [2, 3])]
)
def test_what_the_caller_says_ran_is_remembered_with_any_delay(delay, ran, pending):
    client, sent = scripted(*[searched(value, history=3) for value in (1, 2, 3, 4)])
    controller = client.controller(delay=delay, idle=[9])
    for fields in ({}, {"previous_action": [0.5]}, {}, {}):
        controller.act([0], **fields)
    assert [np.ravel(sent[3].get(name, [])).tolist() for name in ("past_actions", "pending_actions")] == [ran, pending]
