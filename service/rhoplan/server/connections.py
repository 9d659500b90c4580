"""What one worker's connections share: how long a client may keep the server waiting, and how much it may pin."""

import asyncio
import math
from collections.abc import Callable

WATCH_S = 0.25
LINGER_S = 3.0  # Once the server is stopping, for a client to finish its upload or read its reply.
MAX_UNREAD_BYTES = 64 * 1024 * 1024

# Of the grace period, kept back for the last refusals to be written and for the process to exit.
_EXIT_S = 2.0


class Link:
    """One connection, whether it speaks HTTP or has become a WebSocket."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.working = False  # A request of this connection is in a queue, so it is the client that waits.
        self.due = math.inf  # When to hang up on a client that has not sent what it owes, by the loop's clock.
        self.unread_since = math.inf
        self.worked_at = 0.0
        self.quick = False  # Its last work was over within a slice.

    def lose(self) -> None:
        if not self.gone.done():
            self.gone.set_result(None)


class Connections:
    """One slow timer for all of them costs a request less than timers of its own would."""

    def __init__(self, timeout_s: float, grace_s: float, drop_work: Callable[[], None]) -> None:
        """`drop_work` must refuse every request that is still running or waiting."""
        self.timeout_s = timeout_s
        self._stopping_since = math.inf
        self._work_s = max(grace_s - _EXIT_S, 0.0)
        self._drop_work = drop_work
        self._links: set[Link] = set()
        self._loop = asyncio.get_running_loop()
        self._watch()

    @property
    def stopping(self) -> bool:
        return self._stopping_since < math.inf

    def add(self, transport: asyncio.Transport) -> Link:
        link = Link(transport)
        self._links.add(link)
        link.gone.add_done_callback(lambda _: self._links.discard(link))
        return link

    def stop(self) -> None:
        """Start the grace period, unless it has started."""
        if not self.stopping:
            self._stopping_since = self._loop.time()
            self._loop.call_later(self._work_s, self._drop_work)
            self._loop.call_later(self._work_s + WATCH_S, self._abort_all)

    def _abort_all(self) -> None:
        for link in list(self._links):
            link.transport.abort()

    def _watch(self) -> None:
        # Always `abort`: `close` waits for a client to read what is left, which it may never do.
        self._loop.call_later(WATCH_S, self._watch)
        now, unread = self._loop.time(), {}
        for link in [each for each in self._links if not each.gone.done()]:
            if size := link.transport.get_write_buffer_size():
                unread[link], link.unread_since = size, min(link.unread_since, now)
            else:
                link.unread_since = math.inf
            if link.working:
                link.worked_at = now
            lingered = now - max(self._stopping_since, link.worked_at) > LINGER_S
            if lingered or now > min(link.due, link.unread_since + self.timeout_s):
                link.transport.abort()
        total = sum(unread.values())
        for link in sorted(unread, key=lambda link: link.unread_since)[:-1]:  # The newest has had no chance yet.
            if total > MAX_UNREAD_BYTES:
                total -= unread[link]
                link.transport.abort()
