"""Flow networks through the real server."""

import json
import math

import pytest

import rhoplan
from rhoplan_client import Client
from servers import HANGING, Scrape, connect

INPUTS = [[0.1, 0.4], [1e30, 1], [-0.5, 0.2], [3e38, -3e38]]


def test_wild_inputs_leave_their_neighbours_alone_and_every_force_is_counted(server):
    with connect(server) as http:
        before = Scrape(http)
        reply = Client(server.url).infer(INPUTS, model="spirals", tol=0.03, trace=True)
        after = Scrape(http)
    assert [result.status for result in reply.results] == ["ok", "min_step", "ok", "non_finite"]
    alone = rhoplan.load("spirals").infer(INPUTS[::2], tol=0.03, trace=True)
    assert [result.raw for result in reply.results[::2]] == [result.raw for result in alone.results]

    forces = sum(result.field_evaluations for result in reply.results)
    assert reply.compute.field_evaluations == forces
    for name in ("rhoplan_field_evaluations_total", "rhoplan_request_field_evaluations_sum"):
        assert after(name, model="spirals") - before(name, model="spirals") == forces


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"tol": 0}, 422, "not positive"),
        ({"tol": -0.1}, 422, "not positive"),
        ({"tol": math.nan}, 422, "finite"),
        ({"tol": 1e-12}, 422, "float32"),
        ({"tol": 0.1, "steps": 8}, 422, "both tol and steps"),
        ({"inputs": [[0, 1], [2]]}, 422, "inputs[1] has 1 numbers"),
        ({"inputs": []}, 422, "empty"),
        ({"model": "cartpole-swingup"}, 422, "is a world model"),
        ({"steps": 10**9}, 413, "over the limit"),
    ],
)
def test_a_refusal_says_why(server, fields, status, cause):
    with connect(server) as http:
        response = http.post("/infer", content=json.dumps({"model": "moons", "inputs": [[0, 1]], **fields}))
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_a_flow_model_does_not_plan(server):
    with connect(server) as http:
        response = http.post("/plan", json={"model": "moons", "observation": HANGING})
    assert response.status_code == 422
    assert "is a flow model" in response.json()["detail"]
