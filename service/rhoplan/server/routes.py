"""The HTTP routes. Bodies are parsed in a lane's thread rather than by FastAPI, whose errors would echo them."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import FastAPI, Path, Request, Response
from pydantic import BaseModel, Field, ValidationError
from starlette.types import Receive, Scope

from rhoplan.engine.diagnose import DiagnoseReply, DiagnoseRequest
from rhoplan.engine.flow import FlowInfo, InferReply, InferRequest
from rhoplan.engine.plan_messages import PlanReply, PlanRequest, WorldModelInfo
from rhoplan.errors import InvalidRequest
from rhoplan.server import metrics
from rhoplan.server.bodies import SMALL_BYTES, R, Uploads, parse_in_stages, parse_object, parse_plan, stated_deadline_ms
from rhoplan.server.gate import PlanRoute
from rhoplan.server.lanes import Reply, Slices, whole
from rhoplan.server.openapi import DIAGNOSE_QUERY, refusals, takes
from rhoplan.server.problems import Busy
from rhoplan.server.service import Service, Visit

_LARGE_BYTES = 256 * 1024


class Models(BaseModel):
    models: list[WorldModelInfo | FlowInfo]
    default: str = Field(description="The model of a request that names none.")
    refused: dict[str, str] = Field(description="Why each damaged bundle does not load. An older version may serve.")


class Status(BaseModel):
    status: Literal["ok"] = "ok"


def add_work(app: FastAPI, service: Service) -> PlanRoute:
    """Returns the handler of POST /plan."""
    catalog, lanes, settings = service.catalog, service.lanes, service.settings

    plans = Uploads(lanes.plan, settings.max_plan_bytes, settings.read_timeout_s, has_deadlines=True)
    inputs = Uploads(lanes.infer, settings.max_body_bytes, settings.read_timeout_s)
    episodes = Uploads(lanes.diagnose, settings.max_body_bytes, settings.read_timeout_s)

    async def post(request: Request, kind: type[R], uploads: Uploads, answer: Callable[[R, Visit], Reply]) -> Response:
        body, visit = await uploads.read(request.scope, request.receive), request.state.visit

        def job() -> Reply:
            if len(body) > _LARGE_BYTES:
                return answer(parse_in_stages(kind, body, uploads.limit, lanes.plan), visit)
            return answer(kind.parse(parse_object(body, uploads.limit)), visit)

        return _json(await uploads.lane.run(whole(job), visit.link))

    def planned(body: bytes, visit: Visit) -> Slices:
        asked = yield from parse_plan(body, plans.limit)
        reply = yield from service.plan(asked.model, asked, visit)
        return reply.__pydantic_serializer__.to_json(reply)  # `model_dump_json` would decode it.

    async def answer_plan(scope: Scope, receive: Receive) -> bytes:
        body, visit = await plans.read(scope, receive), scope["state"]["visit"]
        due = visit.arrived + stated_deadline_ms(body) / 1000
        reply = await lanes.plan.run(planned(body, visit), visit.link, due, small=len(body) <= SMALL_BYTES)
        assert isinstance(reply, bytes)
        return reply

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
        return _json(await answer_plan(request.scope, request.receive))

    @app.post("/infer", response_model=InferReply, **takes(InferRequest))
    async def infer(request: Request) -> Response:
        """Classify inputs with a flow network."""
        return await post(request, InferRequest, inputs, inferred)

    @app.get("/diagnose", response_model=DiagnoseReply, responses=refusals(404, 422, 503), openapi_extra=DIAGNOSE_QUERY)
    async def diagnose(request: Request) -> Response:
        """ρ, the depth curve and the regime, on the bundle's held-out episodes."""
        try:
            asked = DiagnoseRequest.model_validate(dict(request.query_params), strict=False)
        except ValidationError as error:
            raise InvalidRequest.of(error, (each["name"] for each in DIAGNOSE_QUERY["parameters"])) from None
        visit = request.state.visit
        return _json(await lanes.diagnose.run(whole(lambda: diagnosed(asked, visit)), visit.link))

    @app.post("/diagnose", response_model=DiagnoseReply, **takes(DiagnoseRequest))
    async def diagnose_episodes(request: Request) -> Response:
        """ρ and the depth curve, on the caller's own episodes."""
        return await post(request, DiagnoseRequest, episodes, diagnosed)

    return answer_plan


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
        """The models are loaded and warm, the default among them. It needs no key."""
        if not catalog.engines:
            raise Busy("no model is loaded")
        # A server of one's own models need not have the zoo's default. The cause is left out, since this route is open.
        expected = "default_model" in service.settings.model_fields_set or catalog.default in catalog.refused
        if expected and catalog.default not in catalog.engines:
            raise Busy("the default model is not served; GET /models says why")
        return Status()

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}, **refusals(503)})
    async def scrape(request: Request) -> Response:
        """Prometheus's text format, summed over the workers."""
        service.metrics.sample_process()
        text = await service.lanes.metrics.run(whole(service.metrics.render), request.state.visit.link)
        return Response(text, media_type=metrics.MEDIA_TYPE)


def _json(text: Reply) -> Response:
    return Response(text, media_type="application/json")
