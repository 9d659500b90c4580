"""A user's differential equation inside the planner, against scipy, closed forms and the rows that really ran."""

from unittest import mock

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from commands import refusal, train
from plants import import_arguments, imported, linear_graph, write_graph
from rhoplan.bundle.store import read_bundle
from rhoplan.engine import plan_job
from rhoplan.engine.diagnose import DiagnoseRequest
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import InvalidRequest, TooLarge
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan.server.child import child_server
from servers import Scrape, connect

PERIOD = 0.05
# The force on a unit mass, beside the action: ONNX that makes f from x, v and a constant k.
WALL = "inside = Relu(x) f = Mul(inside, k)"
SPRING = "f = Mul(x, k)"
FRICTION = "way = Sign(v) f = Mul(way, k)"
SQUARE = "square = Mul(v, v) f = Mul(square, k)"
ROOT = "root = Sqrt(x) f = Mul(root, k)"
ASK = {"observation": [-0.1, 1.0], "goal": [-0.05, 0.0], "seed": 1, "predict": True}
SMALL = {"candidates": 24, "iterations": 2, "horizon": 6}


def mass(path, force, k):
    body = f"x, v = Split<axis = 1, num_outputs = 2>(s) {force} a = Add(u, f) next = Concat<axis = 1>(v, a)"
    return write_graph(path, body, k=float(k))


def load(folder, **limits):
    return WorldModelEngine(read_bundle(folder), RuntimeOptions(), Limits(**limits))


def derivative(folder, *graphs, **flags):
    train(*import_arguments(folder, *graphs, period=PERIOD, **flags), "--derivative")
    return folder


def engine_of(folder, force, k, **limits):
    return load(derivative(folder / "model", mass(folder / "f.onnx", force, k)), **limits)


def plan(engine, **fields):
    return engine.plan(PlanRequest.parse(ASK | fields))


def on_the_wall(start, actions):
    states = [start]
    for (u,) in actions:
        solved = solve_ivp(
            lambda _, y, u=u: [y[1], u - 1e4 * max(y[0], 0)], (0, PERIOD), states[-1], "DOP853", rtol=1e-11, atol=1e-11
        )
        states.append(solved.y[:, -1])
    return np.array(states[1:])


def write_log(path, start=(-0.1, 1.0)):
    actions = np.random.default_rng(0).uniform(-1, 2, (120, 1))
    states = np.vstack([[-0.1, 1.0], on_the_wall([-0.1, 1.0], actions)[:-1]]) + np.subtract(start, (-0.1, 1.0))
    np.savetxt(path, np.c_[PERIOD * np.arange(120), states, actions], delimiter=",", header="t,x,v,u", comments="")
    return path


@pytest.fixture(scope="module")
def wall(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wall")
    return derivative(folder / "wall", mass(folder / "f.onnx", WALL, -1e4))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A soft wall and the true one, with a prior and a log."""
    folder = tmp_path_factory.mktemp("whole")
    graphs = mass(folder / "soft.onnx", WALL, -2e3), mass(folder / "true.onnx", WALL, -1e4)
    gains = np.array([[-1.0], [-1.0]])
    prior = write_graph(folder / "prior.onnx", "u = MatMul(s, k)", "float[rows, 2] s", "float[rows, 1] u", k=gains)
    with mock.patch(
        "rhoplan_training.checks.calibration.table.calibrated", lambda bundle, *_, **__: bundle
    ):  # It is slow.
        return load(derivative(folder / "whole", *graphs, prior=prior, data=write_log(folder / "log.csv")))


@pytest.fixture
def runs(monkeypatch):
    """The rows of each run of a derivative."""
    seen, run = [], Graph.__call__

    def watched(graph, *inputs):
        seen.extend([len(inputs[0])] * graph.name.startswith("exit"))
        return run(graph, *inputs)

    monkeypatch.setattr(Graph, "__call__", watched)
    return seen


@pytest.mark.parametrize("tol", [None, 1e-2, 1e-5])
@pytest.mark.parametrize("start", [[-0.1, 1.0], [-0.3, 3.0], [0.01, 0.0]])
def test_a_plan_through_a_stiff_wall_agrees_with_scipy(wall, start, tol):
    reply = plan(load(wall), observation=start, tol=tol, candidates=32, iterations=2)
    assert (reply.settings.tol, reply.stopped, reply.compute.abandoned) == (tol or 1e-3, "done", 0)
    assert np.abs(reply.predicted_observations - on_the_wall(start, reply.actions)).max() < 10 * reply.settings.tol


def test_every_row_of_a_batch_meets_the_tolerance_over_a_decision(wall):
    rng, model = np.random.default_rng(0), load(wall).dynamics()
    z = rng.uniform([-0.1, -1], [0.02, 3], (150, 2)).astype(np.float32)
    actions = rng.uniform(-1, 1, (150, 1)).astype(np.float32)
    exact = [on_the_wall(start, [2 * action])[0] for start, action in zip(z.astype(float), actions, strict=True)]
    assert np.abs(model.step(z, actions, 1) - exact).max() < 1e-3


def test_dry_friction_stops_a_mass_and_holds_it(tmp_path):
    rng, model = np.random.default_rng(0), engine_of(tmp_path, FRICTION, -2).dynamics()
    v, u = rng.uniform(0, 0.1, 1000), rng.uniform(-1.9, 1.9, 1000)
    moving = np.minimum(v / (2 - u), PERIOD)
    exact = np.c_[v * moving - (2 - u) * moving**2 / 2, v - (2 - u) * moving]
    after = model.step(np.c_[0 * v, v].astype(np.float32), (u / 2)[:, None].astype(np.float32), 1)
    assert np.abs(after - exact).max() < 5e-3


def test_the_search_settles_on_the_goal_as_it_does_with_the_exact_next_state(tmp_path):
    exact = linear_graph(tmp_path / "g.onnx", [[1, PERIOD], [0, 1]], [[PERIOD**2 / 2], [PERIOD]])
    stepped = plan(load(imported(tmp_path / "stepped", exact, period=PERIOD)))
    integrated = plan(engine_of(tmp_path, SPRING, 0))
    assert integrated.predicted_return == pytest.approx(stepped.predicted_return, rel=1e-3)
    assert integrated.compute.field_evaluations == 11 * integrated.compute.predictor_calls
    assert (stepped.compute.field_evaluations, stepped.settings.tol) == (0, None)


def test_tol_is_refused_for_a_model_that_is_not_a_derivative(tmp_path):
    with pytest.raises(InvalidRequest, match="tol is for a model that was imported with --derivative"):
        plan(load(imported(tmp_path / "stepped", linear_graph(tmp_path / "g.onnx"))), tol=1e-3)


EVERYTHING = {"history": [[-0.05, 2.0]], "past_actions": [[1.0]], "pending_actions": [[2.0], [2.0]], "adapt": True}


@pytest.mark.parametrize("depth", [1, 2, "corrected", "cascade"])
def test_evaluations_are_counted_and_slices_hold_one_run_at_most(whole, runs, monkeypatch, depth):
    fields = SMALL | EVERYTHING | {"depth": depth}
    unsliced = plan(whole, **fields)
    assert unsliced.compute.field_evaluations == sum(runs)
    assert unsliced.surprise > (10 if depth == 1 else 100)  # The coarse level is held to its own, larger, usual error.
    runs.clear()
    monkeypatch.setattr(plan_job, "SLICE_S", 0)
    job, reply = whole.start(PlanRequest.parse(ASK | fields)), None
    assert not runs
    while reply is None:
        before, reply = len(runs), job.advance()
        assert len(runs) - before <= 1
    assert reply.model_dump(exclude={"timing"}) == unsliced.model_dump(exclude={"timing"})


def test_a_deadline_stops_a_decision_in_the_middle(wall, runs):
    engine = load(wall)
    runs.clear()
    reply = plan(engine, deadline_ms=1e-6, pending_actions=[[2.0]] * 5)
    assert (reply.source, reply.stopped, reply.predicted_observations) == ("middle", "deadline", None)
    assert reply.compute.field_evaluations == sum(runs) <= 1


def test_the_deepest_graph_corrects_a_cheap_one_and_judges_a_cascade(whole):
    def error(depth):
        reply = plan(whole, **SMALL | {"depth": depth, "iterations": 4})
        return np.abs(reply.predicted_observations - on_the_wall(ASK["observation"], reply.actions)).max()

    assert error("cascade") < 0.01
    assert error("corrected") < error(1)


def test_a_log_diagnoses_it(whole):
    found = whole.diagnose(DiagnoseRequest.parse({"horizon": 2}))
    assert found.healthy and found.best_depth == 2 and found.errors[2] < 1e-6 < found.errors[1]


def test_offsets_are_added_once_a_decision_however_many_steps_it_takes(wall):
    model, bias = load(wall).dynamics(), np.float32([0.001, 0.1])
    z, actions = np.float32([[-0.02, 1.0]]), np.zeros((3, 1, 1), np.float32)
    work = model.roll_out(z, actions, 1, bias, None)
    with pytest.raises(StopIteration) as end:
        while True:
            next(work)
    states = end.value.value[:, 0]
    assert states[1:] == pytest.approx(model.step(states[:-1], actions[:, 0], 1) + bias, abs=1e-3)


@pytest.mark.parametrize("depth", [2, "corrected", "cascade"])
def test_the_limit_is_never_passed_and_a_plan_that_it_cut_says_so(whole, runs, depth):
    fields, outcomes = SMALL | {"depth": depth}, []
    needed = plan(whole, **fields).compute.field_evaluations
    for limit in np.linspace(1000, needed, 9).astype(int).tolist():
        engine = WorldModelEngine(whole.bundle, RuntimeOptions(), Limits(max_field_evaluations=limit))
        runs.clear()
        try:
            reply = plan(engine, **fields)
            outcomes.append(reply.stopped)
            assert np.isfinite(np.array(reply.predicted_observations, float)).all()
        except TooLarge as error:
            outcomes.append("refused late" if runs else "refused")
            assert f"{limit:,}" in str(error)
        assert sum(runs) <= limit
    assert (outcomes[0], *outcomes[-2:]) == ("refused", "evaluations", "done")


def test_a_server_counts_the_evaluations_and_keeps_its_limit(wall):
    arguments = [
        "--workers",
        "1",
        "--no-zoo",
        "--default-model",
        "wall",
        "--models",
        str(wall.parent),
        "--max-field-evaluations",
        "50000",
    ]
    with child_server(args=arguments, env={"RHOPLAN_API_KEY": ""}) as server, connect(server) as http:
        counted = http.post("/plan", json=ASK | SMALL).json()["compute"]["field_evaluations"]
        assert http.post("/plan", json=ASK).status_code == 413
        lost = http.post("/plan", json=ASK | SMALL | {"observation": [-3e4, -3e4]})
        assert lost.status_code == 422 and "no plan could be integrated" in lost.json()["detail"]
        assert Scrape(http)("rhoplan_field_evaluations_total", model="wall") == counted > 0


def test_a_limit_that_the_prior_uses_up_is_an_error_and_not_a_plan(whole):
    engine = WorldModelEngine(whole.bundle, RuntimeOptions(), Limits(max_field_evaluations=170))
    with pytest.raises(TooLarge, match="passed the limit"):
        plan(engine, observation=[0.01, 1.0], candidates=1, iterations=1, horizon=4, smoothing=0)


def test_the_limit_binds_a_diagnosis_too(wall):
    episode = {"observations": [[0.0, 1.0]] * 30, "actions": [[0.0]] * 29}
    with pytest.raises(TooLarge, match="limit of 1,000 field evaluations"):
        load(wall, max_field_evaluations=1000).diagnose(DiagnoseRequest.parse({"episodes": [episode]}))


@pytest.mark.parametrize(
    ("force", "k", "start", "cause"),
    [
        (SQUARE, 100, [0.0, 1.0], "blow"),  # Infinite after 10 ms.
        (SPRING, 1e4, [1.0, 0.0], "too large for float32"),
        (SPRING, -1e12, [1e-6, 0.0], "too stiff"),
        (ROOT, 1, [0.01, -3.0], "NaN or an infinity"),
        (SPRING, 0, [1e5, 0.0], "float32 cannot hold x = 100000 that closely: send a tol of 0.0078"),
    ],
)
def test_a_field_that_cannot_be_integrated_gets_an_error_with_the_cause(tmp_path, force, k, start, cause):
    with pytest.raises(InvalidRequest, match=cause):
        plan(engine_of(tmp_path, force, k), observation=start, candidates=4, iterations=1, horizon=4)


def test_candidates_that_leave_the_field_are_counted_and_never_chosen(tmp_path):
    reply = plan(engine_of(tmp_path, ROOT, 0.01), observation=[0.1, 0.0], goal=[-1.0, None])
    assert reply.compute.abandoned > 0 and reply.predicted_return is not None
    assert np.min(np.array(reply.predicted_observations)[:, 0]) >= 0


def test_short_steps_are_not_lost_against_a_large_state(tmp_path):
    reply = plan(engine_of(tmp_path, SPRING, 0), observation=[3e4, 0.01], action_low=0, action_high=0, **SMALL)
    assert reply.predicted_observations[-1][0] == pytest.approx(3e4 + 0.01 * 6 * PERIOD, abs=1e-3)


def test_import_checks_the_tolerance_against_the_logs(tmp_path):
    graph, log = mass(tmp_path / "f.onnx", SPRING, 0), write_log(tmp_path / "log.csv", (1e5, 1.0))
    arguments = import_arguments(tmp_path / "model", graph, period=PERIOD)
    assert "--tol needs --derivative" in refusal("rhoplan-train", *arguments, "--tol", 0.1)
    assert "above 0" in refusal("rhoplan-train", *arguments, "--derivative", "--tol", "nan")
    assert "too large for float32" in refusal("rhoplan-train", *arguments, "--derivative", "--data", log)
    train(*arguments, "--derivative", "--tol", 0.1)
    assert plan(load(tmp_path / "model"), observation=[1e5, 0.0], **SMALL).settings.tol == 0.1
