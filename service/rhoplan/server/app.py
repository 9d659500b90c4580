"""Puts one worker's application together."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from rhoplan.errors import quote
from rhoplan.runtime import blas
from rhoplan.runtime.jit import compile_kernels
from rhoplan.server import logs, openapi, routes
from rhoplan.server.connections import Connections
from rhoplan.server.gate import Gate
from rhoplan.server.pages import add_pages
from rhoplan.server.problems import problem
from rhoplan.server.service import Service
from rhoplan.server.settings import Settings
from rhoplan.server.websocket import add_websockets
from rhoplan_client import RequestError

# A plan takes the GIL back after each of its graph calls. Beside a thread that is busy in Python, it would wait
# the default 5 ms every time.
_SWITCH_INTERVAL_S = 0.0005


def create_app(settings: Settings) -> ASGIApp:
    """With every model loaded and warm."""
    compile_kernels()  # Even with no model that needs them: one may arrive while robots are served.
    blas.limit_process()  # Second, since numba loads scipy's BLAS if that is installed.
    service = Service(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.collect()
        gc.freeze()  # Or each full collection would walk every module and model, with the GIL held.
        housekeeping = asyncio.create_task(service.keep_house())
        logs.announce("ready", models={name: engine.version for name, engine in service.catalog.engines.items()})
        # For the protocols.
        yield {"connections": Connections(settings.read_timeout_s, settings.grace_s, service.drop_work)}
        housekeeping.cancel()
        for lane in service.lanes:
            lane.close()
        logs.announce("stopped")
        logs.flush()

    app = FastAPI(
        title="rhoplan",
        summary="Adaptive-depth planning in a learned world model.",
        description="The WebSockets at `/` and `/models/{name}/ws` speak the openpi policy protocol.",
        version=version("rhoplan"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    plan = routes.add_work(app, service)
    routes.add_status(app, service)
    add_pages(app)
    add_websockets(app, service)
    document = app.openapi()
    openapi.complete(document, needs_key=bool(settings.api_key))
    known = {path: [method.upper() for method in methods] for path, methods in document["paths"].items()}

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        if error.status_code == 405:
            allowed = ", ".join(known.get(path, ["GET"]))
            return problem(405, f"{quote(path)} takes {allowed}, not {request.method}", {"Allow": allowed})
        return problem(404, f"there is no route {quote(path)}; the routes are {', '.join(known)} and /docs")

    @app.exception_handler(RequestError)
    async def refused(request: Request, error: RequestError) -> Response:
        return request.state.visit.refuse(error)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        raise error  # For the gate to answer, in place of Starlette's plain text.

    return Gate(app, service, plan)
