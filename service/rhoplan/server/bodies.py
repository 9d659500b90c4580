"""Reading a body within its limits, and refusing one that would take long to parse."""

import asyncio
import codecs
import gc
from typing import Any, TypeVar

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from rhoplan.engine import messages
from rhoplan.errors import InvalidRequest, TooLarge
from rhoplan.server.lanes import Lane
from rhoplan.server.problems import Busy, ClientGone
from rhoplan.server.settings import Settings
from rhoplan_client import RequestError

R = TypeVar("R", bound=messages.Request)

_MARKS = {"values": b",", "lists": b"[", "objects": b"{", "keys": b":"}


def too_many_bytes(what: str, size: int, limit: int) -> TooLarge:
    return TooLarge(f"the {what} has at least {size:,} bytes, and the limit is {limit:,}")


async def read_body(request: Request, lane: Lane, limit: int, timeout_s: float) -> bytes:
    """An upload takes no place in the queue until it is whole, so slow senders cannot keep a robot out."""
    if request.scope["query_string"]:
        raise InvalidRequest(f"POST {request.scope['path']} takes its fields in a JSON body, not in the URL")
    if (declared := int(request.headers.get("content-length", 0))) > limit:
        raise too_many_bytes("body", declared, limit)
    lane.check_room()
    body = bytearray()
    try:
        async with asyncio.timeout(timeout_s):
            async for chunk in request.stream():
                body += chunk
                lane.uploading += len(chunk)
                if len(body) > limit:
                    raise too_many_bytes("body", len(body), limit)
                if lane.uploading > lane.capacity * limit:
                    raise Busy("too many large bodies are arriving at once; try again shortly")
    except TimeoutError:
        raise RequestError(f"only {len(body):,} bytes of the body came within {timeout_s:g} s", 408) from None
    except ClientDisconnect:
        raise ClientGone from None
    finally:
        lane.uploading -= len(body)
    return bytes(body).removeprefix(codecs.BOM_UTF8)


def density_limits(size_limit: int) -> dict[str, int]:
    """Parsing holds the GIL, for a time that follows how many things a body holds rather than its bytes."""
    size_limit = max(size_limit, Settings.max_body_bytes)  # A small size limit must still let a request's keys in.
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
        if (found := body.count(_MARKS[kind])) > most:
            raise TooLarge(f"the body has about {found:,} {kind}, and the limit is {most:,}; send less at once")
    try:
        fields = from_json(body)
    except ValueError as error:
        raise InvalidRequest(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("the body should be a JSON object, with the request's fields as its keys")
    return fields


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
