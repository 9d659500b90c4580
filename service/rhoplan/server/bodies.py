"""Reading a body within its limits, and refusing one that would take long to parse."""

import asyncio
import codecs
import gc
import math
import re
from collections.abc import Generator
from typing import Any, TypeVar

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope

from rhoplan.engine import messages
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, TooLarge
from rhoplan.server.lanes import Lane, Outlook
from rhoplan.server.problems import Busy, ClientGone
from rhoplan.server.settings import MAX_BODY_BYTES
from rhoplan_client import RequestError

R = TypeVar("R", bound=messages.Request)

_PARSE_S_A_BYTE = 1e-7  # At worst, which is a body of tiny lists.
_QUICK_BYTES = 32 * 1024  # So this many take about one slice.
SMALL_BYTES = 16 * 1024  # And this many leave room in one for a plan.
_CROWDED_S = 0.25  # For a body to come while its queue is full. A robot's is there with its headers.
_DEADLINE = re.compile(rb'"deadline_ms"\s*:\s*(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)')
_MARKS = {"values": b",", "lists": b"[", "objects": b"{", "keys": b":"}


def too_many_bytes(what: str, size: int, limit: int) -> TooLarge:
    return TooLarge(f"the {what} has at least {size:,} bytes, and the limit is {limit:,}")


class Uploads:
    """Bodies on their way to one lane. They take no place in its queue, so slow senders cannot keep a robot out."""

    def __init__(self, lane: Lane, limit: int, timeout_s: float, *, has_deadlines: bool = False) -> None:
        """A body that may hold a deadline is read even when the queue is full, since it may be let in."""
        self.lane, self.limit, self._timeout_s, self._has_deadlines = lane, limit, timeout_s, has_deadlines
        self._unfinished: dict[asyncio.Timeout, int] = {}  # The bytes so far of each, oldest first.
        self._bytes = 0

    async def read(self, scope: Scope, receive: Receive) -> bytes:
        if scope["query_string"]:
            raise InvalidRequest(f"POST {scope['path']} takes its fields in a JSON body, not in the URL")
        if (declared := int(scope["state"]["headers"].get(b"content-length", 0))) > self.limit:
            raise too_many_bytes("body", declared, self.limit)
        if not self._has_deadlines:
            self.lane.check_room()
        if declared and scope["state"].get("whole"):
            body = (await receive()).get("body")
            if body is None:
                raise ClientGone
        else:
            body = await self._await_body(Request(scope, receive), declared)
        return body.removeprefix(codecs.BOM_UTF8)

    async def _await_body(self, request: Request, declared: int) -> bytes:
        crowded = self.lane.full
        body, timer = bytearray(), asyncio.timeout(min(self._timeout_s, _CROWDED_S) if crowded else self._timeout_s)
        self._unfinished[timer] = 0
        try:
            async with timer:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self.limit:
                        raise too_many_bytes("body", len(body), self.limit)
                    if len(body) != declared:
                        self._hold(timer, len(chunk))
        except TimeoutError:
            if timer not in self._unfinished:
                raise Busy("too many large bodies are arriving at once, and this was the oldest") from None
            if crowded:
                raise self.lane.busy() from None
            raise RequestError(f"only {len(body):,} bytes of the body came within {self._timeout_s:g} s", 408) from None
        except ClientDisconnect:
            raise ClientGone from None
        finally:
            self._bytes -= self._unfinished.pop(timer, 0)
        return bytes(body)

    def _hold(self, timer: asyncio.Timeout, size: int) -> None:
        """When memory is short, the oldest upload goes. Refusing the newest would let stalled ones shut robots out."""
        if timer in self._unfinished:
            self._unfinished[timer] += size
            self._bytes += size
        while self._bytes > self.lane.capacity * self.limit:
            oldest = next(each for each, held in self._unfinished.items() if held)
            self._bytes -= self._unfinished.pop(oldest)
            if not oldest.expired():
                oldest.reschedule(0)


def stated_deadline_ms(body: bytes) -> float:
    """For admission alone. Parsing every body that may be refused would take the core from the plans."""
    return float(found[1]) if (found := _DEADLINE.search(body)) else math.inf


def density_limits(size_limit: int) -> dict[str, int]:
    """Parsing holds the GIL, for a time that follows how many things a body holds rather than its bytes."""
    size_limit = max(size_limit, MAX_BODY_BYTES)  # A small size limit must still let a request's keys in.
    return {
        "values": size_limit // 8,
        "lists": size_limit // 64,
        "objects": size_limit // 512,
        "keys": size_limit // 512,
    }


def parse_object(body: bytes, size_limit: int) -> dict[str, Any]:
    """Validating the result takes a separate turn with the GIL, and is cheaper than validating the text would be:
    there, each error makes its own copy of the value that it is about.
    """
    for kind, most in density_limits(size_limit).items():
        # Marks inside strings count too. No request has long strings, and counting is far quicker than parsing.
        if len(body) > most and (found := body.count(_MARKS[kind])) > most:
            raise TooLarge(f"the body has about {found:,} {kind}, and the limit is {most:,}; send less at once")
    try:
        fields = from_json(body)
    except ValueError as error:
        raise InvalidRequest(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("the body should be a JSON object, with the request's fields as its keys")
    return fields


def parse_plan(body: bytes, size_limit: int) -> Generator[Outlook, None, PlanRequest]:
    """A request is parsed before anything is computed. A large one gives way to deadlines before each stage."""
    pauses = [Outlook(len(body) * _PARSE_S_A_BYTE)] if len(body) > _QUICK_BYTES else []
    yield from pauses
    fields = parse_object(body, size_limit)
    yield from pauses
    return PlanRequest.parse(fields)


def parse_in_stages(kind: type[R], body: bytes, size_limit: int, plans: Lane) -> R:
    """For a large body. Each stage holds the GIL for tens of milliseconds, and a plan should meet only one."""
    gc.disable()  # Or the collector would walk the growing lists again and again. They hold no cycles.
    try:
        plans.give_way()
        fields = parse_object(body, size_limit)
        plans.give_way()
        request = kind.parse(fields)
        plans.give_way()
        del fields
    finally:
        gc.enable()
    plans.give_way()
    return request
