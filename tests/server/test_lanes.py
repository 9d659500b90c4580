"""Which requests a lane lets in, and which of them may run on the event loop."""

import asyncio
import json
import math
import threading

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import Gauge

from rhoplan.server import bodies, lanes, openpi
from rhoplan.server.connections import Link
from rhoplan_client import RequestError


def with_lane(test):
    """One thread, and one place in the queue."""

    async def run():
        lane = lanes.Lane("plan", 1, 1, Gauge("depth", "", ["queue"], registry=None))
        try:
            return await test(lane)
        finally:
            lane.close()

    return asyncio.run(run())


def link(quick=True):
    made = Link(asyncio.Transport())
    made.quick = quick
    return made


def work(predicted_s=0.0, slices=1):
    """Its reply has a letter for each slice after parsing: L on the loop, and T on a thread."""
    places = ""
    for _ in range(slices):
        yield lanes.Outlook(predicted_s)
        places += "L" if threading.current_thread() is threading.main_thread() else "T"
    return places


@pytest.mark.parametrize(
    ("quick", "small", "predicted_s", "slices", "places"),
    [
        (True, True, 0, 1, "L"),
        (True, True, 0, 3, "LTT"),
        (True, True, 20, 1, "T"),
        (True, False, 0, 1, "T"),
        (False, True, 0, 1, "T"),
    ],
)
def test_at_most_one_slice_of_a_quick_plan_runs_on_the_loop(monkeypatch, quick, small, predicted_s, slices, places):
    monkeypatch.setattr(lanes, "_QUICK_S", 10)  # So that a busy machine changes nothing.
    assert with_lane(lambda lane: lane.run(work(predicted_s, slices), link(quick), small=small)) == places


def test_quick_plans_that_arrive_together_are_queued_and_limited(monkeypatch):
    monkeypatch.setattr(lanes, "_QUICK_S", 10)

    def together(lane):
        return asyncio.gather(*(lane.run(work(), link(), small=True) for _ in range(4)), return_exceptions=True)

    *answered, refused = with_lane(together)
    assert (answered, refused.status) == (["L", "T", "T"], 503)


@pytest.mark.parametrize(
    ("deadlines", "admitted"),
    [
        ([math.inf] * 3 + [1, 2, 3], [True, True, False, True, True, False]),
        ([1, 2, math.inf], [True, True, False]),
        ([math.inf, math.inf, 1e9, 1e9, 1e9, 2, 1, 0], [True] * 4 + [False, True, True, False]),
    ],
)
def test_only_requests_that_are_due_no_later_keep_one_out(deadlines, admitted):
    def together(lane):
        return asyncio.gather(*(lane.run(work(), link(), due) for due in deadlines), return_exceptions=True)

    assert [not isinstance(outcome, RequestError) for outcome in with_lane(together)] == admitted


@given(st.none() | st.floats(1e-9, 1e30) | st.integers(1, 2**63), st.sampled_from([None, 2]))
def test_a_deadline_is_seen_without_parsing(deadline_ms, indent):
    fields = {"costs": {"c": '"deadline_ms": 3'}, "deadline_ms": deadline_ms, "seed": 7}
    scalar = {b"__npgeneric__": True, b"data": deadline_ms, b"dtype": "<f8"}
    assert bodies.stated_deadline_ms(json.dumps(fields, indent=indent).encode()) == float(deadline_ms or math.inf)
    for message in (fields, {**fields, "deadline_ms": scalar}):
        assert openpi.stated_deadline_ms(msgpack.packb(message)) == (deadline_ms or math.inf)


@given(st.binary(max_size=200))
def test_whatever_follows_the_key_gives_a_time(rest):
    assert openpi.stated_deadline_ms(msgpack.packb("deadline_ms") + rest) > 0
