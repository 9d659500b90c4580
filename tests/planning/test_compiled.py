"""The compiled path, against the graphs that it stands in for."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rhoplan.bundle.body import frame_changes
from rhoplan.bundle.store import read_bundle, seal
from rhoplan.bundle.world_model import NETWORK_FILE
from rhoplan.engine.catalog import locate
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import BadBundle
from rhoplan.runtime import network_kernel
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.step_control import finish

FOLDERS = [locate("drone"), *sorted((Path(__file__).parents[1] / "fixtures").glob("world-model-v*-state"))]
HOVER = {"observation": [0, 2, 0, 0, 0, 0], "goal": {"x": 1, "z": 2}, "seed": 0}


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def engines(request):
    bundle = read_bundle(request.param)
    return [WorldModelEngine(bundle, RuntimeOptions(compiled=compiled), Limits()) for compiled in (True, False)]


@pytest.mark.parametrize("rows", [1, 4, 7, 70])
def test_the_kernel_gives_what_the_graphs_give(engines, rows):
    (kernel, graphs), rng = (each.dynamics() for each in engines), np.random.default_rng(rows)
    assert engines[0].sessions.network and not engines[1].sessions.network
    size, depths = kernel.manifest.latent_size, (*kernel.depths, *kernel.depths[::-1])
    z = rng.normal(0, 0.6, (rows, size)).astype(np.float32)  # Some are past the clamp.
    actions = rng.uniform(-1, 1, (len(depths), rows, kernel.manifest.interface.input_size)).astype(np.float32)
    offsets = [rng.normal(0, 0.01, shape).astype(np.float32) for shape in (size, (len(depths), size))]
    found, expected = (finish(each.roll_out_at(z, actions, depths, *offsets)) for each in (kernel, graphs))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-5, atol=1e-5)
    assert kernel.meter == graphs.meter
    alone = finish(kernel.roll_out_at(z[-1:], actions[:, -1:].copy(), depths, *offsets))
    np.testing.assert_array_equal(alone[:, 0], found[:, -1])


def test_the_encoding_is_the_one_that_training_uses(engines):
    model, episode = engines[0].dynamics(), engines[0].heldout[0]
    layout, interface, rows = model.manifest.state, model.manifest.interface, model.history + 1
    actions = interface.unit_actions(episode.actions[: rows - 1]).astype(np.float32)
    frames = interface.frame(episode.observations[None, :rows])
    expected = layout.states(frames[:, -1], frame_changes(frames, interface)[:, ::-1], actions[None, ::-1])
    np.testing.assert_allclose(model.encode(episode.observations[:rows], actions, rows - 1), expected, atol=1e-6)


@pytest.mark.skipif(network_kernel.PANEL < 32, reason="the other tests already run without AVX-512")
def test_the_kernels_agree_with_avx_512_off(tmp_path):
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = "import pytest, sys, rhoplan.runtime.network_kernel as k; assert k.PANEL == 16; sys.exit(pytest.main())"
    arguments = [__file__, "-q", "-p", "no:cacheprovider", "-k", "graphs_give or plans_alike"]
    done = subprocess.run([sys.executable, "-c", program, *arguments], env=os.environ | older, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-2000:]


@pytest.mark.parametrize("engines", FOLDERS[:1], indirect=True)
@pytest.mark.parametrize("depth", [4, "tapered", "corrected", "cascade", "routed"])
def test_either_path_plans_alike_and_counts_alike(engines, depth):
    request = PlanRequest.parse(HOVER | {"preset": "full", "depth": depth})
    kernel, graphs = (each.plan(request) for each in engines)
    assert kernel.predicted_return == pytest.approx(graphs.predicted_return, rel=0.01)
    assert kernel.compute.predictor_calls == graphs.compute.predictor_calls


@pytest.mark.parametrize("fields", [{}, {"warm_start": [[0.5, 0]] * 20}, {"constraints": {"speed": "abs(vx) <= 0.5"}}])
def test_counts_equal_the_rows_that_entered_the_kernel(drone, monkeypatch, fields):
    exits, roll_out = {}, network_kernel.roll_out

    def watched(*arguments):
        *_, states, _, depths, _, first, last = arguments
        for depth in depths[first:last].tolist():
            exits[depth] = exits.get(depth, 0) + states.shape[1]
        roll_out(*arguments)

    monkeypatch.setattr(network_kernel, "roll_out", watched)
    tapered = drone.plan(**HOVER, **fields, depth="tapered", deep_steps=3, tapered_depth=4).compute
    assert tapered.exits == exits and exits[4] == 6 * exits[12]
    full = drone.plan(**HOVER, **fields, preset="full").compute
    assert full.blocks == full.baseline_blocks


def test_a_stored_network_that_is_not_the_graphs_is_refused():
    bundle = read_bundle(FOLDERS[0])
    stored = bytearray(bundle.files[NETWORK_FILE])
    stored[-100_000:] = bytes(100_000)
    for damaged in (bytes(stored), b"{}"):
        with pytest.raises(BadBundle, match="network"):
            WorldModelEngine(
                seal("odd", bundle.manifest, {**bundle.files, NETWORK_FILE: damaged}), RuntimeOptions(), Limits()
            )


EXPRESSIONS = [
    "abs(vx) + max(x, z, throttle)",
    "x * vx / (1 + z**2)",
    "hypot(vx, vz)",
    "change[0]**2 * final",
    "k * x",
    "1",
]


@settings(max_examples=150)
@given(
    horizon=st.sampled_from([1, 2, 3, 9, 40]),
    candidates=st.sampled_from([1, 2, 5, 8, 9, 20, 300]),
    depth=st.sampled_from([2, "tapered", "corrected", "cascade", "routed"]),
    costs=st.lists(st.sampled_from(EXPRESSIONS), max_size=2),
    limits=st.lists(st.sampled_from(EXPRESSIONS), max_size=2),
    more=st.fixed_dictionaries(
        {},
        optional={
            "smoothing": st.sampled_from([0, 1e12]),
            "warm_start": st.sampled_from([[[0.5, 0]], [[1, -0.6]] * 50]),
            "max_action_change": st.sampled_from([0, 0.1]),
            "pending_actions": st.just([[0.5, 0]]),
            "action_low": st.just([0.5, 0]),
            "action_high": st.just([0.5, 0]),
            "iterations": st.sampled_from([1, 4]),
            "preset": st.just("paper"),
        },
    ),
)
def test_every_shape_of_search_gives_a_plan_whose_margins_are_its_own(
    drone, horizon, candidates, depth, costs, limits, more
):
    fields = {"horizon": horizon, "candidates": candidates, "depth": depth, "parameters": {"k": [1, 2]}, **more}
    stated = {"costs": {text: text for text in costs}, "constraints": {text: f"{text} <= 1" for text in limits}}
    stated["constraints"]["floor"] = "z >= 1.9"
    plan = drone.plan(**HOVER, **fields, **stated, predict=True)
    assert plan.actions.shape == (horizon, 2) and plan.source == "search"
    assert plan.margins["floor"] == pytest.approx(plan.predicted_observations[:, 1].min() - 1.9)
