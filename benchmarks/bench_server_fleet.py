"""Six robots at 10 Hz, each with 50 ms for a decision, on one planning thread that another client also wants.

    python benchmarks/bench_server_fleet.py [--only fleet] [--out docs/results/server.json]

Linux, with two cores or more.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import numpy as np
from bench_server_rig import Reply, Rig, Wire, main

ROBOTS, PERIOD_S, DEADLINE_MS = 6, 0.1, 50
_REPLAYED = 60  # Robots' requests that are sent again to the idle server.


def fleet(rig: Rig) -> dict[str, Any]:
    """The other client asks for one long plan after another. The robots' clocks are spread over the period."""
    return _beside(rig, "/plan", _long_plan(rig), rig.scaled(20), in_step=False)


def fleet_in_step(rig: Rig) -> dict[str, Any]:
    """The same, but all six ask at the same instant."""
    return _beside(rig, "/plan", _long_plan(rig), rig.scaled(10), in_step=True)


def fleet_beside_infer(rig: Rig) -> dict[str, Any]:
    """The other client sends the largest /infer requests, which have a thread of their own on the same core."""
    inputs = np.random.default_rng(0).uniform(-1, 1, (10_000, 2)).tolist()
    body = json.dumps({"model": "spirals", "inputs": inputs, "tol": 0.003}).encode()
    return _beside(rig, "/infer", body, rig.scaled(10), in_step=False)


def _long_plan(rig: Rig) -> bytes:
    return rig.plan(0, preset="full", horizon=195, iterations=10)


def _answer(reply: Reply) -> Any:
    fields = json.loads(reply.body)
    return fields.get("actions") or fields["results"]


def _beside(rig: Rig, path: str, body: bytes, seconds: int, *, in_step: bool) -> dict[str, Any]:
    """A decision counts if its search finished, and its reply was read within the deadline of when it was due."""
    decisions = round(seconds / PERIOD_S)
    phases = np.zeros(ROBOTS) if in_step else np.random.default_rng(0).uniform(0, PERIOD_S, ROBOTS)
    asked = [rig.plan(index, deadline_ms=DEADLINE_MS) for index in range(ROBOTS * decisions)]

    def robot(number: int) -> list[Reply]:
        wire, replies = Wire(server), []
        for tick, request in enumerate(asked[number * decisions :][:decisions]):
            due = start + phases[number] + tick * PERIOD_S
            time.sleep(max(0, due - time.perf_counter()))
            replies.append(wire("/plan", request)._replace(ms=1000 * (time.perf_counter() - due)))
        return replies

    with rig.server(["--threads", "1"]) as server, ThreadPoolExecutor(ROBOTS) as pool:
        other = Wire(server)
        alone, others = other(path, body), []
        start = time.perf_counter() + PERIOD_S
        robots = [pool.submit(robot, number) for number in range(ROBOTS)]
        while time.perf_counter() < start + seconds:
            others.append(other(path, body))
        replies = [reply for each in robots for reply in each.result()]
        misses = other.metric("rhoplan_deadline_misses_total")
        finished = [reply.status == 200 and json.loads(reply.body)["stopped"] == "done" for reply in replies]
        again = [(replies[index], other("/plan", asked[index])) for index in np.flatnonzero(finished)[:_REPLAYED]]
    times = np.array([reply.ms for reply in replies])
    return {
        "decisions": len(replies),
        "on_time_and_finished": np.mean((times <= DEADLINE_MS) & finished),
        "misses_counted": misses,
        "p50_p99_worst_ms": np.quantile(times, [0.5, 0.99, 1]).tolist(),
        "other_alone_ms": alone.ms,
        "other_median_ms": median(reply.ms for reply in others),
        "other_completed": sum(reply.status == 200 for reply in others),
        "same_as_alone": all(_answer(a) == _answer(b) for a, b in [*again, *((each, alone) for each in others)]),
    }


if __name__ == "__main__":
    main(__doc__, [fleet, fleet_in_step, fleet_beside_infer])
