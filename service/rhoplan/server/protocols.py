"""What uvicorn's connections lack: limits on headers and on slow senders, and a shutdown that loses no request."""

import asyncio
import math

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

MAX_HEAD_BYTES = 64 * 1024
_LAST_CALL_S = 0.25
_WATCH_S = 1.0


class HttpProtocol(HttpToolsProtocol):
    _head_bytes: int | None = 0  # Read so far of a request's line and headers. None inside a body.
    _due = math.inf
    _stopping = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_after(self.timeout_keep_alive)
        self._watch()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None and self._head_bytes + len(data) > MAX_HEAD_BYTES:
            # The head may end within the limit, and the rest be a body.
            room = MAX_HEAD_BYTES - self._head_bytes
            if room == 0:
                self.send_400_response(f"The request line and headers are over {MAX_HEAD_BYTES:,} bytes.")
                return
            self.data_received(data[:room])
            if not self.transport.is_closing():
                self.data_received(data[room:])
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._close_after(self.app_state["read_timeout_s"])

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        # The route answers a slow body with 408 before this. It is for the rest of a body that was refused unread.
        self._close_after(2 * self.app_state["read_timeout_s"])
        super().on_headers_complete()
        if self._stopping and self.cycle:
            self.cycle.keep_alive = False

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        answered = not self.parser.should_upgrade() and self.cycle.response_complete
        self._close_after(self.timeout_keep_alive if answered else math.inf)
        super().on_message_complete()

    def shutdown(self) -> None:
        """An idle connection is given a moment, because its next request may be on the wire already."""
        self._stopping = True
        if self.cycle is None or self.cycle.response_complete:
            self.loop.call_later(_LAST_CALL_S, super().shutdown)
        else:
            super().shutdown()

    def _close_after(self, seconds: float) -> None:
        self._due = self.loop.time() + seconds

    def _watch(self) -> None:
        """One slow timer for the connection's life costs a request less than its own timers would."""
        if self.transport.is_closing() or self.transport.get_protocol() is not self:  # A WebSocket has its pings.
            return
        if self.loop.time() > self._due:
            self.transport.close()
        else:
            self.loop.call_later(_WATCH_S, self._watch)


class WebSocketProtocol(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """While a message is being answered, closing is left to the route, which does it after the reply."""
        state = self.scope["state"] if hasattr(self, "scope") else {}
        state["stopping"] = True
        if not state.get("answering"):
            super().shutdown()
