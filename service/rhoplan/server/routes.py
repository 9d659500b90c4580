"""The HTTP routes. Bodies are parsed in a lane's thread rather than by FastAPI, whose errors would echo them."""

import pathlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import FastAPI, Path, Request, Response
from pydantic import BaseModel, Field, ValidationError

from rhoplan.engine.diagnose import DiagnoseReply, DiagnoseRequest
from rhoplan.engine.flow import FlowInfo, InferReply, InferRequest
from rhoplan.engine.plan_messages import PlanReply, PlanRequest, WorldModelInfo
from rhoplan.errors import InvalidRequest, explain, quote
from rhoplan.server import metrics
from rhoplan.server.bodies import R, parse_in_stages, parse_object, read_body
from rhoplan.server.lanes import Lane
from rhoplan.server.openapi import DIAGNOSE_QUERY, refusals, takes
from rhoplan.server.problems import Busy
from rhoplan.server.service import Service, Visit
from rhoplan_client import RequestError

_LARGE_BYTES = 256 * 1024
_PAGE = pathlib.Path(__file__).with_name("page")
_PAGE_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Models(BaseModel):
    models: list[WorldModelInfo | FlowInfo]
    default: str = Field(description="The model of a request that names none.")
    refused: dict[str, str] = Field(description="Why each damaged bundle does not load. An older version may serve.")


class Status(BaseModel):
    status: Literal["ok"] = "ok"


def add_work(app: FastAPI, service: Service) -> Callable[[Request], Awaitable[Response]]:
    """Returns the handler of POST /plan."""
    catalog, lanes, settings = service.catalog, service.lanes, service.settings

    async def post(request: Request, kind: type[R], lane: Lane, answer: Callable[[R, Visit], str | bytes]) -> Response:
        limit = settings.max_plan_bytes if lane is lanes.plan else settings.max_body_bytes
        body = await read_body(request, lane, limit, settings.read_timeout_s)

        def job() -> str | bytes:
            if len(body) > _LARGE_BYTES and lane is not lanes.plan:
                return answer(parse_in_stages(kind, body, limit, lanes.plan), request.state.visit)
            return answer(kind.parse(parse_object(body, limit)), request.state.visit)

        return _json(await lane.run(job, partial(_departure, request)))

    def planned(asked: PlanRequest, visit: Visit) -> str:
        engine = catalog.world_model(asked.model)
        visit.model = engine.name
        visit.reply = engine.plan(asked, visit.arrived)
        return visit.reply.model_dump_json()

    def inferred(asked: InferRequest, visit: Visit) -> bytes:
        engine = catalog.flow(asked.model)
        visit.model = engine.name
        reply = engine.infer(asked, visit.arrived)
        visit.reply = reply.model_copy(update={"results": []})  # Or the event loop would have to free them.
        return reply.to_json()

    def diagnosed(asked: DiagnoseRequest, visit: Visit) -> str:
        engine = catalog.world_model(asked.model)
        visit.model = engine.name
        return engine.diagnose(asked).model_dump_json()

    @app.post("/plan", response_model=PlanReply, **takes(PlanRequest))
    async def plan(request: Request) -> Response:
        """The action to take now, and the plan that it starts."""
        return await post(request, PlanRequest, lanes.plan, planned)

    @app.post("/infer", response_model=InferReply, **takes(InferRequest))
    async def infer(request: Request) -> Response:
        """Classify inputs with a flow network."""
        return await post(request, InferRequest, lanes.infer, inferred)

    @app.get("/diagnose", response_model=DiagnoseReply, responses=refusals(404, 422, 503), openapi_extra=DIAGNOSE_QUERY)
    async def diagnose(request: Request) -> Response:
        """ρ, the depth curve and the regime, on the bundle's held-out episodes."""
        try:
            asked = DiagnoseRequest.model_validate(dict(request.query_params), strict=False)
        except ValidationError as error:
            raise InvalidRequest(explain(error, (each["name"] for each in DIAGNOSE_QUERY["parameters"]))) from None
        return _json(
            await lanes.diagnose.run(lambda: diagnosed(asked, request.state.visit), partial(_departure, request))
        )

    @app.post("/diagnose", response_model=DiagnoseReply, **takes(DiagnoseRequest))
    async def diagnose_episodes(request: Request) -> Response:
        """ρ and the depth curve, on the caller's own episodes."""
        return await post(request, DiagnoseRequest, lanes.diagnose, diagnosed)

    return plan


def add_status(app: FastAPI, service: Service) -> None:
    catalog = service.catalog

    @app.get("/models", responses=refusals())
    async def models() -> Models:
        """Each model, with what a client needs to call it."""
        served = [engine.info() for engine in catalog.engines.values()]
        return Models(models=served, default=catalog.default, refused=catalog.refused)

    @app.get("/models/{name}", responses=refusals(404, 422))
    async def model(request: Request, name: Annotated[str, Path(examples=["moons"])]) -> WorldModelInfo | FlowInfo:
        engine = catalog.get(name)
        request.state.visit.model = engine.name
        return engine.info()

    @app.get("/healthz")
    async def healthz() -> Status:
        """The process is alive. It needs no key and waits in no queue."""
        return Status()

    @app.get("/readyz", responses=refusals(503))
    async def readyz() -> Status:
        """At least one model is loaded and warm. It needs no key."""
        if not catalog.engines:
            raise Busy("no model is loaded")
        return Status()

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}, **refusals(503)})
    async def scrape(request: Request) -> Response:
        """Prometheus's text format, summed over the workers."""
        service.metrics.sample_process()
        text = await service.lanes.metrics.run(service.metrics.render, partial(_departure, request))
        return Response(text, media_type=metrics.MEDIA_TYPE)


def add_page(app: FastAPI) -> None:
    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        files = {path.name: path for path in _PAGE.glob("*") if path.suffix in _PAGE_TYPES}
        if name not in files:
            raise RequestError(f"the page has no file {quote(name)}", 404)
        return Response(files[name].read_bytes(), headers=_PAGE_HEADERS, media_type=_PAGE_TYPES[files[name].suffix])

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return await page_file("index.html")


def _json(text: str | bytes) -> Response:
    return Response(text, media_type="application/json")


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
