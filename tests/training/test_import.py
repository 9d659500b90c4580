import os
import re

import numpy as np
import onnx
import pytest

import rhoplan
from commands import refusal, serve_side, train
from plants import A, B, import_arguments, imported, linear_graph, simulate, write_graph
from rhoplan.bundle.store import read_bundle

ADD = "next = Add(s, u)"


def not_onnx(path):
    path.write_text("version https://git-lfs.github.com/spec/v1")
    return path


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (not_onnx, "ONNX model"),
        (lambda path: path, "No such file"),
        (lambda path: write_graph(path, "next = Neg(s)", "float[rows, 2] s"), "and actions (rows, 1), apart or joined"),
        (lambda path: write_graph(path, ADD, "float[rows, 3] s, float[rows, 1] u"), "'s' (any, 3)"),
        (lambda path: write_graph(path, ADD, "int64[rows, 2] s, int64[rows, 1] u"), "INT64: export it with float32"),
        (lambda path: write_graph(path, "next = Neg(u)", outputs="float[rows, 1] next"), "has the shape (97, 1)"),
        (lambda path: write_graph(path, "a = Add(s, u) next = Reshape(a, one)", one=[1, 2]), "fixed batch size"),
        (lambda path: write_graph(path, "a = Sub(s, s) b = Div(a, a) next = Add(b, u)"), "NaN"),
        (lambda path: write_graph(path, "m = ReduceMean(s) a = Add(s, m) next = Add(a, u)"), "rest of its batch"),
        (lambda path: write_graph(path, "next = Nonsense(s, u)"), "does not load"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_graph_is_refused_with_the_cause(tmp_path, make, cause):
    message = refusal("rhoplan-train", *import_arguments(tmp_path / "out", make(tmp_path / "plant.onnx")))
    assert cause in message and "plant.onnx" in message and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"observation": "x,x"}, "given twice"),
        ({"angle": "theta"}, "is not among the observations"),
        ({"action_low": "1,2"}, "one for each of 1"),
        ({"action_low": 3}, "above --action-high"),
        ({"action_high": "inf"}, "finite"),
        ({"period": 0}, "above 0"),
    ],
    ids=str,
)
def test_wrong_options_are_refused(tmp_path, flags, cause):
    assert cause in refusal("rhoplan-train", *import_arguments(tmp_path / "out", linear_graph(tmp_path / "g"), **flags))


def test_without_data_it_plans_and_says_what_it_cannot_know(tmp_path):
    folder = imported(tmp_path / "plant", linear_graph(tmp_path / "plant.onnx"), horizon=7)
    model = rhoplan.load(folder)
    info, found = model.models()[0].raw, model.diagnose()
    assert (info["depths"], info["action_names"], info["presets"]) == ([1], ["u"], ["auto", "full", "paper"])
    assert (found.regime, found.rho, found.healthy) == ("undetermined", None, None) and "without data" in found.reason
    assert "without data" in " ".join(serve_side("diagnose", folder).split())
    plan = model.plan({"x": 0, "v": 0}, goal={"x": 3}, horizon=1, action_high=0, action_low=0)
    assert plan.predicted_return == -9 and len(model.plan([0, 0], goal=[1, 0]).actions) == 7
    for fields in ({"preset": "router"}, {"depth": "corrected"}, {"depth": 2}):
        with pytest.raises(rhoplan.RhoplanError, match="does not exist; there are 1"):
            model.plan([0, 0], goal=[1, 0], **fields)


def test_the_default_smoothing_does_not_depend_on_the_units(tmp_path):
    """The same plant and goal, in metres and in kilometres."""
    plans = []
    for unit in (1, 1e-3):
        model = rhoplan.load(imported(tmp_path / f"m{unit}", linear_graph(tmp_path / "g.onnx", b=unit * B)))
        plans.append(model.plan([0, 0], goal={"x": unit}, previous_action=[0], seed=0))
    assert plans[0].costs["_smoothing"] > 0
    np.testing.assert_allclose(plans[0].actions, plans[1].actions, atol=0.02)


def test_with_data_its_levels_are_diagnosed_and_calibrated(tmp_path):
    rng, state, rows = np.random.default_rng(0), np.zeros(2), ["time,x,v,u"]
    for step in range(400):
        action = np.clip(rng.normal(-state.sum(), 0.5), -2, 2)
        rows.append(f"{0.3 * step:.1f},{state[0]},{state[1]},{action}")
        state = A @ state + B[:, 0] * action + rng.normal(0, 0.003, 2)
    (tmp_path / "log.csv").write_text("\n".join(rows))
    graphs = linear_graph(tmp_path / "rough.onnx", b=0.7 * B), linear_graph(tmp_path / "true.onnx")
    model = rhoplan.load(imported(tmp_path / "plant", *graphs, data=tmp_path / "log.csv", horizon=6))
    found = model.diagnose()
    assert found.healthy and found.rho > 10 and found.best_depth == 2 and found.calibration
    assert model.plan([50, 0], goal=[0, 0]).raw["unfamiliar"] == ["x"]
    wrong = import_arguments(tmp_path / "other", *graphs, data=tmp_path / "log.csv", period=0.1)
    assert "100 ms" in refusal("rhoplan-train", *wrong)


def warnings_of(tmp_path, graph, **flags):
    return train(*import_arguments(tmp_path / "out", graph, **flags), "--json")["warnings"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("r = Div(s, s) a = Atan(r) b = Add(s, a) next = Add(b, u)", "for 'x', 'v' at rest.* atan2"),
        ("a = Add(u, two) b = Log(a) next = Add(s, b)", "with 'u' at its lower bound"),
        ("a = Sub(two, u) b = Div(u, a) next = Add(s, b)", "with 'u' at its upper bound"),
    ],
    ids=["rest", "lower", "upper"],
)
def test_a_nan_at_rest_or_at_a_bound_is_named(tmp_path, body, named):
    (warning,) = warnings_of(tmp_path, write_graph(tmp_path / "g.onnx", body, two=2.0))
    assert re.search(rf"g\.onnx gives NaN or an infinity .*{named}", warning)


def test_a_graph_too_slow_for_its_period_is_named(tmp_path):
    graph = linear_graph(tmp_path / "g.onnx")
    assert warnings_of(tmp_path, graph, period=1e6) == []
    (warning,) = warnings_of(tmp_path, graph, period=1e-9)
    assert "too slow for a --period of 0.001 µs" in warning


@pytest.mark.parametrize(
    ("limit", "cause"), [("reading.MAX_NODES", "3 nodes"), ("adapting.MAX_ROW_S", "it is too slow")]
)
def test_a_graph_past_a_limit_is_refused(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(f"rhoplan_training.models.imported.{limit}", -1)
    assert cause in refusal("rhoplan-train", *import_arguments(tmp_path / "out", linear_graph(tmp_path / "g.onnx")))


@pytest.mark.parametrize("grown", ["g.onnx", "g.data"])
def test_a_huge_graph_is_refused_unread_wherever_its_weights_are(tmp_path, grown):
    path = linear_graph(tmp_path / "g.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="g.data", size_threshold=0)
    assert warnings_of(tmp_path, path, period=1e6) == []
    os.truncate(tmp_path / grown, 300_000_000)
    assert "the limit is 268,435,456" in refusal("rhoplan-train", *import_arguments(tmp_path / "out", path))


def test_invariant_columns_are_stored_with_or_without_data(tmp_path):
    rng, graph = np.random.default_rng(0), linear_graph(tmp_path / "g.onnx")
    actions = rng.uniform(-2, 2, (200, 1))
    states = simulate([500, 0], actions) + rng.normal(0, 0.003, (200, 2))
    rows = np.column_stack([0.3 * np.arange(199), states[:-1], actions[1:]])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="time,x,v,u", comments="")
    bare = read_bundle(imported(tmp_path / "bare", graph, invariant="x")).manifest
    fed = read_bundle(imported(tmp_path / "fed", graph, invariant="x", data=tmp_path / "log.csv", horizon=3)).manifest
    assert (bare.invariant, bare.extent, fed.invariant, fed.extent.invariant) == ((0,), None, (0,), (0,))


WALL = "w = Sub(s, wall) r = Relu(w) p = MatMul(r, k) f = MatMul(s, a) g = Gemm(u, b, f) next = Add(g, p)"


@pytest.mark.parametrize(
    ("make", "flags", "cause"),
    [
        (linear_graph, {"invariant": "v"}, "depends on 'v', so that is not --invariant: 'x' moves otherwise"),
        (lambda path: linear_graph(path, [[1, 0.3], [-0.01, 0.9]]), {"invariant": "x"}, "'v' moves otherwise"),
        (
            lambda path: write_graph(path, WALL, wall=5.0, k=[[0, -1.0], [0, 0]], a=A.T, b=B.T),
            {"invariant": "x"},
            "at x = 10 than at 0",
        ),
        (linear_graph, {"invariant": "y"}, "--invariant 'y' is not among x, v"),
        (linear_graph, {"invariant": "x", "angle": "x"}, "is an --angle"),
    ],
    ids=["speed", "spring", "wall", "unknown", "angle"],
)
def test_a_column_that_matters_is_not_invariant(tmp_path, make, flags, cause):
    assert cause in refusal("rhoplan-train", *import_arguments(tmp_path / "out", make(tmp_path / "g.onnx"), **flags))


def test_a_derivative_and_a_prior_are_held_to_invariance_too(tmp_path):
    rates = linear_graph(tmp_path / "f.onnx", [[0, 1.0], [1e-5, -0.3]])  # As a network would, it follows x a little.
    arguments = [*import_arguments(tmp_path / "out", rates, invariant="x"), "--derivative"]
    train(*arguments)
    homing = write_graph(tmp_path / "p.onnx", "u = MatMul(s, k)", "float[n, 2] s", "float[n, 1] u", k=[[-1.0], [-1.0]])
    assert "p.onnx depends on 'x'" in refusal("rhoplan-train", *arguments, "--prior", homing)
    linear_graph(rates, [[0, 1.0], [-1, -0.3]])
    assert "f.onnx depends on 'x'" in refusal("rhoplan-train", *arguments)
