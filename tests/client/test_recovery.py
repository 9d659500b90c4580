"""Outages, refusals and replies that are not plans: none may leave the controller unable to plan again."""

import contextlib
import json
import socket
import threading

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rhoplan_client import Client, PlanExhausted, RequestError, RhoplanError, Timeout, Unavailable
from scripted import DOWN, played, refused, scripted, searched
from servers import HANGING

NOT_PLANS = [
    {},
    {"status": "ok"},
    [1],
    searched(float("nan")),
    searched(1) | {"actions": []},
    searched(1) | {"actions": [[1], [1, 2]]},
    searched(1) | {"compute": None},
    searched(1, history=-1),
    searched(1, margins=[1]),
    searched(1, feasible="no"),
    searched(1, source=None),
    searched("1"),
    searched(1, warnings=["stale"]),
    {name: value for name, value in searched(1).items() if name != "history"},
]


@pytest.mark.parametrize("body", NOT_PLANS)
def test_a_200_that_is_not_a_plan_is_an_outage(body):
    client, _ = scripted(body, searched(1, 2), body)
    with pytest.raises(Unavailable, match="rhoplan server"):
        client.plan([0])
    assert played(client.controller(), 2) == [(1, "planned"), (2, "replayed")]


@pytest.mark.parametrize("call", [Client.models, Client.diagnose, lambda client: client.infer([[0]])])
def test_nor_do_the_other_calls_trust_a_200(call):
    client = Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={"status": "ok"})))
    with pytest.raises(Unavailable, match="rhoplan server"):
        call(client)


@pytest.mark.parametrize(
    "options",
    [
        *({"fallback": value} for value in ([np.nan], [np.inf], [1e39], [], [[0]], "stop", [None])),
        {"delay": 1, "idle": [np.nan]},
        {"delay": -1, "idle": [0]},
        {"on_infeasible": "stop"},
        {"on_infeasible": "fallback"},
        {"on_doubt": "stop"},
        {"on_doubt": "fallback"},
        {"idle": [np.nan]},
    ],
)
def test_a_setting_that_cannot_work_is_refused_at_once(options):
    with pytest.raises(ValueError, match="|".join(options)):
        scripted()[0].controller(**options)


def test_a_fallback_of_the_wrong_length_is_refused_with_the_first_plan():
    with pytest.raises(ValueError, match="fallback has 2 numbers, but the actions of arm have 1"):
        scripted(searched(1))[0].controller(fallback=[0, 0]).act([0])


def test_a_plan_is_not_replayed_after_a_refusal():
    client, sent = scripted(searched(1, 2, 3), refused("observation has 2 numbers"), DOWN)
    controller = client.controller(fallback=[0])
    controller.act([0])
    with pytest.raises(RequestError):
        controller.act([0, 0])
    assert controller.status is None
    assert played(controller, 1) == [(0, "fallback")]
    assert not {"warm_start", "history"} & sent[2].keys()


def test_a_replay_keeps_this_decisions_limits():
    controller = scripted(searched(1, 5, 9), DOWN, DOWN)[0].controller(max_action_change=4)
    assert [controller.act([0], action_high=high)[0] for high in (None, 2, None)] == [1, 2, 6]


def test_a_replay_counts_its_change_from_what_the_caller_says_ran():
    controller = scripted(searched(5, 6), DOWN)[0].controller(max_action_change=1)
    assert [controller.act([0], previous_action=ran)[0] for ran in (None, [0])] == [5, 1]


class Flaky:
    """The real engine behind HTTP, unless `fault` stands in for it."""

    def __init__(self, model):
        self.model, self.fault = model, None
        self.client = Client(transport=httpx.MockTransport(self.answer))

    def answer(self, request):
        if isinstance(self.fault, Exception):
            raise self.fault
        if self.fault is not None:
            return httpx.Response(self.fault[0], text=json.dumps(self.fault[1]))
        if request.url.path == "/models":
            return httpx.Response(200, json={"models": [self.model.models()[0].raw], "default": self.model.name})
        try:
            return httpx.Response(200, json=self.model.plan(**json.loads(request.content)).raw)
        except RequestError as error:
            return refused(error.detail, error.status, error.errors)


QUICK = {"preset": "full", "depth": 2, "candidates": 4, "iterations": 1, "horizon": 2, "seed": 0}


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize(("fallback", "limits", "bound"), [(0, {"action_low": 0.3}, 0.3), (5, {}, 1)])
def test_after_a_fallback_out_of_reach_the_plan_starts_on_the_nearest_bound(cartpole, delay, fallback, limits, bound):
    server = Flaky(cartpole)
    options = {"fallback": [fallback], "delay": delay, "idle": [fallback], "max_action_change": 0.1}
    controller = server.client.controller(**options, **limits, **QUICK)
    server.fault = DOWN
    assert controller.act(HANGING) == fallback
    server.fault = None
    assert (controller.act(HANGING), controller.status) == (pytest.approx([bound]), "planned")


def test_limits_that_the_caller_contradicts_are_still_refused(cartpole):
    controller = cartpole.controller(max_action_change=0.1, previous_action=[0], **QUICK)
    controller.act(HANGING)
    with pytest.raises(RequestError, match="cannot both hold"):
        controller.act(HANGING, action_low=0.9)


WIDE = searched(1) | {"action": [1, 1], "actions": [[1, 1]]}
FAULTS = [None, None, DOWN, DOWN, httpx.ReadTimeout(""), (503, {}), (401, {}), (404, {})]
FAULTS += [(422, {"detail": "it is wrong", "errors": [{"pointer": "/history/0"}]}), (422, {"errors": [1, {}]})]
FAULTS += [(200, body) for body in (*NOT_PLANS[:4], WIDE, searched(7, -7), searched(0, feasible=False))]
FAULTS += [(200, searched(0, 0, source="middle")), (200, searched(0, history=64))]
OBSERVATIONS = [HANGING, HANGING, HANGING, [np.nan] * 5, [0.0], [1e39] * 5, {"pose": 1}]
ONE_OFFS = [{}, {}, {}, {"action_low": -1, "action_high": -0.9}, {"deadline_ms": 1e-6}, {"typo": 1}, {"goal": [0]}]


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "fallback": st.sampled_from([[0], [5]]),
            "action_low": st.just(0.3),
            "max_action_change": st.sampled_from([0, 0.1]),
            "delay": st.integers(0, 2),
            "on_infeasible": st.just("raise"),
        },
    ),
    st.lists(st.tuples(*map(st.sampled_from, (FAULTS, OBSERVATIONS, ONE_OFFS))), max_size=12),
)
def test_no_sequence_of_outages_and_replies_wedges_the_controller(cartpole, options, events):
    server = Flaky(cartpole)
    controller = server.client.controller(idle=[0], **options, **QUICK)
    for server.fault, observation, fields in events:
        with contextlib.suppress(RhoplanError):
            assert np.isfinite(controller.act(observation, **fields)).all()
    server.fault = None
    first, second = controller.act(HANGING), controller.act(HANGING)
    assert controller.status == "planned"
    assert options.get("action_low", -1) <= first.item() <= 1
    assert abs(second - first) <= options.get("max_action_change", 2)


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: "])
def test_a_reply_that_trickles_is_given_up_on_while_it_still_does(opening):
    stop, still_sending = threading.Event(), threading.Event()

    def trickle(listener):
        with listener.accept()[0] as connection, contextlib.suppress(OSError):
            connection.sendall(opening)
            for _ in range(2000):
                if stop.wait(0.01):
                    break
                connection.sendall(b" ")
            else:
                still_sending.clear()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        still_sending.set()
        threading.Thread(target=trickle, args=[listener], daemon=True).start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            controller = client.controller(timeout_s=0.2)
            with pytest.raises(PlanExhausted):
                controller.act([0])
            assert still_sending.is_set() and isinstance(controller.last_error, Timeout)
            stop.set()


def test_no_secret_reaches_a_message():
    seen = []

    def answer(request):
        seen.append(request.headers["Authorization"])
        raise DOWN

    with pytest.raises(Unavailable):
        Client(api_key=" s3cret\r\n", transport=httpx.MockTransport(answer)).models()
    assert seen == ["Bearer s3cret"]
    for options in ({"api_key": "s3cret\nmore"}, {"api_key": "s3creté"}, {"url": "http://me:s3cret@127.0.0.1"}):
        with pytest.raises(RhoplanError) as raised:
            Client(**options, transport=httpx.MockTransport(answer)).models()
        assert "s3cret" not in str(raised.value)
