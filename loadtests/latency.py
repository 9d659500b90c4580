"""What one robot sees of a server on one core: start-up, HTTP's cost, deadlines, stalls and the WebSocket.

    python -m loadtests.latency [--only overhead stall]

Linux, with two cores or more. `openpi` needs the `sim` extra and openpi-client. Nothing here imports Locust, which
would patch the sockets that are being timed.
"""

import itertools
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import rhoplan
from loadtests.load_rig import Rig, Wire, main
from rhoplan.server.bodies import density_limits
from rhoplan.server.settings import Settings
from rhoplan_client import Client
from rhoplan_client.calls import Calls
from rhoplan_client.envs import hold, make_env


def first_start(rig: Rig) -> dict[str, Any]:
    """With nothing in numba's cache."""
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        with rig.server(NUMBA_CACHE_DIR=cache) as server:
            wire = Wire(server)
            assert wire("/readyz").status == 200
            return {"ready_s": time.perf_counter() - started, "memory_mb": wire.memory_mb()}


def startup(rig: Rig) -> dict[str, Any]:
    ready_s = []
    for _ in range(rig.scaled(3)):
        started = time.perf_counter()
        with rig.server() as server:
            wire = Wire(server)
            assert wire("/readyz").status == 200
            ready_s.append(time.perf_counter() - started)
            models, at_rest = json.loads(wire("/models").body)["models"], wire.memory_mb()
            for path, body in (("/plan", rig.plan(0)), (f"/diagnose?model={rig.bundle.name}", None)):
                assert wire(path, body).status == 200
            used = wire.memory_mb()
    return {"models": len(models), "ready_s": ready_s, "memory_mb": at_rest, "after_plan_and_diagnose_mb": used}


def overhead(rig: Rig) -> dict[str, Any]:
    """The same requests through `rhoplan.load`, http.client and our client, in alternating runs of ten.

    A plan's own time drifts by more than HTTP costs, so each call's `compute_ms` is taken off its round trip.
    """
    local, results = rhoplan.load(rig.folder), {}

    def by_wire(body: bytes) -> tuple[float, float]:
        reply = wire("/plan", body)
        return reply.ms, json.loads(reply.body)["timing"]["compute_ms"]

    def by_calls(calls: Calls, body: bytes) -> tuple[float, float]:
        fields, started = json.loads(body), time.perf_counter()
        plan = calls.plan(**fields)
        return 1000 * (time.perf_counter() - started), plan.timing.compute_ms

    with rig.server() as server, Client(server.url) as client:
        wire = Wire(server)
        ways = {"in_process": partial(by_calls, local), "http_client": by_wire, "our_client": partial(by_calls, client)}
        for preset in ("policy", "full"):
            times: dict[str, list[tuple[float, float]]] = {way: [] for way in ways}
            for run, way in itertools.product(range(rig.scaled(10)), ways):
                times[way] += [ways[way](rig.plan(10 * run + index, preset=preset)) for index in range(10)]
            outside = {way: median(whole - computed for whole, computed in times[way]) for way in ways}
            results[preset] = {
                way: {
                    "round_trip_ms": median(whole for whole, _ in times[way]),
                    "outside_planner_ms": outside[way],
                    "added_ms": outside[way] - outside["in_process"],
                }
                for way in ways
            }
    return {"medians": results}


def deadline(rig: Rig) -> dict[str, Any]:
    """`full` at 10 iterations, with half of its usual time. Times are the client's."""
    search = {"preset": "full", "iterations": 10}
    with rig.server() as server:
        wire = Wire(server)
        usual = median(wire("/plan", rig.plan(index, **search)).ms for index in range(20))
        replies = [wire("/plan", rig.plan(index, deadline_ms=usual / 2, **search)) for index in range(rig.scaled(300))]
    shares = np.array([reply.ms for reply in replies]) / (usual / 2)
    return {
        "usual_ms": usual,
        "requests": len(replies),
        "within_deadline": np.mean(shares <= 1),
        "within_deadline_plus_20_percent": np.mean(shares <= 1.2),
        "worst_over_deadline": shares.max(),
        "median_iterations": median(json.loads(reply.body)["iterations_done"] for reply in replies),
    }


def _bodies(rig: Rig) -> dict[str, tuple[str, str | None]]:
    """Ordinary requests at their limits, and wasteful ones both at the size limit and just under each count's."""
    size, plan_size = Settings().max_body_bytes, Settings().max_plan_bytes
    most = {kind: count - 10 for kind, count in density_limits(size).items()}
    points, name = np.random.default_rng(0).uniform(-1, 1, (10_000, 2)).tolist(), rig.bundle.name
    episodes = [{"observations": each.observations.tolist(), "actions": each.actions.tolist()} for each in rig.episodes]
    fitting = min(1000, size // (max(len(json.dumps(episode)) for episode in episodes) + 100))
    episodes = list(itertools.islice(itertools.cycle(episodes), fitting))
    inputs, plan = '{"model":"spirals","inputs":[', rig.plan(0).decode()[:-1]

    def repeat(start: str, item: str, end: str, count: int = size, room: int = size) -> str:
        return start + ",".join([item] * min(count, (room - len(start + end)) // (len(item) + 1))) + end

    def keys(count: int, value: str = "0") -> str:
        return "{" + ",".join(f'"{index:x}":{value}' for index in range(count)) + "}"

    def infer(count: int, **fields: Any) -> tuple[str, str]:
        return "/infer", json.dumps({"model": "spirals", "inputs": points[:count], **fields})

    nested = repeat("[", "0.12345", "]", most["values"] // most["lists"])
    return {
        "10,000 inputs, tol 0.003": infer(10_000, tol=0.003),
        "10,000 inputs, 256 steps": infer(10_000, steps=256),
        "100 inputs, traced": infer(100, steps=256, trace=True),
        "4 MiB of episodes": ("/diagnose", json.dumps({"model": name, "horizon": 1, "episodes": episodes})),
        "an uncached audit": (f"/diagnose?model={name}&horizon=20", None),
        "4 MiB of [0]": ("/infer", repeat(inputs, "[0]", "]}")),
        "4 MiB of 0": ("/infer", repeat(inputs + "[", "0", "]]}")),
        "4 MiB of unknown keys": ("/infer", keys(420_000)),
        "4 MiB of wrong values": ("/infer", repeat(inputs + "[", '"abcdef"', "]]}")),
        "most wrong values": ("/infer", repeat(inputs + "[", '"abcde"', "]]}", most["values"])),
        "most escaped strings": ("/infer", repeat(inputs + "[", r'"\n\n"', "]]}", most["values"])),
        "most numbers": ("/infer", repeat(inputs + "[", "0.12345", "]]}", most["values"])),
        "most lists and numbers": ("/infer", repeat(inputs, nested, "]}", most["lists"])),
        "most lists, in an unknown field": ("/infer", repeat('{"x":[', nested, "]}", most["lists"])),
        "most unknown keys": ("/diagnose", keys(most["keys"], repeat("[", "0.1234", "]", 60))),
        "most rows in an episode": (
            "/diagnose",
            repeat('{"episodes":[{"actions":[],"observations":[', nested, "]}]}", most["lists"]),
        ),
        "huge integers": ("/infer", repeat(inputs + "[", "9" * 300, "]]}")),
        "huger integers, in an unknown field": ("/infer", repeat('{"x":[', "9" * 4200, "]}")),
        "one long key": ("/infer", '{"' + "k" * (size - 10) + '":0}'),
        "/plan: wrong values": ("/plan", repeat('{"observation":[', '"a"', "]}", room=plan_size)),
        "/plan: most unknown keys": ("/plan", keys(most["keys"])),
        "/plan: a long history": ("/plan", repeat(plan + ',"history":[', "[0]", "]}", most["lists"], plan_size)),
    }


def stall(rig: Rig) -> dict[str, Any]:
    """A robot plans back to back while another client sends each body. A stall is its time over the idle median."""
    rows = {}
    with rig.server() as server, ThreadPoolExecutor(1) as background:
        robot, other, plan = Wire(server), Wire(server), rig.plan(0, preset="full")
        idle = [robot("/plan", plan).ms for _ in range(40)]
        for name, (path, text) in _bodies(rig).items():
            body, worst = text and text.encode(), 0.0
            for _ in range(3):
                sending = background.submit(other, path, body)
                while True:
                    planned = robot("/plan", plan)
                    assert planned.status == 200
                    worst = max(worst, planned.ms)
                    if sending.done():
                        break
                if (reply := sending.result()).status == 200 and reply.ms > 1000:
                    break  # It has had many chances to stall the robot already.
            rows[name] = {"bytes": len(body or ""), "status": reply.status, "stall_ms": worst - median(idle)}
            if reply.status != 200:
                rows[name] |= {
                    "reply_bytes": len(reply.body),
                    "alone_ms": median(other(path, body).ms for _ in range(3)),
                }
        memory_mb = robot.memory_mb()
    worst = max(row["stall_ms"] for row in rows.values())
    return {"idle_ms": median(idle), "worst_stall_ms": worst, "memory_after_mb": memory_mb, "bodies": rows}


def openpi(rig: Rig) -> dict[str, Any]:
    """openpi's own client, replanning each decision, against HTTP with no warm start. The server draws the seeds."""
    from openpi_client.action_chunk_broker import ActionChunkBroker
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    name = rig.bundle.name
    with rig.server() as server, Client(server.url) as client:
        policy = WebsocketClientPolicy(f"{server.url.replace('http', 'ws')}/models/{name}/ws")
        repeat, env = policy.get_server_metadata()["action_repeat"], make_env(policy.get_server_metadata()["env"])
        broker = ActionChunkBroker(policy, action_horizon=repeat)
        drivers = {
            "websocket": lambda state: env.step(broker.infer({"observation/state": state, "prompt": "go"})["actions"]),
            "http": lambda state: hold(env, client.plan(state, name).action, repeat),
        }
        returns: dict[str, list[float]] = {way: [] for way in drivers}
        for seed, (way, advance) in itertools.product(range(rig.scaled(5)), drivers.items()):
            broker.reset()
            steps = [advance(env.reset(seed))]
            while not (steps[-1].terminated or steps[-1].truncated):
                steps.append(advance(steps[-1].observation))
            returns[way].append(sum(step.reward for step in steps))
    return {"returns": returns, "mean_return": {way: np.mean(each) for way, each in returns.items()}}


if __name__ == "__main__":
    main(__doc__, [first_start, startup, overhead, deadline, stall, openpi])
