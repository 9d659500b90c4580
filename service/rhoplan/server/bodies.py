"""Reading a body within its limits, and refusing one that would take long to parse."""

import asyncio
import codecs

from starlette.requests import ClientDisconnect, Request

from rhoplan.errors import InvalidRequest, RequestError, TooLarge
from rhoplan.server.lanes import Lane
from rhoplan.server.problems import Busy, ClientGone

# Parsing holds the GIL, for a time that follows the number of values rather than of bytes. So a body may have one
# of each kind for every so many bytes of the size limit. Counting the marks takes about a millisecond a megabyte.
_BYTES_EACH = {"values": (b",", 8), "lists": (b"[", 64), "objects": (b"{", 512), "keys": (b":", 512)}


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


def check_density(body: bytes, size_limit: int) -> None:
    for kind, (mark, bytes_each) in _BYTES_EACH.items():
        if (found := body.count(mark)) > (most := size_limit // bytes_each):
            raise TooLarge(f"the body has about {found:,} {kind}, and the limit is {most:,}; send less at once")
