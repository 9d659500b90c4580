"""The client on real sockets, against a server that plays a script."""

import contextlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rhoplan_client import Client, RequestError, Timeout, Unavailable
from scripted import searched


def framed(value, status="200 OK", extra=""):
    body = json.dumps(searched(value))
    return f"HTTP/1.1 {status}\r\n{extra}Content-Length: {len(body)}\r\n\r\n{body}".encode()


@pytest.fixture
def serve(monkeypatch):
    """`serve(answer)` gives a URL and the requests that came. `answer` gets the handler and the observed number."""
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with contextlib.ExitStack() as stack:

        def start(answer):
            came = []

            class Handler(BaseHTTPRequestHandler):
                protocol_version, timeout = "HTTP/1.1", 20

                def do_POST(self):
                    body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                    came.append((self.client_address, self.path, self.headers))
                    with contextlib.suppress(OSError):
                        self.wfile.write(answer(self, body["observation"][0]))

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}", came

        yield start


def echo(_, value):
    return framed(value)


def test_one_connection_serves_every_call_with_the_key_and_the_urls_path(serve):
    url, came = serve(echo)
    with Client(f"{url}/behind/", api_key="k") as client:
        assert [client.plan([value]).action[0] for value in range(3)] == [0, 1, 2]
    assert len({address for address, _, _ in came}) == 1
    assert (came[0][1], came[0][2]["Authorization"], f"http://{came[0][2]['Host']}") == (
        "/behind/plan",
        "Bearer k",
        url,
    )


def test_threads_that_share_a_client_each_get_their_own_reply(serve):
    with Client(serve(echo)[0]) as client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda value: client.plan([value]).action[0], range(200))) == list(range(200))


def test_a_late_reply_is_never_taken_for_the_next(serve):
    gave_up = threading.Event()
    with Client(serve(lambda _, value: (value or gave_up.wait(20)) and framed(value))[0]) as client:
        with pytest.raises(Timeout):
            client.plan([0], timeout_s=0.05)
        gave_up.set()
        assert client.plan([1]).action == 1


@pytest.mark.parametrize("when", ["says so", "after its reply", "at the next request"])
def test_a_connection_that_the_server_closes_is_replaced(serve, when):
    def answer(handler, value):
        used, handler.used = hasattr(handler, "used"), True
        handler.close_connection = used or when != "at the next request"
        return b"" if used else framed(value, extra="Connection: close\r\n" * (when == "says so"))

    with Client(serve(answer)[0]) as client:
        assert [client.plan([value]).action[0] for value in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize("cut", [5, 17, 30, 41, 60])
def test_a_reply_is_read_wherever_it_is_split(serve, cut):
    def answer(handler, value):
        handler.wfile.write(framed(value)[:cut])
        time.sleep(0.01)
        return framed(value)[cut:]

    with Client(serve(answer)[0]) as client:
        assert [client.plan([value]).action[0] for value in range(2)] == [0, 1]


def test_a_proxys_framing_is_read(serve):
    def answer(_, value):
        halves = (body := json.dumps(searched(value)))[:9], body[9:], ""
        chunks = "".join(f"{len(half):x}\r\n{half}\r\n" for half in halves)
        return f"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{chunks}".encode()

    with Client(serve(answer)[0]) as client:
        assert [client.plan([value]).action[0] for value in range(2)] == [0, 1]


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"hello\r\n",
        framed(1)[:-3],
        framed(1).replace(b"Length: ", b"Length: " + b"9" * 30),
        framed(1, "302 Found"),
    ],
    ids=["nothing", "not HTTP", "cut short", "a wrong length", "a redirect"],
)
def test_what_is_not_a_whole_reply_is_an_outage(serve, sent):
    def answer(handler, _):
        handler.close_connection = True
        return sent

    with Client(serve(answer)[0]) as client, pytest.raises(Unavailable):
        client.plan([0])


def test_a_name_that_is_never_resolved_is_given_up_on(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: released.wait(20) and [])
    with pytest.raises(Timeout):
        Client("http://localhost").plan([0], timeout_s=0.05)
    released.set()


def test_a_proxy_in_the_environment_and_a_password_in_the_url_are_used(serve, monkeypatch):
    (url, direct), (proxy, proxied) = serve(echo), serve(echo)
    with Client(url.replace("//", "//me:pw@")) as client:
        client.plan([0])
    monkeypatch.setenv("http_proxy", proxy)
    with Client(url) as client:
        client.plan([0])
    assert [headers["Authorization"] for _, _, headers in direct] == ["Basic bWU6cHc="]
    assert [path for _, path, _ in proxied] == [f"{url}/plan"]


def test_a_real_server_says_why_it_refuses_a_body_that_it_did_not_read(server):
    with Client(server.url) as client:
        with pytest.raises(RequestError) as raised:
            client.plan([0.123456789] * 1_000_000, "cartpole-swingup")
        assert raised.value.status == 413
        assert client.diagnose("cartpole-swingup", horizon=2).horizon == 2
