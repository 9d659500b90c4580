"""A reply's counts against the rows that onnxruntime was really given."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest

from rhoplan.bundle.store import read_bundle
from rhoplan.engine.catalog import locate

OBSERVATION = np.random.default_rng(0).normal(0, 0.5, 24)
GOAL = {"height": 1.2}


@pytest.fixture
def fed(monkeypatch):
    feeds, run = [], onnxruntime.InferenceSession.run

    def watched(session, outputs, feed, *rest):
        feeds.append((session.get_modelmeta().graph_name, feed))
        return run(session, outputs, feed, *rest)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    return feeds


@pytest.mark.parametrize(
    "fields",
    [
        {"preset": "full"},
        {"preset": "auto"},
        {"preset": "router"},
        {"preset": "paper", "candidates": 8},
        {"preset": "policy"},
        {"preset": "router", "candidates": 600, "iterations": 1, "threshold": 0.5},
        {"depth": 6, "horizon": 2, "pending_actions": np.zeros((2, 6))},
        {"depth": "routed", "threshold": 0.4, "warm_start": np.zeros((1, 6))},
        {"depth": "routed", "threshold": 0.4, "goal": GOAL},
        {"depth": "cascade", "cascade_depth": 2, "goal": GOAL, "warm_start": np.zeros((9, 6))},
        {"depth": "corrected", "goal": GOAL, "pending_actions": np.zeros((1, 6)), "predict": True},
        {"depth": "corrected", "corrected_depth": 4, "constraints": {"low": "height < 1"}},
        {"preset": "auto", "history": [OBSERVATION], "past_actions": np.zeros((1, 6)), "adapt": True},
        {"depth": 6, "history": [OBSERVATION], "past_actions": np.zeros((1, 6)), "adapt": True},
        {"preset": "full", "deadline_ms": 1e-6},
    ],
    ids=str,
)
def test_counts_equal_the_rows_that_entered_the_runtime(walker, fed, fields):
    compute = walker.plan(OBSERVATION, seed=1, **fields).compute
    per_row = read_bundle(locate("walker-walk")).manifest.macs
    exits, macs = Counter(), 0
    for graph, feed in fed:
        rows = len(next(iter(feed.values())))
        if graph.startswith("exit_"):
            exits[int(graph[5:])] += rows
            continue
        if graph != "step":
            macs += rows * per_row[graph]
            continue
        leaving = feed["splits"][1::2].tolist()
        exits += Counter(dict(zip((2, 4, 6, 8, 10, 12), [*leaving, rows - sum(leaving)], strict=True)))
    assert compute.exits == exits
    assert compute.predictor_calls == exits.total()
    assert compute.blocks == sum(depth * calls for depth, calls in exits.items())
    assert compute.macs == macs + sum(per_row[f"exit_{depth:02d}"] * calls for depth, calls in exits.items())


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"horizon": 2},
        {"pending_actions": np.zeros((2, 6))},
        {"goal": GOAL},
        {"history": [OBSERVATION], "previous_action": [0] * 6},
    ],
    ids=str,
)
def test_the_baseline_is_what_full_spends_on_the_same_request(walker, fields):
    cheap = walker.plan(OBSERVATION, depth=2, candidates=4, iterations=1, **fields)
    assert cheap.compute.baseline_blocks == walker.plan(OBSERVATION, preset="full", **fields).compute.blocks


def test_full_costs_128_by_3_by_3_calls_two_for_the_prior_and_three_to_score_the_plan(walker):
    assert walker.plan(OBSERVATION, preset="full").compute.exits == {12: 1157}


@pytest.mark.parametrize(("threshold", "depth"), [(0, 12), (1, 2)])
def test_the_ends_of_the_threshold_are_fixed_depths(walker, threshold, depth):
    routed = walker.plan(OBSERVATION, preset="router", threshold=threshold, seed=3)
    fixed = walker.plan(OBSERVATION, preset="full", depth=depth, seed=3)
    assert routed.compute.exits == fixed.compute.exits
    np.testing.assert_array_equal(routed.actions, fixed.actions)
