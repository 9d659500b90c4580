"""Plain HTTP on kept-alive sockets, in the caller's thread. A request through httpx takes longer than a small plan.

Each read and write waits only for what is left of the call's time, so a reply that trickles in cannot outlast it.
"""

from __future__ import annotations

import io
import re
import socket
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from rhoplan_client.exchange import Answer, before, time_left

_IDLE_S = 5.0  # As in httpx. A router may drop an idle connection without a word.
_READ_BYTES = 65536
# The usual head, which says nothing of the connection or its framing but the body's length.
_USUAL_HEAD = re.compile(
    rb"HTTP/1\.1 200 [^\r]*\r\n(?:(?:content-length: (\d+)|(?!con(?:nection|tent-length)|transfer-)[^\r]+)\r\n)*\r\n",
    re.IGNORECASE,
)


def is_direct(url: httpx.URL) -> bool:
    """Whether the server is reached with no TLS, password or proxy, which are httpx's to handle."""
    proxied = not getproxies().keys().isdisjoint({"http", "all"}) and not proxy_bypass(url.host)
    return url.scheme == "http" and bool(url.host) and not (url.userinfo or url.query or proxied)


class Connections:
    """To one server. Several threads may send at once, and each then has a socket of its own."""

    def __init__(self, url: httpx.URL, headers: Mapping[str, str]) -> None:
        self._address, self._prefix = (url.raw_host.decode(), url.port or 80), url.raw_path.decode().rstrip("/")
        fixed = {"Host": url.netloc.decode(), "Accept-Encoding": "identity", **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in fixed.items())
        self._idle: deque[tuple[socket.socket, float]] = deque()  # Each with the time of its last reply.

    def send(self, method: str, target: str, content: bytes, deadline: float | None) -> Answer:
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._headers}Content-Length: {len(content)}\r\n\r\n"
        message = head.encode() + content
        try:
            if connection := self._take_idle():
                # The server may have closed it just now. No request changes anything, so it is safe to send twice.
                with suppress(ConnectionError):
                    return self._exchange(connection, message, deadline)
            return self._exchange(before(deadline, lambda: self._connect(deadline)), message, deadline)
        except (HTTPException, ValueError, OverflowError, MemoryError) as error:  # The last three: a wrong length.
            raise ConnectionError(f"the reply is not whole HTTP ({type(error).__name__})") from error

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def __del__(self) -> None:
        self.close()

    def _take_idle(self) -> socket.socket | None:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return None
            if time.perf_counter() - since < _IDLE_S and _is_quiet(connection):
                return connection
            connection.close()

    def _connect(self, deadline: float | None) -> socket.socket:
        connection = socket.create_connection(self._address, time_left(deadline))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _exchange(self, connection: socket.socket, message: bytes, deadline: float | None) -> Answer:
        try:
            connection.settimeout(time_left(deadline))
            with suppress(ConnectionError):  # A server that refuses a large body says why before it closes.
                connection.sendall(message)
            answer, closing = _read(_Incoming(connection, deadline))
        except BaseException:
            connection.close()  # Or its reply would be taken for the next request's.
            raise
        if closing:
            connection.close()
        else:
            self._idle.append((connection, time.perf_counter()))
        return answer


class _Incoming(io.RawIOBase):
    """One reply's bytes, as `HTTPResponse` reads them from a socket."""

    def __init__(self, connection: socket.socket, deadline: float | None) -> None:
        self._connection, self._deadline = connection, deadline
        self.unread = b""

    def receive(self) -> bytes:
        self._connection.settimeout(time_left(self._deadline))
        return self._connection.recv(_READ_BYTES)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.unread or self.receive()
        size = min(len(data), len(buffer))
        buffer[:size], self.unread = data[:size], data[size:]
        return size


def _read(incoming: _Incoming) -> tuple[Answer, bool]:
    """The reply, and whether the connection ends with it.

    The usual one is taken as it comes, since the standard library's parser would be a third of the client's time.
    """
    data = incoming.receive()
    if (head := _USUAL_HEAD.match(data)) and head[1] and (size := head.end() + int(head[1])) <= _READ_BYTES:
        while len(data) < size and (more := incoming.receive()):
            data += more
        if len(data) == size:
            return Answer(200, data[head.end() :], {}), False
    incoming.unread = data
    response = HTTPResponse(incoming)  # type: ignore[arg-type]
    response.begin()
    return Answer(response.status, response.read(), response.headers), response.will_close


def _is_quiet(connection: socket.socket) -> bool:
    """An idle connection with something to read is closed, or holds words that answer no request."""
    try:
        connection.settimeout(0)
        connection.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
