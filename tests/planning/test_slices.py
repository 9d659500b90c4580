"""Deadlines and slices, on a clock that moves only when the runtime works."""

import time

import numpy as np
import pytest

from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.runtime.graph import Graph


@pytest.fixture
def engine(walker):
    return walker._catalog.world_model(None)


@pytest.fixture
def clock(monkeypatch, engine):
    now, run = [0.0], Graph.__call__

    def timed(graph, *inputs):
        now[0] += engine.sessions.run_times["exit_12" if graph.name == "step" else graph.name].of(len(inputs[0]))
        return run(graph, *inputs)

    monkeypatch.setattr(Graph, "__call__", timed)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(engine._served.pace, "_ratio", 1.0)
    return now


def request(engine, **fields):
    return PlanRequest(observation=engine.info().example_observation, **{"preset": "full", "seed": 0, **fields})


@pytest.mark.parametrize(
    "fields",
    [
        {"candidates": 250_000, "horizon": 1, "iterations": 1},
        {"candidates": 1200, "horizon": 200, "iterations": 1, "depth": 2},
        {"candidates": 4, "horizon": 200, "iterations": 100, "goal": {"height": 1.0}, "depth": "corrected"},
        {"candidates": 900, "horizon": 20, "depth": "cascade"},
        {"pending_actions": [[0.0] * 6] * 200, "horizon": 200},
    ],
    ids=lambda fields: str(fields)[:60],
)
def test_no_slice_is_long_and_the_deadline_is_kept(engine, clock, fields):
    job, reply = engine.start(request(engine, deadline_ms=60, **fields)), None
    while reply is None:
        before, reply = clock[0], job.advance()
        assert clock[0] - before < 0.007
    assert reply.stopped == "deadline" and clock[0] < 0.068


def test_a_cut_search_gives_its_last_whole_iteration_scored(engine, clock):
    whole = engine.plan(request(engine, iterations=5))
    cut = engine.plan(request(engine, iterations=5, deadline_ms=0.5 * whole.timing.compute_ms))
    assert (cut.source, cut.stopped, cut.iterations_done) == ("search", "deadline", 2)
    assert cut.timing.compute_ms < 0.45 * whole.timing.compute_ms, "an iteration that cannot fit is not started"
    alone = engine.plan(request(engine, warm_start=cut.actions, candidates=1, iterations=1))
    assert cut.predicted_return == pytest.approx(alone.predicted_return, rel=1e-5)


def test_the_predicted_time_is_that_of_the_rows_that_run(engine, clock):
    job = engine.start(request(engine, candidates=600))
    while job.advance() is None:
        pass
    assert job.predicted_s == pytest.approx(clock[0], rel=0.1)


def test_a_deadline_shrinks_a_search_that_it_would_cut_short(engine, clock):
    task = {"goal": {"height": 1.0}, "warm_start": [[0.0] * 6] * 20}
    whole = engine.plan(request(engine, iterations=1, **task))
    deadline_ms = 0.3 * whole.timing.compute_ms
    cut = engine.plan(request(engine, deadline_ms=deadline_ms, **task))
    assert (cut.source, cut.stopped) == ("search", "deadline") and cut.timing.compute_ms < deadline_ms
    start = engine.plan(request(engine, candidates=1, iterations=1, **task))
    assert cut.settings.candidates < whole.settings.candidates and cut.predicted_return > start.predicted_return
    assert engine.plan(request(engine, iterations=1, deadline_ms=1e5, **task)).actions == whole.actions


def test_interleaving_changes_no_plan(engine):
    requests = [request(engine, candidates=300), request(engine, goal={"height": 1.0}, horizon=8, depth=4)]
    jobs, replies = dict(enumerate(map(engine.start, requests))), {}
    while len(replies) < len(jobs):
        replies |= {index: reply for index, job in jobs.items() if index not in replies and (reply := job.advance())}
    for index, each in enumerate(requests):
        np.testing.assert_array_equal(replies[index].actions, engine.plan(each).actions)


def test_a_robot_that_is_always_late_still_walks_on_its_prior(walker):
    from rhoplan_client.drive import run_episode
    from rhoplan_client.envs import make_env

    env, options = make_env("dmc:walker-walk"), {"seed": 4_000_000, "max_decisions": 60}
    late, prior = (
        run_episode(walker, env, **options, **fields) for fields in ({"deadline_ms": 1e-6}, {"preset": "policy"})
    )
    assert late.total_return == pytest.approx(prior.total_return) and prior.total_return > 100
