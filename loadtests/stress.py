"""A server on one core under stress: robots beside long requests, overload, 20,000 requests, and SIGTERM.

    python -m loadtests.stress [--only overload]

Needs the `load` extra, Linux, and two cores or more.
"""

import locust  # noqa: F401  # isort: skip (it patches sockets and ssl for gevent, which must come before httpx)

import json
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np

from loadtests.load_rig import Reply, Rig, Wire, main
from loadtests.load_scenarios import Scenario
from loadtests.load_stages import Target

ROBOTS, PERIOD_S, DEADLINE_MS = 6, 0.1, 50
_REPLAYED = 60  # Robots' requests that are sent again to the idle server.
_FLOODERS = 200  # Far more than a queue holds, so that those who wait in it take little from the flood.

T = TypeVar("T")


def _plans(rig: Rig, bodies: list[bytes]) -> Scenario:
    return Scenario("plans", "/plan", rig.bundle.name, bodies, {})


@contextmanager
def _meanwhile(call: Callable[[], T], pause_s: float = 0) -> Iterator[list[T]]:
    """Its results, from calling it again and again."""
    results: list[T] = []
    going = True

    def repeat() -> None:
        while going:
            results.append(call())
            time.sleep(pause_s)

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield results
        finally:
            going = False
        repeating.result()


def fleet(rig: Rig) -> dict[str, Any]:
    """Another client asks for one long plan after another. The robots' clocks are spread over the period."""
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


def _answer(reply: bytes) -> Any:
    fields = json.loads(reply)
    return fields.get("actions") or fields["results"]


def _beside(rig: Rig, path: str, body: bytes, seconds: int, *, in_step: bool) -> dict[str, Any]:
    """A decision counts if its search finished, and its reply was read within the deadline of when it was due."""
    robots = _plans(rig, [rig.plan(index, deadline_ms=DEADLINE_MS) for index in range(1000)])
    with rig.server() as server:
        other = Wire(server)
        alone = other(path, body)
        with _meanwhile(lambda: other(path, body)) as others:
            stage = Target(server.url, None).run(robots, ROBOTS, seconds, PERIOD_S, in_step=in_step, keep_replies=True)
        misses = other.metric("rhoplan_deadline_misses_total")
        finished = [json.loads(reply)["stopped"] == "done" for _, reply in stage.exchanges]
        replayed = (stage.exchanges[index] for index in np.flatnonzero(finished)[:_REPLAYED])
        pairs = [(reply, other("/plan", asked).body) for asked, reply in replayed]
    times, decisions = 1000 * np.array(stage.latencies_s), len(finished) + stage.failures.total()
    pairs += [(reply.body, alone.body) for reply in others]
    return {
        "decisions": decisions,
        "on_time_and_finished": np.sum((times <= DEADLINE_MS) & finished) / decisions,
        "misses_counted": misses,
        "p50_p99_worst_ms": np.quantile(times, [0.5, 0.99, 1]).tolist(),
        "other_alone_ms": alone.ms,
        "other_median_ms": median(reply.ms for reply in others),
        "other_completed": sum(reply.status == 200 for reply in others),
        "same_as_alone": all(_answer(loaded) == _answer(idle) for loaded, idle in pairs),
    }


def overload(rig: Rig) -> dict[str, Any]:
    return _overload(rig, "full", 1, rig.scaled(20))


def overload_auto(rig: Rig) -> dict[str, Any]:
    """The hard case: the cheaper the plan, the more the four refusals beside it weigh."""
    return _overload(rig, "auto", rig.scaled(7), 4)


def _overload(rig: Rig, preset: str, floods: int, seconds: int) -> dict[str, Any]:
    """Capacity is measured before and after each flood, because a shared machine's speed drifts."""
    plans = _plans(rig, [rig.plan(index, preset=preset) for index in range(200)])
    outcomes, flooded_s, memory = Counter[str](), 0.0, []
    health: list[Reply] = []
    with rig.server() as server:
        target, probe = Target(server.url, None), Wire(server)

        def capacity() -> float:
            stage = target.run(plans, 4, seconds / 3)
            return len(stage.latencies_s) / stage.seconds

        capacities = [capacity()]
        for _ in range(floods):
            rate = 5 * capacities[-1]
            users = max(_FLOODERS, math.ceil(rate / 4))
            with _meanwhile(lambda: probe("/healthz"), 0.1) as probed:
                stage = target.run(plans, users, seconds, users / rate)
            outcomes += stage.failures + Counter({"200": len(stage.latencies_s)})
            flooded_s, health = flooded_s + stage.seconds, health + probed
            memory.append(probe.memory_mb())
            capacities.append(capacity())
    assert all(reply.status == 200 for reply in health)
    return {
        "preset": preset,
        "seconds": floods * seconds,
        "capacity_per_s": capacities,
        "offered_per_s": outcomes.total() / (floods * seconds),
        "outcomes": outcomes,
        "goodput_per_s": outcomes["200"] / flooded_s,
        "goodput_over_capacity": outcomes["200"] / flooded_s / np.mean(capacities),
        "healthz_p99_ms": np.quantile([reply.ms for reply in health], 0.99),
        "memory_mb": memory,
    }


def memory(rig: Rig) -> dict[str, Any]:
    """Cheap ones. Of 100, 49 are `policy`, 50 name unknown models, and one is routed; /infer has short turns."""

    def body(index: int) -> bytes:
        if index % 100 == 0:
            return rig.plan(index, preset="router", candidates=8 + index % 23, iterations=1)
        return rig.plan(index, model=f"unknown-{index}") if index % 2 else rig.plan(index, preset="policy")

    plans = _plans(rig, [body(index) for index in range(10_000)])
    inputs = Scenario("inputs", "/infer", "spirals", [b'{"model": "spirals", "inputs": [[0.1, 0.4]], "tol": 0.3}'], {})
    sent, readings = 0, {}
    with rig.server() as server:
        target = Target(server.url, None)
        while sent < rig.scaled(20_000) or len(readings) < 2:
            for stage in (target.run(plans, 8, 0.5), target.run(inputs, 1, 0.02)):
                assert stage.failures.keys() <= {"404"}
                sent += len(stage.latencies_s) + stage.failures.total()
            readings[sent] = Wire(server).memory_mb()
    first, *_, last = readings.values()
    return {"memory_mb": readings, "growth": last / first - 1}


def sigterm(rig: Rig) -> dict[str, Any]:
    """Sixteen clients plan back to back until the port is closed. A clean end is ConnectionRefusedError.

    Not Locust's, which would send a request again after a reset, and so hide it.
    """
    results = {}
    for workers in (1, 2):
        with rig.server(["--workers", str(workers)]) as server, ThreadPoolExecutor(16) as pool:
            clients = [pool.submit(_until_refused, Wire(server), rig.plan(index)) for index in range(16)]
            time.sleep(2)
            server.process.terminate()
            started, exit_status = time.perf_counter(), server.process.wait()
            lines = [json.loads(line) for line in server.log.read_text().splitlines()]
            results[workers] = {
                "outcomes": sum((client.result() for client in clients), Counter[str]()),
                "logged": sum(line.get("path") == "/plan" for line in lines),
                "stop_s": time.perf_counter() - started,
                "exit_status": exit_status,
            }
    return {"workers": results}


def stubborn(rig: Rig) -> dict[str, Any]:
    """Seconds from SIGTERM to the end, beside a stalled upload and an unread reply, and then an endless plan too."""
    traced = json.dumps({"model": "moons", "inputs": [[0.1, 0.4]] * 100, "steps": 200, "trace": True}).encode()
    endless = rig.plan(0, preset="full", candidates=2000, horizon=200, iterations=100)
    idle = [_posting("/infer", traced), _posting("/plan", endless)[:-1]]
    results = {}
    for name, requests in {"idle": idle, "computing": [*idle, _posting("/plan", endless)]}.items():
        with rig.server(["--max-predictor-calls", str(10**8)]) as server, ExitStack() as clients:
            for request in requests:
                client = clients.enter_context(socket.create_connection(("127.0.0.1", urlsplit(server.url).port)))
                client.sendall(request)
            while not Wire(server).metric("rhoplan_field_evaluations_total"):
                time.sleep(0.1)
            server.process.terminate()
            started, exit_status = time.perf_counter(), server.process.wait()
            results[name] = {"stop_s": time.perf_counter() - started, "exit_status": exit_status}
    return results


def _posting(path: str, body: bytes) -> bytes:
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(body), body)


def _until_refused(wire: Wire, body: bytes) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    try:
        while True:
            outcomes[str(wire("/plan", body).status)] += 1
    except OSError as error:
        outcomes[type(error).__name__] += 1
    return outcomes


if __name__ == "__main__":
    main(__doc__, [fleet, fleet_in_step, fleet_beside_infer, overload, overload_auto, memory, sigterm, stubborn])
