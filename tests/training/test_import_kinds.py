"""Imported graphs with disturbances, levels and attitudes."""

import numpy as np
import polars as pl
import pytest

import rhoplan
from commands import refusal, train
from plants import A, B, import_arguments, imported, linear_graph, simulate, write_graph
from rhoplan_training.models.imported.graphs import check_graph
from rhoplan_training.models.imported.signature import Contract

E = np.array([[0.0, 0.01], [0.2, 0.0]])  # Of the wind and the tide.
WEIGHTS = np.hstack([A, B, E]).T


def windy(path, inputs, joined, weights=WEIGHTS):
    declared = ", ".join(f"float[rows, {width}] {name}" for name, width in inputs.items())
    return write_graph(path, f"all = Concat<axis = 1>({joined}) next = MatMul(all, m)", declared, m=weights)


@pytest.mark.parametrize(
    ("inputs", "joined", "order"),
    [
        ({"a": 2, "b": 1, "c": 2}, "a, b, c", ()),
        ({"a": 2, "b": 3}, "a, b", ()),
        ({"a": 5}, "a", ()),
        ({"weather": 2, "action": 1, "state": 2}, "state, action, weather", ()),
        ({"d": 2, "s": 2, "a": 1}, "s, a, d", ()),
        ({"tide": 1, "s": 2, "wind": 1, "u": 1}, "s, u, wind, tide", ()),
        ({"a": 2, "b": 2, "c": 1}, "b, c, a", ("wind", "tide", "x", "v", "u")),
    ],
)
def test_disturbances_reach_their_inputs(tmp_path, inputs, joined, order):
    contract = Contract(("x", "v"), ("u",), "the next", ("x", "v"), order, disturbances=("wind", "tide"))
    rows = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)
    trial = rows[:, :2].copy(), rows[:, 2:].copy()
    checked = check_graph(windy(tmp_path / "g.onnx", inputs, joined), contract, trial)
    np.testing.assert_allclose(checked(*trial), rows @ WEIGHTS, atol=1e-6)


def windy_log(path, rows=120):
    rng, state, table = np.random.default_rng(0), np.zeros(2), []
    for row in range(rows):
        inputs = [rng.choice([-2, 0, 1]), 3 * np.sin(row / 4), 20 + np.cos(row / 9)]
        table.append([0.3 * row, *state, *inputs])
        state = np.r_[state, inputs] @ WEIGHTS
    pl.DataFrame(table, schema=["time", "x", "v", "u", "wind", "tide"], orient="row", strict=False).write_csv(path)
    return path


@pytest.mark.parametrize("form", ["next", "delta", "derivative"])
def test_each_form_of_graph_predicts_with_the_forecast(tmp_path, form):
    # Rates that do not depend on the state, so that Euler's step is exact.
    change = WEIGHTS * (np.arange(5) >= 2)[:, None]
    weights = {"next": change + np.eye(5, 2), "delta": change, "derivative": change / 0.3}[form]
    graph = windy(tmp_path / "g.onnx", {"s": 2, "u": 1, "d": 2}, "s, u, d", weights)
    arguments = import_arguments(tmp_path / "m", graph, disturbance="wind,tide", discrete="u=-2:0:1", horizon=4)
    train(*arguments, *[f"--{form}"] * (form != "next"))
    forecast = {"wind": [1, -2, 3, 0], "tide": 101_325}
    plan = rhoplan.load(tmp_path / "m").plan([0, 0], goal={"v": 1}, disturbances=forecast, predict=True)
    inputs = np.column_stack([plan.actions, forecast["wind"], [forecast["tide"]] * 4])
    assert set(plan.actions[:, 0]) <= {-2, 0, 1}
    np.testing.assert_allclose(plan.predicted_observations, np.cumsum(inputs @ change[2:], axis=0), 1e-5, 1e-3)


def test_logs_show_the_levels_and_a_wrong_order_of_disturbances(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rhoplan_training.checks.calibration.table.calibrated", lambda bundle, *_: bundle
    )  # It is slow.
    graph, log = windy(tmp_path / "g.onnx", {"a": 5}, "a"), windy_log(tmp_path / "log.csv")
    swapped = import_arguments(tmp_path / "m", graph, disturbance="tide,wind", discrete="u", data=log)
    assert "Its columns seem to be --disturbance wind,tide" in refusal("rhoplan-train", *swapped)
    model = rhoplan.load(imported(tmp_path / "m", graph, disturbance="wind,tide", discrete="u", data=log, horizon=5))
    (info,), rows = model.models(), pl.read_csv(log).to_numpy()
    assert (info.action_levels, info.action_high, info.disturbance_names) == ([[-2, 0, 1]], [1], ["wind", "tide"])
    assert (
        model.diagnose(episodes=[(rows[:, 1:3], rows[:-1, 3:4], rows[:-1, 4:])], space="observation").errors[1] < 1e-3
    )


def test_arrays_are_known_by_the_graphs_names(tmp_path):
    actions = np.random.default_rng(0).choice([-2.0, 2.0], (60, 1))
    np.savez(log := tmp_path / "log.npz", obs=[[0, 0], *simulate([0, 0], actions)], acts=actions, indices=np.empty(0))
    arguments = import_arguments(tmp_path / "m", linear_graph(tmp_path / "g.onnx", b=-B), data=log, sample_period=0.3)
    assert "give --discrete u, and if it can, --plain u" in refusal("rhoplan-train", *arguments)
    assert "with the opposite sign" in refusal("rhoplan-train", *arguments, "--plain", "u")


TURNING = """x, y, qx, qy, qz, qw = Split<axis = 1, num_outputs = 6>(s) v, w = Split<axis = 1, num_outputs = 2>(u)
    zz = Mul(qz, qz) ww = Mul(qw, qw) c = Sub(ww, zz) zw = Mul(qz, qw) n = Add(zw, zw)
    dx = Mul(v, c) slope = Mul(y, hill) vn = Mul(v, n) dy = Add(vn, slope)
    h = Mul(w, half) dz = Mul(h, qw) hz = Mul(h, qz) dw = Neg(hz) next = Concat<axis = 1>(dx, dy, qx, qy, dz, dw)"""


def test_a_body_turns_to_a_yaw_far_from_the_origin_unless_its_place_matters(tmp_path):
    def arguments(hill):
        signature = "float[rows, 6] s, float[rows, 2] u", "float[rows, 6] next"
        graph = write_graph(tmp_path / "g.onnx", TURNING, *signature, half=0.5, hill=hill)
        names = {"observation": "x,y,qx,qy,qz,qw", "action": "v,w", "quaternion": "qx,qy,qz,qw", "position": "x,y"}
        return [*import_arguments(tmp_path / "m", graph, **names, horizon=8), "--derivative"]

    assert "depends on 'y', so that is not a --position" in refusal("rhoplan-train", *arguments(-0.5))
    train(*arguments(0.0))
    plan = rhoplan.load(tmp_path / "m").plan(
        [4e6, 0, 0, 0, 0, -1], goal={"x": 4e6, "y": 1, "yaw": np.pi / 2}, predict=True
    )
    x, y, _, _, qz, qw = plan.predicted_observations[-1]
    assert (x - 4e6, y, 2 * qz * qw) == pytest.approx((0, 1, 1), abs=0.15)
