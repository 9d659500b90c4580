"""A plan with no finite score is a refusal that names the cause, and never an action."""

import pytest

import rhoplan
from plants import imported, linear_graph, write_graph
from rhoplan_client import RequestError

BARRIER = {"goal": {"z": 2}, "costs": {"barrier": "-0.01 * log(3 - z)"}}
ABOVE = [0, 3.1, 0, 0, 0, 0]


def refusal(call, *arguments, **fields):
    with pytest.raises(RequestError) as refused:
        call(*arguments, **fields)
    assert refused.value.status == 422 and refused.value.no_finite_score
    return refused.value


@pytest.mark.parametrize("preset", ["auto", "full", "router", "paper"])
def test_a_cost_outside_its_domain_is_named(drone, preset):
    error = refusal(drone.plan, ABOVE, preset=preset, **BARRIER)
    assert "costs['barrier']" in error.detail and error.errors[0]["pointer"] == "/costs/barrier"


def test_so_is_a_constraint_beside_a_prior(cartpole):
    error = refusal(cartpole.plan, [0, 1, 0, 0, 0], constraints={"odd": "sqrt(-1 - position[0]**2) < 1"})
    assert "constraints['odd']" in error.detail


def test_a_controller_falls_back_or_raises(drone):
    refusal(drone.controller(**BARRIER).act, ABOVE)
    controller = drone.controller(fallback=[0.4, 0], **BARRIER)
    assert controller.act(ABOVE).tolist() == [0.4, 0] and controller.status == "fallback"


def test_a_graph_that_gives_nan_is_named(tmp_path):
    body = "shifted = Add(s, k) root = Sqrt(shifted) none = Sub(root, root) same = Add(s, none) next = Add(same, u)"
    graph = write_graph(tmp_path / "g.onnx", body, k=50.0)
    model = rhoplan.load(imported(tmp_path / "root", graph))
    for task in ({"goal": [1, 0]}, {"costs": {"effort": "u**2"}}):
        assert "graph gives NaN" in refusal(model.plan, [-100, 0], **task).detail


def test_so_is_a_prior(tmp_path):
    body = "sum = MatMul(s, k) shifted = Add(sum, c) u = Sqrt(shifted)"
    prior = write_graph(tmp_path / "p.onnx", body, "float[rows, 2] s", "float[rows, 1] u", k=[[1.0], [0.0]], c=50.0)
    model = rhoplan.load(imported(tmp_path / "guided", linear_graph(tmp_path / "g.onnx"), prior=prior))
    assert "prior gives NaN" in refusal(model.plan, [-100, 0], preset="policy").detail
    assert model.plan([-100, 0], goal=[0, 0]).action[0] > 1
