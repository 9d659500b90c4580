"""The WebSocket that openpi's robot clients connect to. Each message is a plan, and no state is kept between them."""

import asyncio
import itertools
from contextlib import suppress

import msgpack
from fastapi import FastAPI, WebSocket, WebSocketDisconnect

from rhoplan.errors import InvalidRequest
from rhoplan.server.bodies import SMALL_BYTES, too_many_bytes
from rhoplan.server.lanes import Reply, Slices
from rhoplan.server.openpi import pack_reply, stated_deadline_ms, unpack_request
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
    opening: Visit = socket.state.visit
    for number in itertools.count(1):
        message = await socket.receive()
        if message["type"] == "websocket.disconnect" or opening.link.gone.done():  # What it sent ahead is dropped.
            return
        visit = Visit(f"{opening.id}.{number}", "websocket", opening.link, model=model, trial=opening.trial)
        status, reply = await _answer(service, message.get("bytes"), visit)
        if status != CLIENT_GONE:
            await (socket.send_bytes(reply) if isinstance(reply, bytes) else socket.send_text(reply))
        service.finish(visit, status, "WEBSOCKET", socket.scope["path"])
        if socket.state.connections.stopping and status != CLIENT_GONE:
            return await socket.close(_SERVICE_RESTART)
        if status != 200:
            await asyncio.sleep(0)  # A backlog of messages that are refused at once would otherwise hold the loop.


async def _answer(service: Service, data: bytes | None, visit: Visit) -> tuple[int, Reply]:
    try:
        if data is None:
            raise InvalidRequest("the message is a text frame; expected a binary one that holds a msgpack map")
        if len(data) > service.settings.max_plan_bytes:
            raise too_many_bytes("message", len(data), service.settings.max_plan_bytes)
        due, small = visit.arrived + stated_deadline_ms(data) / 1000, len(data) <= SMALL_BYTES
        return 200, await service.lanes.plan.run(_planned(service, data, visit), visit.link, due, small=small)
    except Exception as error:
        refusal = visit.refuse(error)
        return refusal.status_code, bytes(refusal.body).decode()


def _planned(service: Service, data: bytes, visit: Visit) -> Slices:
    # The engine is looked up for each message, so that an open connection follows a replaced bundle.
    asked = unpack_request(data)
    if asked.model != visit.model and asked.model in service.catalog.engines:
        raise InvalidRequest(f"model is not this connection's; open /models/{asked.model}/ws for it", field="model")
    return pack_reply((yield from service.plan(visit.model, asked, visit)))
