"""The WebSocket that openpi's robot clients connect to. Each message is a plan, and no state is kept between them."""

import asyncio
import itertools
from contextlib import suppress
from functools import partial

import msgpack
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from starlette.types import Message

from rhoplan.errors import InvalidRequest
from rhoplan.server.bodies import too_many_bytes
from rhoplan.server.openpi import pack_reply, unpack_request
from rhoplan.server.problems import CLIENT_GONE, Busy
from rhoplan.server.service import Service, Visit

_SERVICE_RESTART = 1012


def add_websockets(app: FastAPI, service: Service) -> None:
    @app.websocket("/")
    @app.websocket("/models/{name}/ws")
    async def policy(socket: WebSocket) -> None:
        info = service.catalog.world_model(socket.path_params.get("name")).info()
        if service.websockets >= service.settings.max_websockets:
            raise Busy(f"{service.websockets} WebSockets are open, which is the limit")
        service.websockets += 1
        try:
            with suppress(WebSocketDisconnect):
                await socket.accept(headers=[(b"x-request-id", socket.state.visit.id.encode())])
                socket.state.accepted = True
                await socket.send_bytes(msgpack.packb(info.model_dump(mode="json")))
                await _converse(service, socket, info.name)
        finally:
            service.websockets -= 1


async def _converse(service: Service, socket: WebSocket, model: str) -> None:
    message = await socket.receive()
    for number in itertools.count(1):
        if message["type"] == "websocket.disconnect":
            return
        visit = Visit(f"{socket.state.visit.id}.{number}", "websocket", model=model)
        socket.state.answering = True  # For WebSocketProtocol, which sets `stopping`.
        following = asyncio.create_task(socket.receive())  # Reading on is the only way to see the client leave.
        try:
            status, reply = await _answer(service, message.get("bytes"), visit, following)
            if status != CLIENT_GONE:
                await (socket.send_bytes(reply) if isinstance(reply, bytes) else socket.send_text(reply))
            service.finish(visit, status, "WEBSOCKET", socket.scope["path"])
            socket.state.answering = False
            if socket.scope["state"].get("stopping") and status != CLIENT_GONE:
                return await socket.close(_SERVICE_RESTART)
            message = await following
        finally:
            following.cancel()


async def _answer(
    service: Service, data: bytes | None, visit: Visit, following: asyncio.Task[Message]
) -> tuple[int, str | bytes]:
    try:
        if data is None:
            raise InvalidRequest("the message is a text frame; expected a binary one that holds a msgpack map")
        if len(data) > service.settings.max_plan_bytes:
            raise too_many_bytes("message", len(data), service.settings.max_plan_bytes)
        return 200, await service.lanes.plan.run(partial(_plan, service, data, visit), partial(_departure, following))
    except Exception as error:
        refusal = visit.refuse(error)
        return refusal.status_code, bytes(refusal.body).decode()


def _plan(service: Service, data: bytes, visit: Visit) -> bytes:
    # The engine is looked up for each message, so that an open connection follows a replaced bundle.
    visit.reply = service.catalog.world_model(visit.model).plan(unpack_request(data), visit.arrived)
    return pack_reply(visit.reply)


async def _departure(following: asyncio.Task[Message]) -> None:
    if (await asyncio.shield(following))["type"] != "websocket.disconnect":
        await asyncio.Event().wait()  # The client is still there: it sent its next message early.
