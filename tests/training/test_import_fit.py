"""A graph that is not what its options say is refused, and the refusal's advice gives the right plant."""

import re

import numpy as np
import pytest
import scipy.linalg

import rhoplan
from commands import refusal, train
from plants import A, B, import_arguments, linear_graph, simulate, write_graph

RATES = scipy.linalg.logm(np.block([[A, B], [np.eye(3)[2:]]]))[:2].real / 0.3
CHANGE = np.hstack([A - np.eye(2), B])
NEXT = np.hstack([A, B])


@pytest.fixture(autouse=True)
def uncalibrated(monkeypatch):
    """Calibration takes seconds, and comes after every check."""
    monkeypatch.setattr("rhoplan_training.checks.calibration.table.calibrated", lambda bundle, *_: bundle)


def log(folder, noise=0.001, start=0.0, push=2.0):
    rng = np.random.default_rng(0)
    actions = rng.uniform(-push, push, (300, 1))
    states = simulate([start, 0], actions) + rng.normal(0, noise, (300, 2))
    rows = np.column_stack([0.3 * np.arange(299), states[:-1], actions[1:]])
    np.savetxt(folder / "log.csv", rows, delimiter=",", header="time,x,v,u", comments="")
    return folder / "log.csv"


def joined(folder, matrix):
    return write_graph(folder / "g.onnx", "next = MatMul(j, w)", "float[n, 3] j", w=np.transpose(matrix))


def predicts_the_plant(folder):
    held = {"action_low": 1, "action_high": 1, "predict": True}
    plan = rhoplan.load(folder).plan({"x": 1, "v": 2}, goal={"x": 0}, **held)
    return plan.raw["predicted_observations"][0] == pytest.approx(NEXT @ [1, 2, 1], abs=2e-3)


@pytest.mark.parametrize("with_data", [False, True], ids=["alone", "data"])
@pytest.mark.parametrize(
    ("matrix", "wrong", "advice", "right"),
    [
        (CHANGE, [], "with --delta", ["--delta"]),
        (RATES, [], "with --derivative", ["--derivative"]),
        (NEXT, ["--delta"], "leave out --delta", []),
        (NEXT, ["--derivative"], "leave out --delta and --derivative", []),
        (NEXT[:, [2, 0, 1]], [], "--inputs", ["--inputs", "u,x,v"]),
    ],
    ids=["change", "rate", "not a change", "not a rate", "actions first"],
)
def test_a_misread_graph_is_refused_and_the_advice_works(tmp_path, with_data, matrix, wrong, advice, right):
    data = {"data": log(tmp_path)} if with_data else {}
    arguments = import_arguments(tmp_path / "out", joined(tmp_path, matrix), horizon=3, **data)
    assert advice in refusal("rhoplan-train", *arguments, *wrong) and not (tmp_path / "out").exists()
    train(*arguments, *right)
    assert predicts_the_plant(tmp_path / "out")


@pytest.mark.parametrize(
    ("matrix", "flags", "cause"),
    [
        (CHANGE, ["--derivative"], "import it with --delta"),
        (RATES, ["--delta"], "import it with --derivative"),
        (NEXT[::-1, [1, 0, 2]], [], "seem to be --observation v,x"),
        (NEXT * [1, 1, -1], [], "'u' with the opposite sign"),
        (np.eye(2, 3) + 4 * CHANGE, [], "4 times the logs'"),
        (NEXT * [[1], [5]], [], "misses 'v' most.* standardisation"),
    ],
    ids=["change as rate", "rate as change", "columns", "sign", "period", "units"],
)
def test_the_logs_name_the_likely_cause(tmp_path, matrix, flags, cause):
    arguments = import_arguments(tmp_path / "out", joined(tmp_path, matrix), data=log(tmp_path))
    assert re.search(f"error of predicting no change.*{cause}", refusal("rhoplan-train", *arguments, *flags))


def test_every_depth_is_held_to_the_logs(tmp_path):
    graphs = joined(tmp_path, CHANGE), linear_graph(tmp_path / "true.onnx")
    assert "g.onnx is refused" in refusal(
        "rhoplan-train", *import_arguments(tmp_path / "out", *graphs, data=log(tmp_path))
    )


def test_the_true_graph_passes_on_logs_that_are_mostly_noise(tmp_path):
    arguments = import_arguments(tmp_path / "out", joined(tmp_path, NEXT), data=log(tmp_path, noise=0.1, push=0.02))
    train(*arguments)
    assert predicts_the_plant(tmp_path / "out")


def test_logs_at_a_large_coordinate_name_invariant(tmp_path):
    arguments = import_arguments(tmp_path / "out", joined(tmp_path, CHANGE), data=log(tmp_path, start=4e8), horizon=3)
    assert "--invariant x" in refusal("rhoplan-train", *arguments, "--delta")
    assert not any("float32" in each for each in train(*arguments, "--delta", "--invariant", "x", "--json")["warnings"])
    assert rhoplan.load(tmp_path / "out").plan([4e8, 0], goal={"x": 4e8 + 3}).actions[0][0] > 0.5


def test_a_plant_that_really_forgets_passes_by_its_logs_or_on_trust(tmp_path):
    a, actions = np.diag([0.05, 0.1]), np.random.default_rng(0).uniform(-2, 2, (200, 1))
    arguments = import_arguments(tmp_path / "out", linear_graph(tmp_path / "g.onnx", a), horizon=3)
    assert "add --trust" in refusal("rhoplan-train", *arguments)
    assert "is taken on trust" in train(*arguments, "--trust", "--json")["warnings"][0]
    rows = np.column_stack([0.3 * np.arange(199), simulate([0, 0], actions, a)[:-1], actions[1:]])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="time,x,v,u", comments="")
    arguments[arguments.index(tmp_path / "out")] = tmp_path / "fed"
    assert not any("trust" in each for each in train(*arguments, "--data", tmp_path / "log.csv", "--json")["warnings"])


@pytest.mark.parametrize(("centre", "scale"), [(0.0, 1.0), (300.0, 5.0), (0.0, 1e-3)], ids=["unit", "kelvins", "mm"])
def test_a_network_that_is_flat_outside_its_data_is_no_change(tmp_path, centre, scale):
    body = "c = Sub(s, centre) d = Div(c, scale) e = Add(d, u) t = Tanh(e) f = Mul(t, scale) next = Add(f, centre)"
    graph = write_graph(tmp_path / "g.onnx", body, centre=centre, scale=scale)
    train(*import_arguments(tmp_path / "out", graph, action_low=-0.1, action_high=0.1, horizon=3))
    assert (tmp_path / "out").exists()
