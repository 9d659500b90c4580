"""What every request passes through: its id, the check of who sent it, and its entry in the metrics and the log."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rhoplan.server.access import Access
from rhoplan.server.connections import Link
from rhoplan.server.metrics import ROUTES
from rhoplan.server.service import Service, Visit, request_id

_PROBES = ("/healthz", "/readyz")  # A balancer asks these under any name.
_OPEN = ("/", "/docs", "/openapi.json", *_PROBES)  # They need no key: the rest are the same on every server.

PlanRoute = Callable[[Scope, Receive], Awaitable[bytes]]


class Gate:
    """Plain ASGI, because FastAPI's `@app.middleware` hides a client's departure from the route.

    `plan` answers POST /plan without FastAPI's middleware and routing, which a robot would pay for at every decision.
    """

    def __init__(self, app: ASGIApp, service: Service, plan: PlanRoute) -> None:
        self._app, self._service, self._plan = app, service, plan
        self._access = Access(service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        path, state, http = scope["path"], scope["state"], scope["type"] == "http"
        headers = state["headers"] = dict(reversed(scope["headers"]))
        is_open = http and (path in _OPEN or path.startswith("/page/"))
        route = "websocket" if not http else None if is_open else _route(path)
        link = state.get("link") or Link(asyncio.Transport())  # Only our own protocols give one.
        visit = state["visit"] = Visit(request_id(headers.get(b"x-request-id")), route, link)
        visit.trial = b"x-rhoplan-trial" in headers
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
                if unread and status >= 400 and b"expect" in headers:  # Its body may never come.
                    message["headers"].append((b"connection", b"close"))
            elif unread and status and status >= 400 and headers.get(b"connection", b"").lower() == b"close":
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
            if path not in _PROBES:
                self._access.check_site(headers)
            if not is_open:
                self._access.check_key(headers)
            if route == "/plan" and scope["method"] == "POST":
                body = await self._plan(scope, read)
                head = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
                await write({"type": "http.response.start", "status": 200, "headers": head})
                await send({"type": "http.response.body", "body": body})
            else:
                await self._app(scope, read, write)
        except Exception as error:
            refusal = visit.refuse(error)
        if refusal and status is None and not state.get("accepted"):
            await refusal(scope, read, write)
        if status:  # An accepted WebSocket has none, and logs each message instead.
            self._service.finish(visit, status, scope.get("method", "GET"), path)


def _route(path: str) -> str | None:
    if path == "/metrics":
        return None
    return path if path in ROUTES else "/models/{name}" if path.startswith("/models/") else "other"
