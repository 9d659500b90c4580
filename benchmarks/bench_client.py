"""How late `act` returns when a server stalls, and what the controller adds: python benchmarks/bench_client.py

The stalling server runs in another process, on loopback, and stops with this one.
"""

import contextlib
import json
import logging
import multiprocessing
import socket
import tempfile
import threading
import time

import httpx
import numpy as np

from rhoplan.server.child import child_server
from rhoplan_client import Client

TIMEOUT_S, CALLS = 0.08, 50
# What the server sends at once. Unless it is silent, a byte then follows every 10 ms for a second.
OPENINGS = {
    "silent": b"",
    "trickled headers": b"HTTP/1.1 200 OK\r\nX: ",
    "trickled body": b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n",
}


def stall(listener: socket.socket, opening: bytes) -> None:
    def answer(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            connection.sendall(opening)
            for _ in range(100):
                time.sleep(0.01)
                connection.sendall(b" " if opening else b"")

    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()


def milliseconds(call, *arguments, **fields) -> float:
    started = time.perf_counter()
    call(*arguments, **fields)
    return 1000 * (time.perf_counter() - started)


def overruns(opening: bytes) -> dict[str, float]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("fork").Process(target=stall, args=[listener, opening], daemon=True)
        server.start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            controller = client.controller(timeout_s=TIMEOUT_S, fallback=[0])
            late = np.array([milliseconds(controller.act, [0]) for _ in range(CALLS)]) - 1000 * TIMEOUT_S
        server.terminate()
    return {"median_ms": round(np.median(late), 2), "worst_ms": round(late.max(), 2)}


def round_trips(rounds: int = 1000) -> dict[str, dict[str, float]]:
    """The cheapest plan there is, so that the client's share shows. The contenders take turns."""
    state, fields = [0.0, -1.0, 0.0, 0.0, 0.0], {"model": "cartpole-swingup", "preset": "policy"}
    with (
        child_server(args=["--workers", "1"], env={"RHOPLAN_API_KEY": ""}) as server,
        httpx.Client(base_url=server.url) as http,
        Client(server.url) as client,
        tempfile.TemporaryDirectory() as folder,
        client.controller(record=folder, **fields) as recording,
    ):
        plain = client.controller(**fields)
        calls = {
            "httpx alone": lambda: http.post("/plan", json={"observation": state, **fields}).json(),
            "act": lambda: plain.act(state),
            "act, recording": lambda: recording.act(state),
        }
        times = np.array([[milliseconds(call) for call in calls.values()] for _ in range(rounds)])
    return {
        name: {"median_ms": round(np.median(each), 2), "p99_ms": round(np.quantile(each, 0.99), 2)}
        for name, each in zip(calls, times.T, strict=True)
    }


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    past_timeout = {name: overruns(opening) for name, opening in OPENINGS.items()}
    print(json.dumps({"past_timeout": past_timeout, "round_trip": round_trips()}, indent=1))
