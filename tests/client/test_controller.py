import json

import httpx
import numpy as np
import pytest

from rhoplan_client import Client, PlanExhausted, RequestError, RhoplanError, Timeout, Unavailable


@pytest.fixture
def scripted(cartpole):
    """A client whose server plays a script: a list of actions, an exception, or a ready response."""
    template = cartpole.plan([0, 1, 0, 0, 0]).raw

    def make(*script, history=0):
        replies, sent = iter(script), []

        def answer(request):
            sent.append(json.loads(request.content))
            reply = next(replies)
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, httpx.Response):
                return reply
            actions = [[value] for value in reply]
            return httpx.Response(
                200,
                json=template
                | {"action": actions[0], "actions": actions, "history": history, "history_wanted": history + 1},
            )

        return Client(transport=httpx.MockTransport(answer)), sent

    return make


def test_it_carries_the_warm_start_history_and_previous_action(scripted):
    client, sent = scripted([1, 2, 3], [4, 5, 6], [7, 8, 9], [0], history=1)
    controller, buffer = client.controller("m", seed=10, preset="full"), np.zeros(1)
    for value in range(3):
        buffer[0] = value
        controller.act(buffer)
    assert sent[0] == {"model": "m", "observation": [0], "preset": "full", "seed": 10, "adapt": "auto"}
    carried = {"observation": [2], "warm_start": [[5], [6]], "previous_action": [4], "seed": 12}
    assert sent[2] == sent[0] | carried | {"history": [[0], [1]], "past_actions": [[1], [4]]}
    controller.reset()
    controller.act([0])
    assert sent[3] == sent[0]


def test_delayed_actions_are_sent_as_pending(scripted):
    client, sent = scripted([1, 2], [3, 4], [5, 6])
    controller = client.controller(delay=2, idle=[0])
    assert [controller.act([0])[0] for _ in range(3)] == [1, 3, 5]
    assert [request["pending_actions"] for request in sent] == [[[0], [0]], [[0], [1]], [[1], [3]]]


def test_a_late_or_failed_reply_plays_the_rest_of_the_plan_then_raises(scripted, caplog):
    client, _ = scripted([1, 2, 3], httpx.ReadTimeout(""), httpx.Response(503), httpx.ConnectError("down"))
    controller = client.controller()
    played = [(controller.act([0])[0], controller.status, type(controller.last_error)) for _ in range(3)]
    assert played == [(1, "planned", type(None)), (2, "replayed", Timeout), (3, "replayed", Unavailable)]
    assert "no new plan" in caplog.text
    with pytest.raises(PlanExhausted, match="down"):
        controller.act([0])


def test_the_fallback_holds_until_the_server_is_back(scripted):
    client, sent = scripted(httpx.ConnectError(""), httpx.Response(502, text="<html>"), [4, 5])
    controller = client.controller(fallback=[-1])
    assert [(controller.act([0])[0], controller.status) for _ in range(3)] == [(-1, "fallback")] * 2 + [(4, "planned")]
    assert sent[2]["previous_action"] == [-1] and "warm_start" not in sent[2]


def test_a_refusal_is_never_played_over(scripted):
    client, _ = scripted([1, 2], httpx.Response(422, json={"detail": "observation has 2 numbers"}))
    controller = client.controller(fallback=[0])
    controller.act([0])
    with pytest.raises(RequestError, match="has 2 numbers"):
        controller.act([0, 0])


def test_a_full_server_says_when_to_retry(scripted):
    client, _ = scripted(httpx.Response(503, headers={"Retry-After": "2"}, json={"detail": "full"}))
    with pytest.raises(Unavailable) as refused:
        client.plan([0])
    assert refused.value.retry_after_s == 2


def test_a_url_needs_its_scheme():
    with pytest.raises(RhoplanError, match="http://"):
        Client("localhost:8000")
