import numpy as np
import pytest

import rhoplan
from commands import refusal, serve_side
from plants import A, B, import_arguments, imported, linear_graph, write_graph

ADD = "next = Add(s, u)"


def not_onnx(path):
    path.write_text("version https://git-lfs.github.com/spec/v1")
    return path


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (not_onnx, "ONNX model"),
        (lambda path: path, "No such file"),
        (lambda path: write_graph(path, "next = Neg(s)", "float[rows, 2] s"), "must have 2 inputs"),
        (lambda path: write_graph(path, ADD, "float[rows, 1] u, float[rows, 2] s"), "'u' has the shape (any, 1)"),
        (lambda path: write_graph(path, ADD, "float[1, 2] s, float[1, 1] u"), "fixed batch size of 1"),
        (lambda path: write_graph(path, ADD, "double[rows, 2] s, double[rows, 1] u"), "DOUBLE; expected float32"),
        (lambda path: write_graph(path, "next = Neg(u)", outputs="float[rows, 1] next"), "has the shape (96, 1)"),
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
        ({"angle": "theta"}, "is not among x, v"),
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
    assert "0.1 s" in refusal("rhoplan-train", *wrong)
