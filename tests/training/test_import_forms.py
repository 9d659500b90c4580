"""The same plant, in each form that an exporter writes, gives the same bundle's graph."""

import re

import numpy as np
import onnx
import pytest

import rhoplan
from commands import refusal, train
from plants import A, B, import_arguments, linear_graph, write_graph
from rhoplan.bundle.store import read_bundle
from rhoplan.errors import InvalidRequest
from rhoplan.runtime.graph import Graph, RuntimeOptions

STATES, ACTIONS = np.split(np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32), [2], axis=1)
NEXT = STATES @ A.T + ACTIONS @ B.T
WEIGHTS = {"a": A.T, "b": B.T, "w": np.hstack([A, B]).T}
TWO = "float[n, 2] s, float[n, 1] u"
STEP = "f = MatMul(s, a) g = MatMul(u, b) next = Add(f, g)"
COLUMNS = "j = Concat<axis=1>(x, v, u) k = MatMul(j, w)"


def stored(tmp_path, graph, *flags, name="exit_01", **options):
    """The graph that a server would run, and the warnings."""
    arguments = import_arguments(tmp_path / "out", graph, **{"period": 1e3, "horizon": 3} | options)
    warnings = train(*arguments, *flags, "--json")["warnings"]
    return Graph(read_bundle(tmp_path / "out").files, name, RuntimeOptions()), warnings


def form(body, inputs=TWO, outputs="float[] next", **weights):
    return lambda path: write_graph(path, body, inputs, outputs, **WEIGHTS | weights)


FORMS = {
    "joined": form("next = MatMul(x, w)", "float[n, 3] x"),
    "skl2onnx": form("y = MatMul(X, w) next = Reshape(y, flat)", "float[?, 3] X", "float[?, 1] next", flat=[-1, 1]),
    "minus one": form(STEP, "float[-1, 2] s, float[-1, 1] u", "float[-1, 2] next"),
    "no shapes": form(STEP, "float[] s, float[] u"),
    "batch of one": form(f"{STEP} y = Reshape(next, one)", "float[1, 2] s, float[1, 1] u", "float[1, 2] y", one=[1, 2]),
    "batch of three": form(STEP, "float[3, 2] s, float[3, 1] u"),
    "one input fixed": form(STEP, "float[n, 2] s, float[1, 1] u"),
    "no batch": form(STEP, "float[2] s, float[1] u"),
    "no batch, columns": form("f = MatMul(a, s) g = MatMul(b, u) next = Add(f, g)", "float[2] s, float[1] u", a=A, b=B),
    "batch last": form("next = MatMul(w, x)", "float[3, n] x", w=np.hstack([A, B])),
    "image-like": form("f = Flatten(x) next = MatMul(f, w)", "float[n, 1, 1, 3] x"),
    "actions first": form(STEP, "float[n, 1] u, float[n, 2] s"),
    "unread time": form(STEP, f"float t, {TWO}"),
    "variance first": form(f"{STEP} log_var = Neg(s)", outputs="float[] log_var, float[] next"),
    "reward first": form(f"{STEP} y = Neg(u) z = Shape(u)", outputs="float[] y, int64[2] z, float[] next"),
    "an input a column": form(COLUMNS, "float[n, 1] u, float[n, 1] v, float[n, 1] x", "float[] k"),
    "an output a column": form(
        f"{STEP} next_x, next_v = Split<axis=1, num_outputs=2>(next)", outputs="float[] next_v, float[] next_x"
    ),
    "float64": form(  # onnxruntime has Tan and Atan only in float32.
        "c = CastLike(a, s) d = CastLike(b, s) f = MatMul(s, c) g = MatMul(u, d) t = Atan(g) h = Tan(t) y = Add(f, h)",
        "double[n, 2] s, double[n, 1] u",
        "double[] y",
    ),
}


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_each_form_predicts_the_same_without_a_warning(tmp_path, make):
    graph, warnings = stored(tmp_path, make(tmp_path / "g.onnx"))
    np.testing.assert_allclose(graph(STATES, ACTIONS), NEXT, atol=1e-5)
    np.testing.assert_allclose(graph(STATES[:1], ACTIONS[:1]), NEXT[:1], atol=1e-5)
    assert warnings == []


@pytest.mark.parametrize(
    ("first", "second", "swapped"),
    [
        ("actions", "observations", True),
        ("serving_default_controlInput", "input_1", True),
        ("input_1", "state", True),
        ("u", "x", True),
        ("a", "b", False),
        ("input_1", "input_2", False),
    ],
)
def test_inputs_of_one_width_are_bound_by_name(tmp_path, first, second, swapped):
    state, action = (second, first) if swapped else (first, second)
    body, inputs = f"g = Mul({action}, half) next = Add({state}, g)", f"float[n, 2] {first}, float[n, 2] {second}"
    graph, _ = stored(tmp_path, write_graph(tmp_path / "g.onnx", body, inputs, half=0.5), action="p,q")
    np.testing.assert_allclose(graph(STATES, 3 * STATES), 2.5 * STATES, rtol=1e-6)


def test_a_limit_on_the_whole_input_is_not_shared_by_a_batch(tmp_path):
    """It acts only beyond any state of the trial."""
    body = f"{STEP} top = ReduceMax(s) over = Sub(top, far) cut = Relu(over) y = Sub(next, cut)"
    make = form(body, "float[1, 2] s, float[1, 1] u", "float[1, 2] y", far=1e6)
    graph, (warning,) = stored(tmp_path, make(tmp_path / "g.onnx"))
    np.testing.assert_allclose(graph(np.vstack([STATES[:4], np.float32([2e6, 0])]), ACTIONS)[:4], NEXT[:4], atol=1e-5)
    assert "a row at a time" in warning


def test_a_fixed_batch_whose_rows_mix_is_refused(tmp_path):
    make = form(
        f"{STEP} m = ReduceMean(s, rows) y = Sub(next, m)", "float[4, 2] s, float[4, 1] u", "float[] y", rows=[0]
    )
    assert "eval mode" in refusal("rhoplan-train", *import_arguments(tmp_path / "out", make(tmp_path / "g.onnx")))


def test_of_two_like_outputs_the_first_is_named_and_the_other_can_be_chosen(tmp_path):
    path = form(f"{STEP} p = Identity(s) q = Identity(next)", outputs="float[] p, float[] q")(tmp_path / "g.onnx")
    graph, (warning,) = stored(tmp_path, path)
    assert "the first, 'p', is used" in warning and (graph(STATES, ACTIONS) == STATES).all()
    graph, warnings = stored(tmp_path / "again", path, output="q")
    assert np.allclose(graph(STATES, ACTIONS), NEXT, atol=1e-5) and not warnings
    assert "not among its outputs, p, q" in refusal(
        "rhoplan-train", *import_arguments(tmp_path / "o", path, output="r")
    )


def test_a_derivative_and_a_prior_are_adapted_too(tmp_path):
    rates = form("next = MatMul(x, w)", "float[1, 3] x", w=[[0, 0], [1, -0.3], [0, 1]])(tmp_path / "f.onnx")
    body = "c = CastLike(k, s) value = ReduceSum(s, one) action = MatMul(s, c)"
    prior = form(body, "double[1, 2] s", "double[] value, double[] action", k=[[-1.0], [-2]], one=[1])
    policy, _ = stored(tmp_path, rates, "--derivative", prior=prior(tmp_path / "p.onnx"), period=0.3, name="prior")
    np.testing.assert_allclose(policy(STATES), STATES @ [[-1], [-2]], atol=1e-6)
    plan = rhoplan.load(tmp_path / "out").plan([0, 1], goal=[0, 0], action_low=0, action_high=0, predict=True)
    assert plan.raw["predicted_observations"][0] == pytest.approx([(1 - np.exp(-0.09)) / 0.3, np.exp(-0.09)], abs=1e-3)


@pytest.mark.parametrize("delta", [False, True], ids=["float64", "delta"])
def test_steps_at_a_large_coordinate_are_kept_or_refused(tmp_path, delta):
    path, flags = tmp_path / "g.onnx", ["--delta"] if delta else []
    linear_graph(path, A - np.eye(2)) if delta else FORMS["float64"](path)
    train(*import_arguments(tmp_path / "bare", path), *flags)
    with pytest.raises(InvalidRequest, match="--invariant x"):
        rhoplan.load(tmp_path / "bare").plan([4e6, 0], goal={"x": 4e6 + 1})
    train(*import_arguments(tmp_path / "out", path, invariant="x"), *flags)
    controller, state = rhoplan.load(tmp_path / "out").controller(), np.array([4e6, 0])
    for _ in range(25):
        state = A @ state + B @ controller.act(state, goal={"x": 4e6 + 1})
    assert state[0] - 4e6 == pytest.approx(1, abs=0.01)


def test_steps_too_fine_for_a_plan_to_notice_their_loss_are_named(tmp_path):
    path = linear_graph(tmp_path / "g.onnx", np.zeros((2, 2)), [[1e-6], [0.4]])
    (warning,) = stored(tmp_path, path, "--delta")[1]
    assert "moves 'x' by so little that float32 loses its steps beyond ±0.84" in warning
    assert stored(tmp_path / "again", path, "--delta", invariant="x")[1] == []


def test_an_opset_that_is_too_new_is_refused_and_the_newest_named_works(tmp_path):
    model = onnx.load(path := linear_graph(tmp_path / "g.onnx"))
    model.opset_import[0].version, model.ir_version = 99, onnx.IR_VERSION
    onnx.save(model, path)
    message = refusal("rhoplan-train", *import_arguments(tmp_path / "out", path))
    model.opset_import[0].version = int(re.search(r"opset 99, and this onnxruntime runs none after (\d+)", message)[1])
    onnx.save(model, path)
    np.testing.assert_allclose(stored(tmp_path, path)[0](STATES, ACTIONS), NEXT, atol=1e-5)


def test_a_hidden_state_beside_a_joined_input_becomes_columns(tmp_path):
    body = "next = MatMul(x, w) h_out = Neg(h_in) c_out = Abs(c_in)"
    inputs, outputs = "float[n, 3] x, float[n, 1] h_in, float[n, 1] c_in", "float[] c_out, float[] h_out, float[] next"
    path = form(body, inputs, outputs)(tmp_path / "g.onnx")
    message = refusal("rhoplan-train", *import_arguments(tmp_path / "out", path))
    observation, inputs = re.search(r"--observation (\S+) --inputs (\S+)", message).groups()
    graph, _ = stored(tmp_path, path, observation=observation, inputs=inputs)
    expected = np.column_stack([NEXT, -STATES[:, 0], np.abs(STATES[:, 1])])
    np.testing.assert_allclose(graph(np.hstack([STATES, STATES]), ACTIONS), expected, atol=1e-5)


def test_an_old_graph_that_lists_its_weights_as_inputs_is_imported(tmp_path):
    path = form("f = Flatten(x) next = MatMul(f, w)", "float[n, 3, 1, 1] x, float[3, 2] w")(tmp_path / "g.onnx")
    model = onnx.load(path)
    model.opset_import[0].version, model.ir_version = 8, 3
    onnx.save(model, path)
    np.testing.assert_allclose(stored(tmp_path, path)[0](STATES, ACTIONS), NEXT, atol=1e-5)


def test_missing_weights_are_named(tmp_path):
    path = linear_graph(tmp_path / "g.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="g.data", size_threshold=0)
    (tmp_path / "g.data").unlink()
    assert "g.data, which is missing" in refusal("rhoplan-train", *import_arguments(tmp_path / "out", path))


def looping(path, going, trips='""'):
    """The plant, passed through a Loop that goes on while `going` gives true."""
    body = f"body = b (int64 i, bool c, float[] p) => (bool d, float[] q) {{ q = Identity(p) {going} }}"
    loop = f"{STEP} yes = Constant<value = bool {{1}}>() y = Loop({trips}, yes, next) <{body}>"
    return form(loop, outputs="float[] y", three=3, far=1e6)(path)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("reading.MAX_TRIPS", 100, "had not ended"), ("running.MAX_CALL_S", 0.05, "within 0.05 s")],
)
def test_an_endless_loop_is_refused_by_its_trips_or_its_time(tmp_path, monkeypatch, limit, value, cause):
    monkeypatch.setattr("rhoplan_training.models.imported.reading.MAX_TRIPS", 2**62)
    monkeypatch.setattr(f"rhoplan_training.models.imported.{limit}", value)
    path = looping(tmp_path / "g.onnx", "d = Identity(c)")
    assert cause in refusal("rhoplan-train", *import_arguments(tmp_path / "out", path))


def test_a_loop_that_ends_is_kept_and_cannot_hang_a_server(tmp_path):
    graph, _ = stored(tmp_path, looping(tmp_path / "g.onnx", "d = Identity(c)", trips="three"))
    np.testing.assert_allclose(graph(STATES, ACTIONS), NEXT, atol=1e-5)
    far_off = looping(tmp_path / "g.onnx", "top = ReduceMax<keepdims=0>(p) d = Greater(top, far)")
    with pytest.raises(Exception, match="trip_limit"):
        stored(tmp_path / "again", far_off)[0].within(60, STATES + 1e7, ACTIONS)
