"""The engine, on the zoo's models."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rhoplan.bundle.store import read_bundle, seal
from rhoplan.engine.flow import FlowEngine, InferRequest
from rhoplan.engine.messages import Limits
from rhoplan.errors import BadBundle, InvalidRequest, TooLarge
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.models.flow.examples import TOYS, toy
from rhoplan_zoo import BUNDLES

FIXTURE = Path(__file__).parents[1] / "fixtures/flow-v1"
POINTS = toy("spirals", 1234)[1].inputs.tolist()


@cache
def engine(name="spirals", **limits):
    return FlowEngine(read_bundle(BUNDLES / name), RuntimeOptions(), Limits(**limits))


def infer(inputs, on=None, **fields):
    return (on or engine()).infer(InferRequest.parse({"model": "any", "inputs": inputs, **fields}))


@pytest.fixture
def force_rows(monkeypatch):
    """The size of each batch that onnxruntime is given for the force graph."""
    engine()
    sizes, run = [], onnxruntime.InferenceSession.run

    def watched(session, outputs, feed):
        if outputs == ["force"]:
            sizes.append(len(feed["q"]))
        return run(session, outputs, feed)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    return sizes


@pytest.mark.parametrize("name", TOYS)
def test_zoo_models_classify_fresh_points_and_agree_with_the_fine_grid(name):
    fresh = toy(name, 1234)[1]

    def labels(**fields):
        return np.array([result.label for result in infer(fresh.inputs.tolist(), engine(name), **fields).results])

    reference = labels(steps=256)
    assert np.mean(reference == fresh.classes) >= (0.97 if name == "spirals" else 0.99)
    for tol in (0.3, 0.003):
        assert np.mean(labels(tol=tol) == reference) >= 0.99


def test_the_openapi_example_runs():
    (example,) = InferRequest.model_json_schema()["examples"]
    reply = engine(example["model"]).infer(InferRequest.parse(json.dumps(example)))
    assert [result.label for result in reply.results] == [0, 1]
    assert "trace" not in reply.model_dump_json()


@pytest.mark.parametrize("fields", [{}, {"steps": 5}, {"tol": 0.01}, {"tol": 0.003, "max_evaluations": 90}])
def test_field_evaluations_are_the_rows_that_entered_the_graph(force_rows, fields):
    reply = infer([*POINTS, [3e38, -3e38], *POINTS[:100]], **fields)  # More than one chunk.
    assert reply.compute.field_evaluations == sum(force_rows)
    assert sum(result.field_evaluations for result in reply.results) == sum(force_rows)
    assert all(result.field_evaluations <= 1 + result.leapfrog_calls for result in reply.results)
    assert reply.compute.macs == sum(force_rows) * 2 * 4 * 32 + 2101 * (2 * 8 + 8 * 2)


@pytest.mark.parametrize(("count", "trace"), [(1, False), (300, False), (3, True)])
def test_json_written_in_turns_is_the_whole_reply(count, trace):
    reply = infer(POINTS[:count], tol=0.3, trace=trace)
    assert len(reply.results) == count
    assert json.loads(reply.to_json()) == json.loads(reply.model_dump_json())


def test_the_default_is_the_trained_grid():
    (result,) = infer(POINTS[:1]).results
    assert result == infer(POINTS[:1], steps=16).results[0]
    assert (result.accepted_steps, result.rejected_steps, result.field_evaluations) == (16, 0, 17)
    assert math.fsum(result.probabilities) == pytest.approx(1)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    rows=st.lists(st.integers(0, 199), min_size=1, max_size=9),
    fields=st.sampled_from([{}, {"tol": 0.3}, {"tol": 0.003}, {"tol": 0.003, "max_evaluations": 100}]),
)
def test_a_result_is_the_same_to_the_bit_in_any_batch(rows, fields):
    together = infer(POINTS[:200], **fields).results
    assert infer([POINTS[row] for row in rows], **fields).results == [together[row] for row in rows]
    assert infer([POINTS[rows[0]]], **fields).results == [together[rows[0]]]


def test_threads_do_not_mix_results_or_counts():
    def answer(start):
        reply = infer(POINTS[start : start + 50], tol=0.03)
        return reply.results, reply.compute

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(8))) == list(map(answer, range(8)))


def test_wild_inputs_get_a_status_and_no_label():
    reply = infer([[1e30, 1], POINTS[0], [3e38, -3e38]], tol=0.03, trace=True)
    assert [result.status for result in reply.results] == ["min_step", "ok", "non_finite"]
    assert reply.results[1] == infer(POINTS[:1], tol=0.03, trace=True).results[0]
    for wild in reply.results[::2]:
        assert (wild.label, wild.probabilities) == (None, None)
        assert wild.field_evaluations < 50
    json.dumps(reply.model_dump(), allow_nan=False)


def test_extrapolation_ends_nearer_the_fine_grid():
    def ends(**fields):
        return np.array([result.trace.q[-1] for result in infer(POINTS[:20], trace=True, **fields).results])

    reference = ends(steps=1024)
    plain, extrapolated = (np.median(np.abs(ends(tol=0.003, extrapolate=on) - reference)) for on in (False, True))
    assert extrapolated < plain / 5


def test_the_least_tolerance_can_be_met():
    reply = infer(POINTS[:100], tol=engine().info().min_tol)
    assert {result.status for result in reply.results} == {"ok"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tol": 0}, "tol: 0 is not positive"),
        ({"tol": -1}, "tol: -1 is not positive"),
        ({"tol": math.nan}, "tol: Input should be a finite number"),
        ({"tol": 1e-9}, "tol: 1e-09 is below what float32 can resolve; use 1e-05"),
        ({"tol": 1e300}, "too large"),
        ({"tol": 0.1, "steps": 4}, "both tol and steps"),
        ({"extrapolate": True}, "extrapolate needs tol"),
        ({"steps": 0}, "steps: Input should be greater than 0"),
        ({"max_evaluations": 0}, "max_evaluations: Input should be greater than 0"),
        ({"inputs": []}, "inputs: the list is empty"),
        ({"inputs": [[]]}, r"inputs\[0\] has 0 numbers; this model expects 2"),
        ({"inputs": [[1, 2], [3]]}, r"inputs\[1\] has 1 numbers; this model expects 2"),
        ({"inputs": [1, 2]}, "inputs.0: Input should be a valid"),
        ({"inputs": [[1, 1e39]]}, "beyond float32"),
        ({"tolerance": 0.1}, "tolerance: unknown field. The fields are: model, inputs, tol"),
    ],
)
def test_bad_values_are_refused_with_the_cause(fields, cause):
    with pytest.raises(InvalidRequest, match=cause):
        engine().infer(InferRequest.parse(json.dumps({"model": "spirals", "inputs": [[0, 1]], **fields})))


@pytest.mark.parametrize(
    ("count", "fields", "cause"),
    [
        (10_001, {}, "10,001 rows, and the limit is 10,000"),
        (101, {"trace": True}, "the limit with trace is 100"),
        (100, {"trace": True, "steps": 1000}, "the limit with trace is 50,000"),
        (10_000, {"steps": 500}, "5,010,000 field evaluations, and the limit is 5,000,000"),
        (1, {"steps": 10**400}, "steps is over the limit"),
    ],
)
def test_too_much_work_is_refused_before_any_is_done(force_rows, count, fields, cause):
    with pytest.raises(TooLarge, match=cause):
        infer([[0, 1]] * count, **fields)
    assert not force_rows


def test_step_doubling_stops_at_the_limit(force_rows):
    needed = infer(POINTS[:20], tol=0.01).compute.field_evaluations
    assert infer(POINTS[:20], engine(max_field_evaluations=needed), tol=0.01).results[0].status == "ok"
    small = engine(max_field_evaluations=500)
    force_rows.clear()
    with pytest.raises(TooLarge, match="the limit is 500"):
        infer(POINTS[:20], small, tol=0.01)
    assert 400 < sum(force_rows) <= 500


def test_a_version_1_bundle_still_opens():
    old = FlowEngine(read_bundle(FIXTURE), RuntimeOptions(), Limits())
    info = old.info()
    assert (info.kind, info.features, info.steps) == ("flow", ["load", "speed"], 16)
    assert (info.input_low, info.input_high) == ([0, 0], [10, 200])
    reply = infer([[0.5, 10], [9.5, 10], [5, 190]], old, tol=0.03)
    assert [result.label for result in reply.results] == ["idle", "stalled", "running"]


@pytest.mark.parametrize("change", [{"size": 3}, {"labels": ("a", "b")}])
def test_a_manifest_that_does_not_fit_its_graphs_is_refused(change):
    bundle = read_bundle(FIXTURE)
    edited = seal("edited", bundle.manifest.model_copy(update=change), bundle.files)
    with pytest.raises(BadBundle, match="do not have the sizes"):
        FlowEngine(edited, RuntimeOptions(), Limits())
