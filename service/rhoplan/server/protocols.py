"""What uvicorn's connections lack: limits on slow clients, news of a client that left, and a bounded shutdown.

These classes reach into uvicorn's own, which is why pyproject.toml bounds its version. ASGI gives an application no
socket, and uvicorn has no setting for any of these, so without them:

- a client that sends half a head, or never reads its reply, keeps its connection and its memory for ever;
- a plan goes on for a client that has left, if it sent a second request ahead, since uvicorn then stops reading;
- the body of a request that offers HTTP/2, as Java's client does, is lost;
- SIGTERM closes a WebSocket before its reply, and an idle connection under the request that is on its way.
"""

import asyncio
import math
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from rhoplan.server.connections import Connections, Link

MAX_HEAD_BYTES = 64 * 1024
_LAST_CALL_S = 0.25
# Only reading shows that a client has left, so what it sends ahead is read too, up to these bounds.
_REQUESTS_AHEAD = 16
_BYTES_AHEAD = 1024 * 1024
_MESSAGE_BYTES = 256  # What Python spends on a message besides its data.


class _OneWrite(asyncio.Transport):
    """Holds a reply's head until its body follows. Sent apart, they wake the client twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._head is None:
            self._head = bytes(data)
        else:
            self._transport.writelines((self._head, data))
            self._head = b""

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._transport.close()


class HttpProtocol(HttpToolsProtocol):
    _head_bytes: int | None = 0  # Read so far of a request's line and headers. None inside a body.
    _running: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._shared: Connections = self.app_state["connections"]
        self._link = self._shared.add(transport)
        self.app_state = {**self.app_state, "link": self._link}  # Each request's `state`, and a WebSocket's.
        self._close_after(self.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._running:
            self._running.disconnected = True  # uvicorn tells only the last request that was sent.
            self._running.message_event.set()
        super().connection_lost(exc)
        self._link.lose()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data and not self.transport.is_closing() and self.transport.get_protocol() is self:
            room = len(data)
            if self._head_bytes is not None:  # The head may end within the limit, and the rest be a body.
                room = min(room, MAX_HEAD_BYTES - self._head_bytes)
                if room == 0:
                    return self.send_400_response(f"The request line and headers are over {MAX_HEAD_BYTES:,} bytes.")
                self._head_bytes += room
            data = self._parse(data[:room]) + data[room:]

    def _parse(self, data: bytes) -> bytes:
        """Returns what must be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            if self._should_upgrade():
                self._close_after(math.inf)  # A WebSocket has its pings.
                self.handle_websocket_upgrade()
            elif self.parser.get_method() == b"CONNECT":
                self.send_400_response("This server is not a proxy.")
            else:
                return self._decline_upgrade() + data[offer.args[0] :]
        except httptools.HttpParserError:
            self.logger.warning("Invalid HTTP request received.")
            self.send_400_response("Invalid HTTP request received.")
        return b""

    def _decline_upgrade(self) -> bytes:
        """The request's head without its offer, such as Java's of h2c. With one, the parser skips the body."""
        line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = [b"%s:%s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's own.
        return b"\r\n".join([line, *headers, b"", b""])

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._close_after(self._shared.timeout_s)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            self.scope["method"] = self.parser.get_method().decode()
            return
        self._head_bytes = None
        # The route answers a slow body with 408 before this. It is for the rest of a body that was refused unread.
        self._close_after(2 * self._shared.timeout_s)
        super().on_headers_complete()
        if 0 < len(self.pipeline) < _REQUESTS_AHEAD:
            self.flow.resume_reading()
        if self._shared.stopping:
            self.cycle.keep_alive = False

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            self._close_after(self.timeout_keep_alive if self.cycle.response_complete else math.inf)
            self.scope["state"]["whole"] = True  # So its body needs no timer.
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        if cycle.scope["method"] == "POST" and not cycle.waiting_for_100_continue:
            cycle.transport = _OneWrite(self.transport)
        super()._start_asgi_task(cycle, app)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._link.unread_since = math.inf

    def shutdown(self) -> None:
        """An idle connection is given a moment, because its next request may be on the wire already."""
        self._shared.stop()
        if self.cycle is None or self.cycle.response_complete:
            self.loop.call_later(_LAST_CALL_S, super().shutdown)
        else:
            super().shutdown()

    def _close_after(self, seconds: float) -> None:
        self._link.due = self.loop.time() + seconds


class WebSocketProtocol(WebSocketsSansIOProtocol):
    _ahead = 0  # Bytes that have come since the route last had nothing to read.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._link: Link = self.app_state["link"]

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._link.lose()

    def send_receive_event_to_app(self) -> None:
        self._ahead = (0 if self.queue.empty() else self._ahead) + sum(map(len, self.frames)) + _MESSAGE_BYTES
        super().send_receive_event_to_app()
        if self.read_paused and self._ahead < _BYTES_AHEAD and not self.transport.is_closing():
            self.read_paused = False
            self.transport.resume_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._link.unread_since = math.inf

    def shutdown(self) -> None:
        """While a message is being answered, closing is left to the route, which does it after the reply."""
        self.app_state["connections"].stop()
        if not self._link.working:
            super().shutdown()
