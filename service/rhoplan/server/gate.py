"""What every request passes through: its id, the key, and its entry in the metrics and the log."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rhoplan.server.connections import Link
from rhoplan.server.metrics import ROUTES
from rhoplan.server.problems import problem
from rhoplan.server.service import Service, Visit, request_id
from rhoplan_client import RequestError

# The probes, and what is the same on every server.
_OPEN = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")


class Gate:
    """Plain ASGI, because FastAPI's `@app.middleware` hides a client's departure from the route.

    `plan` answers POST /plan without FastAPI's middleware and routing, which a robot would pay for at every decision.
    """

    def __init__(self, app: ASGIApp, service: Service, plan: Callable[[Request], Awaitable[Response]]) -> None:
        self._app, self._service, self._plan = app, service, plan
        self._key = os.fsencode(service.settings.api_key.get_secret_value())
        self._busy = service.lanes.plan.busy()
        refusal = problem(self._busy.status, self._busy.detail)
        lines = [b"HTTP/1.1 503 Service Unavailable", *(b"%s: %s" % header for header in refusal.raw_headers)]
        self._busy_head, self._busy_body = b"\r\n".join(lines), bytes(refusal.body)

    def shed(self, scope: Scope) -> bytes | None:
        """The whole 503 for a plan that finds the queue full, for the protocol to write without starting a task.

        Under overload there are several of these for every plan, and the usual way costs a tenth of a cheap plan each.
        """
        if not self._service.lanes.plan.full or (scope["method"], scope["path"]) != ("POST", "/plan"):
            return None
        headers = dict(reversed(scope["headers"]))
        try:
            if self._key:
                _check_key(headers.get(b"authorization", b"").decode("latin-1"), self._key)
        except RequestError:
            return None
        name = request_id(headers.get(b"x-request-id", b"").decode("latin-1"))
        self._service.finish(
            Visit(name, "/plan", scope["state"]["link"], detail=self._busy.detail), 503, "POST", "/plan"
        )
        self._service.lanes.plan.rest()
        return b"%s\r\nx-request-id: %s\r\n\r\n%s" % (self._busy_head, name.encode(), self._busy_body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        path, headers, http = scope["path"], Headers(scope=scope), scope["type"] == "http"
        is_open = http and (path in _OPEN or path.startswith("/page/"))
        route = "websocket" if not http else None if is_open else _route(path)
        link = scope["state"].get("link") or Link(asyncio.Transport())  # Only our own protocols give one.
        visit = scope["state"]["visit"] = Visit(request_id(headers.get("x-request-id", "")), route, link)
        visit.trial = "x-rhoplan-trial" in headers
        status, unread = None, http

        async def read() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def write(message: Message) -> None:
            nonlocal status
            if message["type"].endswith("http.response.start"):
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", visit.id.encode())]
                if unread and status >= 400 and "expect" in headers:  # Its body may never come.
                    message["headers"].append((b"connection", b"close"))
            elif unread and status and status >= 400 and headers.get("connection", "").lower() == "close":
                # Closing on a client that is still sending resets the connection, and it never sees the refusal.
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._service.settings.read_timeout_s):
                        while unread:
                            await read()
                message = {"type": "http.response.body"}
            await send(message)

        refusal = None
        try:
            if self._key and not is_open:
                _check_key(headers.get("authorization", ""), self._key)
            if route == "/plan" and scope["method"] == "POST":
                await (await self._plan(Request(scope, read)))(scope, read, write)
            else:
                await self._app(scope, read, write)
        except Exception as error:
            refusal = visit.refuse(error)
        if refusal and status is None and not scope["state"].get("accepted"):
            await refusal(scope, read, write)
        if status:  # An accepted WebSocket has none, and logs each message instead.
            self._service.finish(visit, status, scope.get("method", "GET"), path)


def _route(path: str) -> str | None:
    if path == "/metrics":
        return None
    return path if path in ROUTES else "/models/{name}" if path.startswith("/models/") else "other"


def _check_key(authorization: str, key: bytes) -> None:
    scheme, _, sent = authorization.partition(" ")
    if scheme.lower() not in ("bearer", "api-key"):
        raise RequestError("this server needs its key, as `Authorization: Bearer KEY` or `Api-Key KEY`", 401)
    if not secrets.compare_digest(sent.strip().encode("latin-1"), key):
        raise RequestError("the key in the Authorization header is not this server's RHOPLAN_API_KEY", 401)
