"""A server on one core under load: five times its capacity, 20,000 requests, and SIGTERM.

    python benchmarks/bench_server_load.py [--only overload] [--out docs/results/server.json]

Linux, with two cores or more.
"""

import asyncio
import itertools
import json
import re
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from bench_server_rig import Rig, Wire, main

from rhoplan.server.child import ChildServer


def _capacity(server: ChildServer, bodies: list[bytes], seconds: float) -> float:
    """Plans a second, with enough clients that the server never waits for one."""

    def client(_: int) -> int:
        wire, done = Wire(server), 0
        while time.perf_counter() < started + seconds:
            assert wire("/plan", bodies[done % len(bodies)]).status == 200
            done += 1
        return done

    started = time.perf_counter()
    with ThreadPoolExecutor(4) as clients:
        return sum(clients.map(client, range(4))) / (time.perf_counter() - started)


async def _flood(server: ChildServer, bodies: list[bytes], rate: float, seconds: float) -> Counter[str]:
    """Poisson arrivals, which do not slow down when the server does, and pay no heed to Retry-After."""
    host, port = server.url.removeprefix("http://").split(":")
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    outcomes: Counter[str] = Counter()

    async def send(body: bytes) -> None:
        try:
            reader, writer = idle.pop() if idle else await asyncio.open_connection(host, int(port))
            writer.write(_posting("/plan", body))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        except (OSError, EOFError) as error:
            outcomes[type(error).__name__] += 1
        else:
            outcomes[head[9:12].decode()] += 1
            idle.append((reader, writer))

    arrivals = np.sort(np.random.default_rng(0).uniform(0, seconds, round(rate * seconds))) + time.perf_counter()
    async with asyncio.TaskGroup() as sending:
        for index, at in enumerate(arrivals):
            await asyncio.sleep(at - time.perf_counter())
            sending.create_task(send(bodies[index % len(bodies)]))
    for _, writer in idle:
        writer.close()
    return outcomes


def _every(period_s: float, seconds: float, measure: Callable[[], float]) -> list[float]:
    end, readings = time.perf_counter() + seconds, []
    while time.perf_counter() + period_s < end:
        time.sleep(period_s)
        readings.append(measure())
    return readings


def overload(rig: Rig) -> dict[str, Any]:
    return _overload(rig, "full", 1, rig.scaled(20))


def overload_auto(rig: Rig) -> dict[str, Any]:
    """The hard case: the cheaper the plan, the more the four refusals beside it weigh."""
    return _overload(rig, "auto", rig.scaled(7), 4)


def _overload(rig: Rig, preset: str, floods: int, seconds: int) -> dict[str, Any]:
    """Capacity is measured before and after each flood, because a shared machine's speed drifts."""
    bodies = [rig.plan(index, preset=preset) for index in range(200)]
    outcomes, flooded_s, health, memory = Counter[str](), 0.0, [], []
    with rig.server() as server, ThreadPoolExecutor(1) as watcher:
        capacities, probe = [_capacity(server, bodies, seconds / 3)], Wire(server)

        def health_ms() -> float:
            reply = probe("/healthz")
            assert reply.status == 200
            return reply.ms

        for _ in range(floods):
            probing, started = watcher.submit(_every, 0.1, seconds, health_ms), time.perf_counter()
            outcomes += asyncio.run(_flood(server, bodies, 5 * capacities[-1], seconds))
            flooded_s += time.perf_counter() - started
            health += probing.result()
            memory.append(probe.memory_mb())
            capacities.append(_capacity(server, bodies, seconds / 3))
    return {
        "preset": preset,
        "seconds": floods * seconds,
        "capacity_per_s": capacities,
        "offered_per_s": outcomes.total() / (floods * seconds),
        "outcomes": outcomes,
        "goodput_per_s": outcomes["200"] / flooded_s,
        "goodput_over_capacity": outcomes["200"] / flooded_s / np.mean(capacities),
        "healthz_p99_ms": np.quantile(health, 0.99),
        "memory_mb": memory,
    }


def memory(rig: Rig) -> dict[str, Any]:
    """Cheap ones. Of a connection's 100, 48 are `policy`, 50 name unknown models, and one each is routed or /infer."""

    def send(indices: range) -> None:
        wire = Wire(server)
        for index in indices:
            path, body, status = "/plan", rig.plan(index, preset="policy"), 200
            if index % 100 == 0:
                body = rig.plan(index, preset="router", candidates=8 + index % 23, iterations=1)
            elif index % 100 == 2:
                path, body = "/infer", b'{"model": "spirals", "inputs": [[0.1, 0.4]], "tol": 0.3}'
            elif index % 2:
                body, status = rig.plan(index, model=f"unknown-{index}"), 404
            assert wire(path, body).status == status

    marks, readings = [rig.scaled(count) for count in (1000, 5000, 10_000, 20_000)], {}
    with rig.server() as server, ThreadPoolExecutor(8) as clients:
        for start, end in itertools.pairwise((0, *marks)):
            list(clients.map(send, (range(first, min(first + 100, end)) for first in range(start, end, 100))))
            readings[end] = Wire(server).memory_mb()
            print(f"{end:,} requests: {readings[end]:.1f} MB", file=sys.stderr)
    return {"memory_mb": readings, "growth": readings[marks[-1]] / readings[marks[0]] - 1}


def sigterm(rig: Rig) -> dict[str, Any]:
    """Sixteen clients plan back to back until the port is closed. A clean end is ConnectionRefusedError."""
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
    main(__doc__, [overload, overload_auto, memory, sigterm, stubborn])
