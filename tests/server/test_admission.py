"""A server with one thread, two places in its queue, and a key."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import httpx
import msgpack
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync import client as websockets

from rhoplan.server.child import child_server
from rhoplan_client import Client, Unavailable
from servers import ENDLESS, HANGING, Scrape, connect, logged, until

KEY = {"Authorization": "Bearer s3cret"}
QUICK = {"observation": HANGING, "preset": "policy"}


@pytest.fixture(scope="module")
def small():
    settings = {"THREADS": 1, "MAX_QUEUE": 2, "MAX_WEBSOCKETS": 2, "READ_TIMEOUT_S": 1, "MAX_PREDICTOR_CALLS": 10**8}
    settings["MAX_BODY_BYTES"] = 100
    env = {f"RHOPLAN_{name}": str(value) for name, value in settings.items()}
    with child_server(env={**env, "RHOPLAN_API_KEY": "s3cret\n"}) as running:
        yield running


@pytest.fixture
def http(small):
    with connect(small, headers=KEY) as client:
        yield client


def start(server, body):
    connection = HTTPConnection("127.0.0.1", httpx.URL(server.url).port, timeout=60)
    connection.request("POST", "/plan", json.dumps(body), KEY)
    return closing(connection)


def raw(server, text):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60)
    connection.sendall(text.encode())
    return connection


def head(length):
    return f"POST /plan HTTP/1.1\r\nAuthorization: Bearer s3cret\r\nContent-Length: {length}\r\n\r\n"


def open_socket(server, headers=KEY):
    return websockets.connect(server.url.replace("http", "ws"), additional_headers=headers, proxy=None)


def await_waiting(http, count):
    until(lambda: Scrape(http)("rhoplan_queue_depth", queue="plan") == count)


def test_a_full_queue_refuses_plans_and_nothing_else(small, http):
    with ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(start(small, ENDLESS))
        await_waiting(http, 2)
        with raw(small, head(100)) as unsent:
            assert unsent.recv(4096).startswith(b"HTTP/1.1 503")  # Its body was never sent.
        before = Scrape(http)("rhoplan_requests_total", route="/plan", status=503)
        for closing_header in ({}, {}, {"Connection": "close"}):
            refused = http.post("/plan", json=QUICK, headers={"X-Request-ID": "mine", **closing_header})
            assert (refused.headers["x-request-id"], refused.headers["retry-after"]) == ("mine", "1")
            assert (refused.headers["content-type"], refused.json()["status"]) == ("application/problem+json", 503)
        assert Scrape(http)("rhoplan_requests_total", route="/plan", status=503) - before == 3
        assert http.post("/plan", json=QUICK, headers={"Authorization": "Bearer wrong"}).status_code == 401
        with Client(small.url, api_key="s3cret") as client, pytest.raises(Unavailable, match="queue is full") as full:
            client.plan(HANGING)
        assert full.value.retry_after_s == 1
        with open_socket(small) as policy:
            policy.recv()
            policy.send(msgpack.packb({"state": HANGING}))
            assert json.loads(policy.recv())["status"] == 503
        assert http.post("/infer", json={"model": "moons", "inputs": [[0, 0]]}).status_code == 200
        assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/diagnose?horizon=1")] == [200] * 3
    await_waiting(http, 0)
    assert http.post("/plan", json=QUICK).status_code == 200


def test_a_robot_with_a_deadline_is_let_into_a_queue_that_is_full_of_requests_with_none(small, http):
    with ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(start(small, ENDLESS))
        await_waiting(http, 2)
        assert http.post("/plan", json={**QUICK, "deadline_ms": None}).status_code == 503
        assert http.post("/plan", json={**QUICK, "deadline_ms": 50_000}).json()["stopped"] == "done"
        with open_socket(small) as policy:
            policy.recv()
            policy.send(msgpack.packb({"state": HANGING, "preset": "policy", "deadline_ms": 50_000}))
            assert msgpack.unpackb(policy.recv())["stopped"] == "done"
        await_waiting(http, 2)  # And none of those was turned out for it.
    await_waiting(http, 0)


def test_no_work_is_done_for_clients_that_left_running_or_waiting(small, http):
    before = Scrape(http)
    with start(small, ENDLESS), open_socket(small) as policy:
        policy.send(msgpack.packb({"state": HANGING, **ENDLESS}))
        with start(small, ENDLESS):
            await_waiting(http, 2)
        await_waiting(http, 1)
    assert http.post("/plan", json=QUICK).status_code == 200  # It would time out behind any of the three.
    until(
        lambda: Scrape(http)("rhoplan_requests_total", status=499) - before("rhoplan_requests_total", status=499) == 3
    )
    assert Scrape(http)("rhoplan_blocks_total") == before("rhoplan_blocks_total")


def test_robots_are_answered_beside_an_endless_plan_and_their_seeds_give_the_same_plans(small, http):
    def plan(**fields):
        reply = http.post("/plan", json={"observation": HANGING, "preset": "full", "seed": 3, **fields}).json()
        return {name: value for name, value in reply.items() if name != "timing"}

    alone = plan()
    with start(small, ENDLESS), start(small, {**ENDLESS, "deadline_ms": 1e9}):
        await_waiting(http, 1)
        assert plan() == plan(deadline_ms=50_000) == alone
        await_waiting(http, 1)  # Both are still there.


def test_a_plan_that_cannot_finish_is_answered_at_its_deadline_and_counted_as_a_miss(small, http):
    before = Scrape(http)("rhoplan_deadline_misses_total")
    with start(small, ENDLESS):
        cut = http.post("/plan", json={**ENDLESS, "deadline_ms": 100}, headers={"X-Request-ID": "cut"}).json()
        http.post("/plan", json={**QUICK, "deadline_ms": 1e-6}).raise_for_status()  # Whole, but late.
        http.post("/plan", json={**QUICK, "deadline_ms": 50_000}).raise_for_status()
    assert cut["stopped"] == "deadline"
    assert Scrape(http)("rhoplan_deadline_misses_total") - before == 2
    (line,) = until(lambda: [line for line in logged(small) if line.get("request_id") == "cut"])
    assert line["missed"] is True


def test_infer_is_not_starved_while_deadlines_keep_the_planner_busy(small, http):
    def robot():
        while not inferred.done():
            http.post("/plan", json={**ENDLESS, "deadline_ms": 100}).raise_for_status()

    with ThreadPoolExecutor(3) as pool:
        inferred = pool.submit(http.post, "/infer", json={"model": "moons", "inputs": [[0, 0]], "steps": 2000})
        for each in [pool.submit(robot), pool.submit(robot)]:
            each.result()
    assert inferred.result().json()["compute"]["field_evaluations"] == 2001


def test_slow_senders_hold_no_place_and_are_sent_away(small, http):
    with ExitStack() as clients:
        slow = [clients.enter_context(raw(small, head(100) + "{")) for _ in range(4)]
        headless = clients.enter_context(raw(small, "POST /plan HTTP/1.1\r\nAutho"))
        refused = clients.enter_context(raw(small, head(10**9)))
        assert refused.recv(4096).startswith(b"HTTP/1.1 413")
        refused.sendall(b"{")
        assert http.post("/plan", json=QUICK).status_code == 200
        assert all(connection.recv(4096).startswith(b"HTTP/1.1 408") for connection in slow)
        assert headless.recv(4096) == b""
        until(lambda: refused.recv(4096) == b"")


def test_unfinished_uploads_share_a_bounded_memory(small):
    with ExitStack() as clients:
        uploads = [clients.enter_context(raw(small, head(262_144) + " " * 262_000)) for _ in range(4)]
        assert sorted(connection.recv(4096).split()[1] for connection in uploads) == [b"408"] * 3 + [b"503"]


def test_stalled_uploads_that_fill_that_memory_give_way_to_a_robot(small):
    with ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(raw(small, head(262_144) + " " * 262_143))
        body = json.dumps(QUICK)
        with raw(small, head(len(body)) + body[:9]) as robot, connect(small) as probe:
            probe.get("/healthz")  # A round trip, so that the body comes in two parts.
            robot.sendall(body[9:].encode())
            assert robot.recv(4096).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("protocol", ["http", "websocket"])
def test_a_client_that_sends_ahead_and_leaves_is_cancelled(small, http, protocol):
    def left():
        return Scrape(http)("rhoplan_requests_total", model="cartpole-swingup", status=499)

    before, body = left(), json.dumps(ENDLESS)
    with start(small, ENDLESS):
        with raw(small, (head(len(body)) + body) * 5) if protocol == "http" else open_socket(small) as client:
            for _ in range(5 * (protocol == "websocket")):
                client.send(msgpack.packb({"state": HANGING, **ENDLESS}))
            await_waiting(http, 1)
        await_waiting(http, 0)
    until(lambda: left() == before + 2)


def test_a_size_limit_admits_exactly_that_many_bytes(http):
    body = json.dumps({"model": "moons", "inputs": [[0, 0]], "tol": 0.3})
    assert [http.post("/infer", content=body.ljust(size)).status_code for size in (100, 101)] == [200, 413]


def test_websockets_are_limited(small):
    with open_socket(small), open_socket(small), pytest.raises(InvalidStatus) as refusal:
        open_socket(small)
    assert refusal.value.response.status_code == 503


@pytest.mark.parametrize("authorization", [b"", b"s3cret", b"Bearer", b"Bearer s3cre", b"Basic s3cret", b"Bearer \xff"])
def test_everything_but_the_probes_and_the_page_needs_the_key(small, http, authorization):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path not in ("/healthz", "/readyz")]
    with connect(small, headers={"Authorization": authorization}) as stranger:
        for method, path in [*routes, ("get", "/nope")]:
            reply = stranger.request(method, path)
            assert (reply.json()["status"], reply.headers["www-authenticate"]) == (401, "Bearer")
        for path in ("/healthz", "/readyz", "/", "/page/page.js", "/docs", "/openapi.json"):
            assert stranger.get(path).status_code == 200


def test_the_websocket_needs_the_key_in_either_scheme(small):
    for headers in ({}, {"Authorization": "Api-Key wrong"}):
        with pytest.raises(InvalidStatus) as refusal:
            open_socket(small, headers)
        assert refusal.value.response.status_code == 401
    with open_socket(small, {"Authorization": "Api-Key s3cret"}) as policy:
        assert msgpack.unpackb(policy.recv())["kind"] == "world_model"
    assert "s3cret" not in small.log.read_text()
    assert [line for line in logged(small) if line["level"] == "error"] == []
