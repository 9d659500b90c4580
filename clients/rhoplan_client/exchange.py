"""One HTTP request under one deadline.

httpx applies its time-out to each read, so a reply that trickles in can take any time, and a slow name look-up has
no limit at all. The request therefore runs on a thread of its own, and the caller stops waiting at the deadline.
"""

from __future__ import annotations

import contextvars
import threading
import time
from contextlib import closing

import httpx


def exchange(http: httpx.Client, request: httpx.Request, deadline: float | None) -> tuple[httpx.Response, bytes]:
    """The response and its body. `deadline` is a `time.perf_counter()` reading; past it, raises httpx's time-out."""
    outcome: list[tuple[httpx.Response, bytes] | BaseException] = []
    done, abandoned = threading.Event(), threading.Event()

    def fetch() -> None:
        try:
            with closing(http.send(request, stream=True)) as response:
                chunks = []
                for chunk in response.iter_bytes():
                    if abandoned.is_set():
                        return
                    chunks.append(chunk)
            outcome.append((response, b"".join(chunks)))
        except BaseException as error:  # Raised again in the caller's thread.
            outcome.append(error)
        finally:
            done.set()

    if deadline is not None and deadline <= time.perf_counter():
        raise httpx.TimeoutException("no time is left")
    # A daemon, and not a pool's thread, so that a hung server cannot hold up the program's exit.
    threading.Thread(target=contextvars.copy_context().run, args=[fetch], name="rhoplan-request", daemon=True).start()
    try:
        if not done.wait(None if deadline is None else max(0.0, deadline - time.perf_counter())):
            raise httpx.TimeoutException("the deadline passed")
    finally:
        abandoned.set()
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]
