"""A refusal's fields as data, alike in process and over HTTP."""

import json

import pytest

from rhoplan.errors import InvalidRequest, NoFiniteScore
from rhoplan.server.problems import problem
from rhoplan_client import Client, RequestError
from servers import HANGING

CASES = [
    ({"observation": [0]}, ["/observation"]),
    ({"observation": {"position": [0], "velocity": [0, 0]}}, ["/observation/position"]),
    ({"history": [HANGING, [0]]}, ["/history/1"]),
    ({"history": [[0, 0, 1e39, 0, 0]]}, ["/history/0/2"]),
    ({"history": [HANGING, [0, "1"]]}, ["/history/1/1"]),
    ({"past_actions": [[0]]}, ["/past_actions"]),
    ({"warm_start": [[0], [0, 0]]}, ["/warm_start/1"]),
    ({"action_low": 2}, ["/action_low"]),
    ({"max_action_change": 0.1, "previous_action": [5]}, ["/max_action_change", "/previous_action"]),
    ({"horizon": 0, "a/b~": 1}, ["/a~1b~0", "/horizon"]),
]


@pytest.mark.parametrize(("fields", "pointers"), CASES)
def test_a_refusal_points_at_its_fields(cartpole, server, fields, pointers):
    with Client(server.url) as client:
        for planner in (cartpole, client):
            with pytest.raises(RequestError) as raised:
                planner.plan(**{"observation": HANGING, "model": "cartpole-swingup", **fields})
            assert sorted(each["pointer"] for each in raised.value.errors) == pointers
            assert all(each["detail"] for each in raised.value.errors) and not raised.value.no_finite_score


@pytest.mark.parametrize(("field", "pointer"), [("costs.barrier", "/costs/barrier"), ([], "")])
def test_no_finite_score_is_known_by_its_code(field, pointer):
    error = NoFiniteScore("why", field=field)
    sent = json.loads(problem(error.status, error.detail, errors=error.errors).body)
    assert sent["errors"] == [{"pointer": pointer, "detail": "why", "code": "no_finite_score"}]
    assert RequestError(sent["detail"], sent["status"], sent["errors"]).no_finite_score


def test_many_long_causes_still_make_a_short_refusal():
    error = InvalidRequest('"\ud800' * 5000, field=["é" * 500] * 50)
    body = problem(error.status, error.detail, errors=error.errors).body
    assert len(body) < 4096 and json.loads(body)["errors"]
