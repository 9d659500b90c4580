"""Clients that offer another protocol, never read, or stall, and a stop that none of them can hold up."""

import asyncio
import json
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import httpx
import msgpack
import psutil
import pytest
from websockets.frames import Frame, Opcode

from rhoplan.server import connections
from rhoplan.server.child import child_server
from servers import ENDLESS, HANGING, Scrape, connect, logged, until

H2C = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
HANDSHAKE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
# Its reply of about 9 MB is more than the system's buffers take.
TRACED = {"model": "moons", "inputs": [[0.1, 0.4]] * 100, "steps": 200, "trace": True}


def request(path, fields, headers=""):
    body = json.dumps(fields)
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def send(server, data):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(60)
    client.connect(("127.0.0.1", httpx.URL(server.url).port))
    client.sendall(data)
    return client


def reply_to(client):
    with HTTPResponse(client) as response:
        response.begin()
        return json.load(response)


def deaf_http_client(server):
    return send(server, request("/infer", TRACED) * 3)


def deaf_websocket(server):
    """Each message is refused at length, and no refusal is read."""
    client = send(server, HANDSHAKE)
    client.recv(1)
    message = msgpack.packb(dict.fromkeys(chr(index) * 40 for index in range(1, 9)))  # The refusal escapes them.
    client.settimeout(2)
    with suppress(OSError):  # Once its replies are stuck, the server stops reading.
        client.sendall(Frame(Opcode.BINARY, message).serialize(mask=True) * 5000)
    return client


def is_served(server, client):
    held = psutil.Process(server.pid).net_connections()
    return any(each.raddr and each.raddr.port == client.getsockname()[1] for each in held)


@pytest.mark.parametrize("cut", [0, -9, 70])
def test_an_offer_of_http2_is_declined_and_the_body_is_kept(server, http, cut):
    fields = {"observation": HANGING, "preset": "policy"}
    expected, data = http.post("/plan", json=fields).json()["actions"], request("/plan", fields, H2C)
    with send(server, b"") as client:
        for _ in range(2):
            client.sendall(data[:cut])
            http.get("/healthz")  # A round trip, so that the two parts are read apart.
            client.sendall(data[cut:])
            assert reply_to(client)["actions"] == expected


def test_such_an_offer_may_have_a_chunked_body_or_none_and_may_close(server):
    body = json.dumps({"observation": HANGING})
    chunked = f"POST /plan HTTP/1.1\r\n{H2C}Transfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n"
    with send(server, chunked.encode()) as client:
        assert "actions" in reply_to(client)
        client.sendall(f"GET /healthz HTTP/1.1\r\n{H2C}Connection: close\r\n\r\n".encode())
        assert reply_to(client) == {"status": "ok"}
    with send(server, b"CONNECT test:80 HTTP/1.1\r\n\r\n") as client:
        assert client.recv(4096).startswith(b"HTTP/1.1 400")


def test_a_client_that_never_reads_is_sent_away():
    with child_server(args=["--read-timeout-s", "0.5", "--log-level", "warning"]) as server, connect(server) as http:
        with deaf_http_client(server) as reader, deaf_websocket(server) as policy:
            until(lambda: Scrape(http)("rhoplan_requests_total", route="websocket", status=422))
            until(lambda: not is_served(server, reader) and not is_served(server, policy))
        assert [line for line in logged(server) if line["level"] == "error"] == []


def test_unread_replies_share_a_bounded_memory():
    class Stuck(asyncio.Transport):
        aborted = False

        def get_write_buffer_size(self):
            return connections.MAX_UNREAD_BYTES // 2

        def abort(self):
            self.aborted = True

    async def watch():
        shared, transports = connections.Connections(1e6, 20, lambda: None), [Stuck() for _ in range(3)]
        for transport in transports:
            shared.add(transport)
            await asyncio.sleep(1.1 * connections.WATCH_S)
        return [transport.aborted for transport in transports]

    assert asyncio.run(watch()) == [True, False, False]


def test_with_nothing_to_compute_no_client_holds_up_a_stop():
    """Every limit but the short one for lingering is longer than this test waits."""
    args = ["--read-timeout-s", "600", "--grace-s", "600", "--log-level", "warning"]
    with child_server(args=args) as server, connect(server) as http, ExitStack() as clients:
        for stalled in (b"", b"POST /pl", request("/plan", ENDLESS)[:-1], HANDSHAKE):
            clients.enter_context(send(server, stalled))
        clients.enter_context(deaf_http_client(server))
        clients.enter_context(deaf_websocket(server))
        until(lambda: Scrape(http)("rhoplan_requests_total", route="/infer", status=200))
        server.process.terminate()
        assert server.process.wait(25) == 0  # A WebSocket's pings would take 40 s.
        assert [line for line in logged(server) if line["level"] == "error"] == []


def test_work_that_outlasts_the_grace_period_gets_a_503():
    args = ["--grace-s", "2.5", "--threads", "1", "--max-predictor-calls", str(10**8)]
    with child_server(args=args) as server, connect(server) as http, ExitStack() as clients:
        plans = [clients.enter_context(send(server, request("/plan", ENDLESS) * 2)) for _ in range(2)]
        until(lambda: Scrape(http)("rhoplan_queue_depth", queue="plan") == 1)
        server.process.terminate()
        assert all("grace period ended" in reply_to(client)["detail"] for client in plans)
        assert server.process.wait(60) == 0
