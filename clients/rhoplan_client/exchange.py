"""One HTTP request under one deadline, through httpx.

httpx applies its time-out to each read, so a reply that trickles in can take any time, and a slow name look-up has
no limit at all. The request therefore runs on a thread of its own, and the caller stops waiting at the deadline.
A deadline is a `time.perf_counter()` reading, or None. Past it comes TimeoutError, and any other failure is an OSError.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from email.message import Message
from typing import NamedTuple, TypeVar

import httpx

T = TypeVar("T")


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str] | Message


class Exchanges:
    """With one server, by any transport, TLS or proxy that httpx has."""

    def __init__(self, url: httpx.URL, headers: Mapping[str, str], transport: httpx.BaseTransport | None) -> None:
        self._http = httpx.Client(base_url=url, headers=headers, transport=transport)

    def send(self, method: str, target: str, content: bytes, deadline: float | None) -> Answer:
        def fetch() -> Answer:
            request = self._http.build_request(method, target, content=content or None, timeout=time_left(deadline))
            with closing(self._http.send(request, stream=True)) as response:
                chunks = []
                for chunk in response.iter_bytes():
                    time_left(deadline)  # Ends this thread once the caller has left.
                    chunks.append(chunk)
            return Answer(response.status_code, b"".join(chunks), response.headers)

        try:
            return before(deadline, fetch)
        except httpx.TimeoutException as error:
            raise TimeoutError from error
        except httpx.RequestError as error:
            raise ConnectionError(str(error)) from error

    def close(self) -> None:
        self._http.close()


def time_left(deadline: float | None) -> float | None:
    """In seconds, and above 0."""
    if deadline is None:
        return None
    if (left := deadline - time.perf_counter()) <= 0:
        raise TimeoutError
    return left


def before(deadline: float | None, call: Callable[[], T]) -> T:
    """The result of a call that cannot be interrupted. If it is late, it is left to finish by itself."""
    outcome: list[T | BaseException] = []

    def run() -> None:
        try:
            outcome.append(call())
        except BaseException as error:  # Raised again in the caller's thread.
            outcome.append(error)

    time_left(deadline)
    # A daemon, and not a pool's thread, so that a hung server cannot hold up the program's exit.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="rhoplan-request", daemon=True)
    thread.start()
    thread.join(time_left(deadline))
    if not outcome:
        raise TimeoutError
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]
